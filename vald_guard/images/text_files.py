"""Telling a text file from a binary one, and finding what is drawn or encoded in it."""

import binascii
import codecs
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, pairwise

MIN_BASE64 = 132
"""A shorter run without a label is a hash or an id."""

# The "binary data bytes" of the WHATWG's MIME Sniffing standard, less the mark that ends a DOS file.
_CONTROL = re.compile(rb"[\0-\x08\x0b\x0e-\x19\x1c-\x1f]")
_WIDE = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}

# These are matched against lower case. Each needs some content, since code names the same types.
_MARKUP = re.compile(rb"(\xef\xbb\xbf)?\s*+<")
_SVG = re.compile(rb"<([^\s<>:]++:)?svg[\s>/]")
_DATA_URL = re.compile(rb"data:(image|video)/[^,\s]{0,100}+,([\w+/=%\n-]{64}|(<|%3c)(svg|\?xml|%3fxml))")
_NOTEBOOK_OUTPUT = re.compile(rb'"image/[\w.+-]{1,40}+"\s*+:\s*+\[?\s*+"(<\?xml|<svg|[\w+/]{64})')
_RTF_PICTURE = re.compile(rb"\\(pict|objdata)\b")

_BASE64 = re.compile(rb"(?<![\w+/-])[\w+/-]{40,}+(?:[ \t]*+\n[ \t>]*+[\w+/-]++)*+")
_URL_SAFE = bytes.maketrans(b"-_", b"+/")
_NOT_BASE64 = bytes(byte for byte in range(256) if not re.match(rb"[\w+/-]", bytes([byte])))
_MAIL_ENCODING = re.compile(rb"\ncontent-transfer-encoding:\s*+(base64|quoted-printable)", re.IGNORECASE)
_MAIL_PART_END = re.compile(rb"\n(--|From )|\Z")


def as_text(data: bytes) -> bytes | None:
    """The text with a byte for each ASCII character and plain line breaks, or `None` if the file is binary."""
    if b"\0" in data or data.startswith(tuple(_WIDE)):
        text = _narrowed(data)
    else:
        text = data if not _CONTROL.search(data) or _recoded(data, "utf-8") else None
    # JSON escapes the line breaks and slashes of base64.
    return text and text.replace(b"\r", b"").replace(b"\\r\\n", b"\n").replace(b"\\n", b"\n").replace(b"\\/", b"/")


def shows_picture(text: bytes, *, is_markup: bool) -> bool:
    """Whether it has a drawing, or data that it calls a picture. `is_markup` says that it is sent as HTML or XML."""
    text = text.lower()
    if (is_markup or _MARKUP.match(text)) and _SVG.search(text):
        return True
    if b"{\\rtf" in text[:1024] and _RTF_PICTURE.search(text):
        return True
    return bool(_DATA_URL.search(text) or _NOTEBOOK_OUTPUT.search(text))


def encoded_parts(text: bytes) -> Iterator[tuple[bytes, bool]]:
    """Each decoded, with whether the text calls it a file. Other base64 may be a key or a signature."""
    for header, following in pairwise(chain(_MAIL_ENCODING.finditer(text), [None])):
        body = text[header.end() : following and following.start()].partition(b"\n\n")[2] if header else b""
        body = _MAIL_PART_END.split(body, maxsplit=1)[0]
        yield _decoded(body) if header and header[1].lower() == b"base64" else binascii.a2b_qp(body), True
    for run in _BASE64.finditer(text):
        label = text[max(run.start() - 64, 0) : run.start()].lower()
        if (is_file := label.endswith(b";base64,") and b"font" not in label) or len(run[0]) >= MIN_BASE64:
            yield _decoded(run[0]), is_file


def _narrowed(data: bytes) -> bytes | None:
    """Most bytes are valid UTF-16, so without a byte order mark the text must be largely ASCII."""
    encoding = next((name for mark, name in _WIDE.items() if data.startswith(mark)), None)
    if encoding is None and data.count(0) >= len(data) / 8:
        encoding = "utf-16-be" if data[::2].count(0) > data[1::2].count(0) else "utf-16-le"
    text = _recoded(data, encoding) if encoding else None
    return None if text is None or _CONTROL.search(text) else text


def _recoded(data: bytes, encoding: str) -> bytes | None:
    with suppress(UnicodeError):
        return data.decode(encoding).encode()
    return None


def _decoded(base64: bytes) -> bytes:
    """As leniently as any reader would."""
    letters = base64.translate(_URL_SAFE, _NOT_BASE64)
    return binascii.a2b_base64((letters[:-1] if len(letters) % 4 == 1 else letters) + b"==")
