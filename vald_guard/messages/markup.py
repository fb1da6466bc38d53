"""Finding the pictures that markdown or HTML holds as data URLs, which chat apps turn into images."""

import html
import re
from collections.abc import Callable, Iterator
from itertools import chain, pairwise

from vald_guard.messages.shapes import Attachment, is_pixels

MIN_DATA = 64
"""Fewer characters are an example or a spacer, and have no room for a picture of anything."""
MAX_TEMPLATE = 256
"""Code has an expression where the base64 will go."""

# Both languages allow an entity for any character.
_SCHEME = "".join(rf"(?:{letter}|&#\w{{1,12}};?)" for letter in "data") + r"(?:\\?:|&colon;|&#)"
_OPENING = re.compile(rf"""([(:=])\s*+\\?(["'<]?)\s*+(?={_SCHEME})""", re.IGNORECASE)
_BEFORE = {"(": ("]",), ":": ("]",), "=": ("src", "srcset")}
_URL = {
    '"': re.compile(r'[^"]*+'),
    "'": re.compile(r"[^']*+"),
    "<": re.compile(r"[^>]*+"),
    "(": re.compile(r"""(?:[^)\s]++|\s++(?!["']|\\"))*+"""),
    ":": re.compile(r"\S*+"),
    "=": re.compile(r"[^\s>]*+"),
}
_ENTITY = re.compile(r"&#?\w{1,32};?")  # `html.unescape` fails on a number of thousands of digits.
_HEADER = re.compile(r"data:\s*+([^,;]*+)([^,]*+),\s*+", re.IGNORECASE)


def may_hold_pictures(text: str) -> bool:
    return bool(_OPENING.search(text))


def with_pictures_replaced(text: str, replacement: Callable[[Attachment], str | None]) -> str | None:
    """`replacement` gives the URL that takes each picture's place, or `None` to leave it. `None` if all are left."""
    if not may_hold_pictures(text):
        return None
    pieces, done = [], 0
    for opening, following in pairwise(chain(_openings(text), [None])):
        # A URL ends where the next begins, so that it can't hide that one.
        start, limit = opening.end() if opening else 0, following.start() if following else len(text)
        found = opening and _URL[opening[2] or opening[1]].match(text, start, limit)
        url = found[0].rstrip().removesuffix("\\") if found else ""
        if (picture := _picture(url)) and (new := replacement(picture)) is not None:
            pieces += [text[done:start], new]
            done = start + len(url)
    return "".join([*pieces, text[done:]]) if pieces else None


def without_pictures(text: str) -> str:
    return with_pictures_replaced(text, lambda _: "") or text


def _openings(text: str) -> Iterator[re.Match[str]]:
    done = 0
    for opening in _OPENING.finditer(text):
        if text[done : opening.start()].rstrip()[-6:].lower().endswith(_BEFORE[opening[1]]):
            yield opening
        done = opening.end()


def _picture(url: str) -> Attachment | None:
    url = _ENTITY.sub(lambda entity: html.unescape(entity[0]), url)
    # The text may itself be quoted in JSON, as a tool's result often is.
    url = url.replace("\\n", "").replace("\\r", "").replace("\\", "")
    if not (header := _HEADER.match(url)):
        return None
    mime_type, data, is_base64 = header[1].strip().lower(), url[header.end() :], "base64" in header[2].lower()
    is_template = is_base64 and not re.match(r"[\w/%]", data)
    if len(data) < (MAX_TEMPLATE if is_template else MIN_DATA):
        return None
    url = f"data:{';base64' if is_base64 else ''},{data}"
    if not (
        mime_type.startswith("image/") or mime_type in ("", "application/octet-stream") or is_pixels(url, pdf=False)
    ):
        return None
    # Whatever might be read as words must not go on, since it isn't counted among the user's.
    has_words = not is_base64 or any(space in data for space in " \t\n")
    return Attachment(source=url, declared="file", mime_type=mime_type, is_ambiguous=has_words)
