"""Recognising a file by its bytes."""

import io
import re
import struct

from pi_heif.as_plugin import HeifImageFile
from PIL import (
    AvifImagePlugin,
    BmpImagePlugin,
    GifImagePlugin,
    IcoImagePlugin,
    Image,
    JpegImagePlugin,
    PngImagePlugin,
    TiffImagePlugin,
    WebPImagePlugin,
)

from vald_guard.errors import ImageError

READABLE = "JPEG, PNG, WebP, GIF, AVIF, HEIC, TIFF, BMP or ICO"

# An allow-list, since some of Pillow's other readers run outside programs. Calling a reader directly also leaves
# Pillow's process-wide pixel limit, which is below a phone's 200 megapixels, as the app set it.
_READERS = [
    (re.compile(signature, re.DOTALL), reader)
    for signature, reader in [
        (rb"\xff\xd8\xff", JpegImagePlugin.jpeg_factory),
        (rb"\x89PNG\r\n\x1a\n", PngImagePlugin.PngImageFile),
        (rb"GIF8[79]a", GifImagePlugin.GifImageFile),
        (rb"RIFF....WEBP", WebPImagePlugin.WebPImageFile),
        (rb"....ftyp(avi[fs]|m[is]f1.{4,28}avi[fs])", AvifImagePlugin.AvifImageFile),
        (rb"....ftyp(he[iv][cxms]|m[is]f1)", HeifImageFile),
        (rb"II[*+]\0|MM\0[*+]", TiffImagePlugin.TiffImageFile),
        (rb"BM.{12}[\x0c-\x7c]\0\0\0", BmpImagePlugin.BmpImageFile),
        (rb"\0\0\x01\0[^\0]\0", IcoImagePlugin.IcoImageFile),
    ]
]

_OTHER_FILES = [
    (re.compile(signature, re.DOTALL | re.IGNORECASE), message)
    for signature, message in [
        (rb"\Z", "The file is empty. Send it again."),
        (rb"%PDF", "The file is a PDF, not an image. Send it in a message, or send its pages as images."),
        (rb".*?<(!doctype html|html|head|body)", "The file is an HTML page, not an image. Download the image again."),
        (rb".*?<(!doctype )?svg", "The file is an SVG drawing, which has no pixels to check. Export it as PNG."),
        (rb"....ftyp|\x1aE\xdf\xa3|RIFF....AVI", "The file is a video or a recording. Send a frame as an image."),
    ]
]

DECODING_ERRORS = (OSError, SyntaxError, ValueError, EOFError, RuntimeError, IndexError, TypeError, KeyError,
                   OverflowError, struct.error, Image.DecompressionBombError)  # fmt: skip
"""What Pillow's readers raise on a damaged file."""


def is_image(data: bytes) -> bool:
    """Whether the bytes start like a format that we read."""
    return any(signature.match(data) for signature, _ in _READERS)


def open_image(data: bytes) -> Image.Image:
    """Read the header. No pixels are decoded yet."""
    for signature, reader in _READERS:
        if signature.match(data):
            image: Image.Image = reader(io.BytesIO(data))  # type: ignore[operator]
            return image
    head = data[:2048]
    known = (message for signature, message in _OTHER_FILES if signature.match(head))
    raise ImageError(next(known, f"The file is not an image that the guard can read. Send {READABLE}."))
