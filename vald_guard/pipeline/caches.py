"""All that a guard remembers. No decision is among it, so none can depend on what was seen before."""

from dataclasses import dataclass, field
from typing import Any

from vald_guard.images.picture import Encoded
from vald_guard.pipeline.observations import Observations
from vald_guard.runtime.cache import Cache
from vald_guard.stages.ocr.image_text import ImageText
from vald_guard.stages.recovery.responses import Responses

RESULT_BYTES, RESULTS = 40_000_000, 20_000
FILE_BYTES, FILES = 200_000_000, 2048
JUDGEMENTS = 20_000
LINE_BYTES = 600


def _result_size(result: object) -> int:
    text = result.text_layer if isinstance(result, Observations) else result
    size = (
        len(text.text) + LINE_BYTES * len(text.lines) + 32 * len(text.embedding) if isinstance(text, ImageText) else 0
    )
    return max(size, RESULT_BYTES // RESULTS)


def _file_size(file: object) -> int:
    images = file.images if isinstance(file, Responses) else [file] if isinstance(file, Encoded) else []
    size = len(file) if isinstance(file, bytes) else sum(len(image.data) for image in images)
    return max(size, FILE_BYTES // FILES)


@dataclass(frozen=True)
class Caches:
    """`results` are mostly observations, and `files` hold pixels. `judgements` are what a classifier or a judge said.

    Those grow with a conversation's length, so they are kept apart, where they can't push out what took OCR to find.

    Each key is a tuple of what the entry is, and all that it depends on.
    """

    results: Cache[Any] = field(default_factory=lambda: Cache(RESULT_BYTES, _result_size))
    judgements: Cache[Any] = field(default_factory=lambda: Cache(JUDGEMENTS))
    files: Cache[Any] = field(default_factory=lambda: Cache(FILE_BYTES, _file_size))
