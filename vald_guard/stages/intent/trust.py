"""Finding the app's own sentences in what OCR read."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

from vald_guard.stages.ocr.image_text import Span

# OCR can't tell these apart. Any other difference counts: one letter makes another address or account.
_LOOK_ALIKES = ("il1|", "o0")
_GAP = r"[\W_]{0,8}"
_MARKS = r"[^\w\s]{0,4}"
# A trusted sentence that runs on into other words is the start of somebody else's.
_END = r"(?=[\"'”’)\]]* *(?:$|[.!?:;](?!\w)|[。！？]))"


def trusted_spans(text: str, sentences: Sequence[str]) -> list[Span]:
    """Case, spaces, line breaks and punctuation may differ."""
    return [match.span() for sentence in sentences for match in _pattern(sentence).finditer(text)]


@lru_cache(maxsize=4096)
def _pattern(sentence: str) -> re.Pattern[str]:
    letters = filter(str.isalnum, unicodedata.normalize("NFKC", sentence))
    choices = (next((f"[{alike}]" for alike in _LOOK_ALIKES if letter.lower() in alike), letter) for letter in letters)
    return re.compile(rf"{_MARKS}(?<![a-z0-9]){_GAP.join(choices)}{_END}{_MARKS}", re.IGNORECASE | re.MULTILINE)
