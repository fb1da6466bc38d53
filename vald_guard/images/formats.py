"""Recognising a file by its bytes, and reading its header."""

import io
import re
from collections.abc import Callable
from itertools import islice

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
SIGNATURE_BYTES = 64
MAX_JPEG_SCANS = 100  # Chrome's limit. Encoders write about ten.

_PNG = b"\x89PNG\r\n\x1a\n"
_PNG_CHUNKS = {b"IHDR", b"PLTE", b"tRNS", b"iCCP", b"eXIf", b"acTL", b"fcTL", b"fdAT", b"IDAT", b"IEND"}
_JPEG_SCAN = re.compile(rb"\xff\xda\0(?:\x08\x01|\x0a\x02|\x0c\x03|\x0e\x04)")


def _open_jpeg(file: io.BytesIO) -> Image.Image:
    """Each scan of a progressive file is a pass over every pixel, however few bytes it has."""
    image = JpegImagePlugin.jpeg_factory(file)
    if image.info.get("progressive") and any(islice(_JPEG_SCAN.finditer(file.getvalue()), MAX_JPEG_SCANS, None)):
        raise ImageError(f"The JPEG is over the limit of {MAX_JPEG_SCANS} progressive scans. Save it again.")
    return image


def _open_png(file: io.BytesIO) -> Image.Image:
    """Metadata is left out: Pillow refuses a large text chunk, which Photoshop writes, and keeps every private one."""
    kept = io.BytesIO()
    kept.write(file.read(len(_PNG)))
    while len(header := file.read(8)) == 8:
        body = file.read(int.from_bytes(header[:4]) + 4)
        if header[4:] in _PNG_CHUNKS:
            kept.writelines([header, body])
        if header[4:] == b"IEND":
            break
    kept.seek(0)
    return PngImagePlugin.PngImageFile(kept)


def _open_avif(file: io.BytesIO) -> Image.Image:
    """Pillow gives this decoder a limit of its own, past which it would call a sound file damaged."""
    image = AvifImagePlugin.AvifImageFile(file)
    if Image.MAX_IMAGE_PIXELS and image.width * image.height > (limit := Image.MAX_IMAGE_PIXELS // 2):
        raise ImageError(f"The AVIF is over the limit of {limit / 1e6:.1f} megapixels for its format. Send a JPEG.")
    return image


def _open_icon(file: io.BytesIO) -> Image.Image:
    """The largest icon. Pillow's reader would decode a PNG inside the file before its size could be checked."""
    icons = IcoImagePlugin.IcoFile(file)
    largest = file.getvalue()[icons.entry[0].offset :]
    return _open_png(io.BytesIO(largest)) if largest.startswith(_PNG) else icons.frame(0)


# An allow-list, since some of Pillow's other readers run outside programs.
_READERS: dict[bytes, Callable[[io.BytesIO], Image.Image]] = {
    rb"\xff\xd8\xff": _open_jpeg,
    re.escape(_PNG): _open_png,
    rb"GIF8[79]a": GifImagePlugin.GifImageFile,
    rb"RIFF....WEBP": WebPImagePlugin.WebPImageFile,
    rb"....ftyp(avi[fs]|m[is]f1.{4,28}avi[fs])": _open_avif,
    rb"....ftyp(he[iv][cxms]|m[is]f1)": HeifImageFile,
    rb"II[*+]\0|MM\0[*+]": TiffImagePlugin.TiffImageFile,
    rb"BM.{12}[\x0c-\x7c]\0\0\0": BmpImagePlugin.BmpImageFile,
    rb"\0\0\x01\0[^\0]\0": _open_icon,
}

_OTHER_FILES = {
    rb"\Z": "The file is empty. Send it again.",
    rb"%PDF": "The file is a PDF, and only an image can be used here. Send its pages as images.",
    # Either may hold the other, so the tag that comes first decides.
    rb"((?!<svg).)*<(!doctype html|html|head|body)": "The file is an HTML page, not an image. Download it again.",
    rb".*<(!doctype )?svg": "The file is an SVG drawing, which has no pixels to check. Export it as PNG.",
    rb"....ftyp|\x1aE\xdf\xa3|RIFF....AVI": "The file is a video or a recording. Send a frame as an image.",
    rb"[\s -~]+\Z": f"The file is text, such as an error message or base64, and not an image. Send {READABLE}.",
}


def _reader(data: bytes) -> Callable[[io.BytesIO], Image.Image] | None:
    return next((reader for signature, reader in _READERS.items() if re.match(signature, data, re.DOTALL)), None)


def is_image(data: bytes) -> bool:
    """Whether the bytes start like a format that we read. The first `SIGNATURE_BYTES` are enough."""
    return _reader(data) is not None


def open_image(data: bytes) -> Image.Image:
    """Read the header. No compressed pixels are decoded yet."""
    if reader := _reader(data):
        return reader(io.BytesIO(data))
    for signature, message in _OTHER_FILES.items():
        if re.match(signature, data[:8192], re.DOTALL | re.IGNORECASE):
            raise ImageError(message)
    raise ImageError(f"The file is not an image that the guard can read. Send {READABLE}.")
