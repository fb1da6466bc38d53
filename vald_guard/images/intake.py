"""Decoding an image once, within limits, into the pixels that a person would see."""

import hashlib
import math
import re
from dataclasses import replace
from typing import Any

from PIL import ExifTags, Image

from vald_guard.errors import ImageError, ValdGuardError
from vald_guard.images.colour import to_rgb
from vald_guard.images.formats import open_image
from vald_guard.images.picture import CHECK_BYTES_PER_PIXEL, Picture
from vald_guard.images.pixel_limit import pixel_limit
from vald_guard.images.sources import ImageSource, Limits, inline_bytes, is_url, read_local
from vald_guard.runtime.memory import reserve

KEPT_PIXELS = 4096 * 4096
KEPT_PIXELS_IF_LONG = 64_000_000
MAX_SIDE = 65_500  # JPEG's own limit.

# What each format's decoder holds for each pixel, besides the image.
_DECODER_BYTES = {"WEBP": 12, "AVIF": 16, "HEIF": 14, "TIFF": 8, "GIF": 5, "BMP": 2}

_SCAN_OF_SOME_CHANNELS = re.compile(rb"\xff\xda\0(?:\x08\x01|\x0a\x02)")

_TURN = Image.Transpose
_UPRIGHT = {
    2: _TURN.FLIP_LEFT_RIGHT,
    3: _TURN.ROTATE_180,
    4: _TURN.FLIP_TOP_BOTTOM,
    5: _TURN.TRANSPOSE,
    6: _TURN.ROTATE_270,
    7: _TURN.TRANSVERSE,
    8: _TURN.ROTATE_90,
}
_SIDEWAYS = {_TURN.TRANSPOSE, _TURN.TRANSVERSE, _TURN.ROTATE_90, _TURN.ROTATE_270}


def load(source: ImageSource, limits: Limits | None = None) -> Picture:
    """Take in an image that the app itself named, which may be a path."""
    limits = limits or Limits()
    return take_in(read_local(source, limits), limits)


def take_in(source: object, limits: Limits) -> Picture:
    """Take in bytes, a PIL image, base64, a data URL or an http(s) URL. A path is never opened."""
    if isinstance(source, Picture):
        return source
    if isinstance(source, str):
        source = source_bytes(source, limits)
    try:
        with pixel_limit(limits):
            if isinstance(source, Image.Image):
                return _decode(source, limits, ours=False)
            if isinstance(source, bytes | bytearray | memoryview):
                limits.check_bytes(memoryview(source).nbytes)
                picture = _decode(open_image(bytes(source)), limits, ours=True, file_size=len(source))
                return replace(picture, file_sha256=hashlib.sha256(source).hexdigest())
    except ValdGuardError:
        raise
    except MemoryError as error:
        raise ImageError("The image is too large for the memory that is free. Send a smaller one.") from error
    except Exception as error:  # Pillow's readers raise a dozen types for a damaged file.
        raise ImageError("The image file is truncated or damaged. Save or send it again.") from error
    raise ImageError("No image was given. Send bytes, base64, a data URL or an http(s) URL.")


def source_bytes(text: str, limits: Limits) -> bytes:
    """The bytes behind an http(s) URL, a data URL or base64."""
    if not is_url(text):
        return inline_bytes(text, limits)
    from vald_guard.images.fetch import fetch

    return fetch(text, limits)


def _decode(image: Image.Image, limits: Limits, *, ours: bool, file_size: int = 0) -> Picture:
    """An image that isn't `ours` belongs to the caller, and is left as it is."""
    width, height = image.size
    _check_size(width, height, limits)
    factor, notes = _shrink_factor(width, height), []
    if ours:
        reserve(_bytes_needed(image, factor) + file_size)
    if _is_animated(image):
        notes.append("The file has several frames or pages, and only the first was checked and used.")
        if ours and image.info.get("default_image"):  # A still that an APNG holds for viewers that can't animate.
            image.seek(1)
    if ours and factor > 1:
        image.draft(None, (max(1, width // factor), max(1, height // factor)))  # A JPEG averages as it decodes.
    image.load()
    pixels = to_rgb(image, _shrink_factor(*image.size))
    if (turn := _upright_turn(image)) is not None:
        pixels = pixels.transpose(turn)
        width, height = (height, width) if turn in _SIDEWAYS else (width, height)
    if factor > 1:
        notes.append(f"The image was shrunk by averaging, from {width}×{height} to {pixels.width}×{pixels.height}.")
    if pixels is image:
        # A reader holds the file's bytes and metadata, so only its pixels are kept. A caller may change theirs later.
        pixels = image.copy()
    pixels.info = {}
    return Picture(pixels, tuple(notes))


def _bytes_needed(image: Image.Image, factor: int) -> float:
    """For decoding, or for checking what is kept, whichever is more."""
    pixels, kind = image.width * image.height, image.format or ""
    decoding: float = 1 if image.mode in ("1", "L", "P") else 4
    if kind in ("JPEG", "MPO"):
        # It shrinks as it decodes, but one that comes in several scans is first held whole, at two bytes a value.
        decoding = decoding / 4 ** min(3, int(math.log2(factor))) + 2 * len(image.getbands()) * _has_several_scans(
            image
        )
    decoding += _DECODER_BYTES.get(kind, 0) + 8 * (kind == "PNG" and _is_animated(image))
    kept = pixels / factor**2
    return max(pixels * decoding + 8 * kept, CHECK_BYTES_PER_PIXEL * kept)


def _has_several_scans(image: Any) -> bool:
    is_split_by_channel = image.mode != "L" and _SCAN_OF_SOME_CHANNELS.search(image.fp.getvalue())
    return bool(image.info.get("progressive") or is_split_by_channel)


def _is_animated(image: Image.Image) -> bool:
    return bool(getattr(image, "is_animated", False))


def _check_size(width: int, height: int, limits: Limits) -> None:
    if not width or not height:
        raise ImageError("The image has no pixels. Send it again.")
    limits.check_size(width, height)
    if max(width, height) > MAX_SIDE:
        raise ImageError(f"The image is {width}×{height}, over the limit of {MAX_SIDE} pixels a side. Split it.")


def _shrink_factor(width: int, height: int) -> int:
    is_long = max(width, height) >= 2 * min(width, height) and min(width, height) <= 4096
    return math.ceil(math.sqrt(width * height / (KEPT_PIXELS_IF_LONG if is_long else KEPT_PIXELS)))


def _upright_turn(image: Image.Image) -> Image.Transpose | None:
    try:
        return _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Viewers show a picture whose metadata is damaged.
        return None
