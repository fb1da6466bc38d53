"""Recognising a file by its bytes, and reading its header."""

import io
import re
from collections.abc import Callable
from contextlib import suppress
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
from vald_guard.images.parts import CountedFile

READABLE = "JPEG, PNG, WebP, GIF, AVIF, HEIC, TIFF, BMP or ICO"
SIGNATURE_BYTES = 64
MAX_JPEG_SCANS = 100  # Chrome's limit. Encoders write about ten.
MAX_TIFF_PASSES = 8  # One for each channel, if they are stored apart.
MAX_RUN_LENGTH_BYTES = 4_000_000
MAX_RUN_LENGTH_PIXELS = 10_000_000

_PNG = b"\x89PNG\r\n\x1a\n"
_PNG_CHUNKS = {b"IHDR", b"PLTE", b"tRNS", b"iCCP", b"eXIf", b"acTL", b"fcTL", b"fdAT", b"IDAT", b"IEND"}
_JPEG_SCAN = re.compile(rb"\xff\xda\0(?:\x08\x01|\x0a\x02|\x0c\x03|\x0e\x04)")


def _open_jpeg(file: CountedFile) -> Image.Image:
    """Each scan of a progressive file is a pass over every pixel, however few bytes it has."""
    file.count_jpeg_header()
    image = JpegImagePlugin.jpeg_factory(io.BytesIO(file.getvalue()))
    if image.info.get("progressive") and any(islice(_JPEG_SCAN.finditer(file.getvalue()), MAX_JPEG_SCANS, None)):
        raise ImageError(f"The JPEG is over the limit of {MAX_JPEG_SCANS} progressive scans. Save it again.")
    return image


def _open_png(file: CountedFile) -> Image.Image:
    """Metadata is left out: Pillow refuses a large text chunk, which Photoshop writes, and keeps every private one."""
    kept = CountedFile()
    kept.write(file.read(len(_PNG)))
    while len(header := file.read(8)) == 8:
        body = file.read(int.from_bytes(header[:4]) + 4)
        if header[4:] in _PNG_CHUNKS:
            kept.writelines([header, body])
        if header[4:] == b"eXIf":  # It may follow the pixels, where opening the file doesn't look.
            file.count_tags(body)
        if header[4:] == b"IEND":
            break
    kept.seek(0)
    return PngImagePlugin.PngImageFile(kept)


def _open_avif(file: CountedFile) -> Image.Image:
    """Pillow gives this decoder a limit of its own, past which it would call a sound file damaged."""
    with suppress(AttributeError, TypeError):  # Opening takes the EXIF apart, and only a private call gives it sooner.
        file.count_tags(AvifImagePlugin._avif.AvifDecoder(file.getvalue(), "auto", 1).get_info()[4] or b"")
    image = AvifImagePlugin.AvifImageFile(file)
    if Image.MAX_IMAGE_PIXELS and image.width * image.height > (limit := Image.MAX_IMAGE_PIXELS // 2):
        raise ImageError(f"The AVIF is over the limit of {limit / 1e6:.1f} megapixels for its format. Send a JPEG.")
    return image


def _open_tiff(file: CountedFile) -> Image.Image:
    """Pillow decodes surplus strips over the earlier ones, so a few bytes can buy another pass over every pixel."""
    file.count_tags(file.getvalue())
    image = TiffImagePlugin.TiffImageFile(file)
    boxes = filter(None, (tile.extents for tile in image.tile))
    if (
        sum((right - left) * (bottom - top) for left, top, right, bottom in boxes)
        > MAX_TIFF_PASSES * image.width * image.height
    ):
        raise ImageError(f"The TIFF's strips cover its picture over {MAX_TIFF_PASSES} times. Save it again.")
    return image


def _open_bmp(file: CountedFile) -> Image.Image:
    """Pillow decodes run lengths in Python. Each run is a short read, so they have limits of their own."""
    data = file.getvalue()
    image = BmpImagePlugin.BmpImageFile(io.BytesIO(data))
    if _has_runs(image) and (len(data) > MAX_RUN_LENGTH_BYTES or image.width * image.height > MAX_RUN_LENGTH_PIXELS):
        raise ImageError(
            f"The BMP is over the limit of {MAX_RUN_LENGTH_BYTES / 1e6:g} MB or {MAX_RUN_LENGTH_PIXELS / 1e6:g} "
            "megapixels for run-length encoding. Send a PNG."
        )
    return image


def _has_runs(bitmap: BmpImagePlugin.BmpImageFile) -> bool:
    return any(tile.codec_name == "bmp_rle" for tile in bitmap.tile)


def _open_icon(file: CountedFile) -> Image.Image:
    """The largest icon. Pillow's reader would decode a PNG inside the file before its size could be checked."""
    icons = IcoImagePlugin.IcoFile(file)
    largest = file.getvalue()[icons.entry[0].offset :]
    if largest.startswith(_PNG):
        return _open_png(CountedFile(largest))
    if _has_runs(BmpImagePlugin.DibImageFile(io.BytesIO(largest))):
        raise ImageError("The icon is run-length encoded, which its format doesn't allow. Send a PNG.")
    return icons.frame(0)


# An allow-list, since some of Pillow's other readers run outside programs.
_READERS: dict[bytes, Callable[[CountedFile], Image.Image]] = {
    rb"\xff\xd8\xff": _open_jpeg,
    re.escape(_PNG): _open_png,
    rb"GIF8[79]a": GifImagePlugin.GifImageFile,
    rb"RIFF....WEBP": WebPImagePlugin.WebPImageFile,
    rb"....ftyp(avi[fs]|m[is]f1.{4,28}avi[fs])": _open_avif,
    rb"....ftyp(he[iv][cxms]|m[is]f1)": HeifImageFile,
    rb"II[*+]\0|MM\0[*+]": _open_tiff,
    rb"BM.{12}[\x0c-\x7c]\0\0\0": _open_bmp,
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


def _reader(data: bytes) -> Callable[[CountedFile], Image.Image] | None:
    return next((reader for signature, reader in _READERS.items() if re.match(signature, data, re.DOTALL)), None)


def is_image(data: bytes) -> bool:
    """Whether the bytes start like a format that we read. The first `SIGNATURE_BYTES` are enough."""
    return _reader(data) is not None


def open_image(data: bytes) -> Image.Image:
    """Read the header. No compressed pixels are decoded yet."""
    if reader := _reader(data):
        image = reader(file := CountedFile(data))
        if image.format in {"WEBP", "HEIF"}:
            file.count_tags(image.info.get("exif") or b"")
        return image
    for signature, message in _OTHER_FILES.items():
        if re.match(signature, data[:8192], re.DOTALL | re.IGNORECASE):
            raise ImageError(message)
    raise ImageError(f"The file is not an image that the guard can read. Send {READABLE}.")
