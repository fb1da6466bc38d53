"""From the ways that an image can be named to its bytes."""

import base64
import binascii
import inspect
import io
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from PIL import Image

from vald_guard.errors import ImageError

ImageSource = bytes | bytearray | memoryview | str | os.PathLike[str] | IO[bytes] | Image.Image

_URL = re.compile(r"\s*https?://", re.IGNORECASE)
_DATA_URL = re.compile(r"\s*data:([^,]{0,256}),", re.IGNORECASE)
_BASE64_START = re.compile(r"[\w\s+/=-]{32}", re.ASCII)
_URL_SAFE = bytes.maketrans(b"-_", b"+/")


@dataclass(frozen=True, kw_only=True)
class Limits:
    """What intake accepts. `allowed_hosts` may be fetched from even if their addresses are private."""

    max_bytes: int = 100_000_000
    max_pixels: int = 250_000_000
    allowed_hosts: tuple[str, ...] = ()

    def check_bytes(self, count: float) -> None:
        if count > self.max_bytes:
            raise ImageError(
                f"The file is over the limit of {self.max_bytes / 1e6:g} MB. Send a smaller one, or raise `max_bytes`."
            )

    def check_size(self, width: int, height: int) -> None:
        if width * height > self.max_pixels:
            raise ImageError(
                f"The image is {width}×{height}, over the limit of {self.max_pixels / 1e6:g} megapixels. "
                "Send a smaller one, or raise `max_pixels`."
            )


def is_url(text: str) -> bool:
    return bool(_URL.match(text))


def inline_bytes(text: str, limits: Limits) -> bytes:
    """Decode a data URL, or base64 in either alphabet, with or without padding and line breaks."""
    # Base64 with CRLF line breaks is 1.37 times its content.
    limits.check_bytes(len(text) / 1.4)
    header = _DATA_URL.match(text)
    payload = (text[header.end() :] if header else text).encode(errors="replace")
    if b"%" in payload:
        # Quoted-printable differs only in its escape character, and `unquote_to_bytes` takes gigabytes for 100 MB.
        payload = binascii.a2b_qp(payload.replace(b"=", b"=3D").replace(b"%", b"="))
    if header and "base64" not in header[1].lower():
        return payload
    payload = payload.translate(_URL_SAFE, b" \t\r\n").rstrip(b"=")
    limits.check_bytes(len(payload) * 3 // 4)
    try:
        return base64.b64decode(_padded(payload), validate=True)
    except binascii.Error as error:
        raise ImageError(
            "The image is not a data URL, an http(s) URL or valid base64. Send its bytes in one of those ways: "
            "a path in a message is never opened."
        ) from error


def _padded(text: bytes) -> bytes:
    """One character too many means that the text was cut short, which the image's reader will say."""
    return text[:-1] if len(text) % 4 == 1 else text + b"=" * (-len(text) % 4)


def read_local(source: ImageSource, limits: Limits) -> bytes | str | Image.Image:
    """Read a path or an open file that the app itself passed. Anything else comes back as it is."""
    if isinstance(source, Image.Image):
        return source
    if isinstance(source, bytes | bytearray | memoryview):
        limits.check_bytes(memoryview(source).nbytes)
        return bytes(source)
    if isinstance(source, str) and not _is_path(source):
        return source
    try:
        if isinstance(source, str | os.PathLike):
            path = Path(source).expanduser()
            limits.check_bytes(path.stat().st_size)
            with path.open("rb") as file:
                return _read_open_file(file, limits)
        if hasattr(source, "read"):
            return _read_open_file(source, limits)
    except ImageError:
        raise
    except (OSError, ValueError, RuntimeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise ImageError(f"The file '{str(source)[:200]}' can't be read ({cause}). Check the path.") from error
    raise ImageError(f"A {type(source).__name__} is not an image. Pass bytes, a path, a file, a PIL image or a URL.")


def _is_path(text: str) -> bool:
    if not text or is_url(text) or _DATA_URL.match(text):
        return False
    # Base64 has no dots, and a JPEG's starts with a slash, so it takes both tests to tell it from a path.
    return not _BASE64_START.match(text) or "." in text[:4096] or os.path.exists(text[:4096])  # noqa: PTH110


def _read_open_file(file: IO[bytes], limits: Limits) -> bytes:
    if inspect.iscoroutinefunction(file.read):
        raise ImageError("The file is asynchronous, as a web framework's upload is. Pass `await file.read()`.")
    if not isinstance(file.read(0), bytes):
        raise ImageError("The file is open in text mode. Open it with mode 'rb'.")
    # A buffer that was just written, or an upload that was already read, stands at its end.
    if getattr(file, "seekable", bool)():
        file.seek(0)
    content = io.BytesIO()
    while chunk := file.read(1 << 20):  # One read of a socket or a pipe gives only what has arrived.
        content.write(chunk)
        limits.check_bytes(content.tell())
    return content.getvalue()
