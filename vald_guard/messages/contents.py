"""What an attached file holds, judged by its bytes."""

import io
import re
import zipfile
from typing import Literal

from vald_guard.images.formats import is_image
from vald_guard.images.pdf import is_pdf
from vald_guard.messages.shapes import Attachment

Form = Literal["image", "pdf", "video", "file"]
"""A "file" may hold pictures that we can't take out or decode, as a slide deck does."""

_AUDIO = re.compile(rb"ID3|....ftypM4[ABP]|RIFF....WAVE|fLaC", re.DOTALL)
_VIDEO = re.compile(
    rb"....(ftyp|moov|mdat)|\x1aE\xdf\xa3|RIFF....AVI|FLV\x01|\0\0\x01[\xb3\xba]|0&\xb2u|OggS.{24}\x80theora", re.DOTALL
)
# JPEG 2000, JPEG XL, Photoshop, PostScript, Netpbm, XPM, QOI, OpenEXR, DICOM, DjVu and SVG.
_OTHER_FORMATS = re.compile(
    rb"\0\0\0\x0c(jP  |JXL )|\xff\x4f\xff\x51|\xff\x0a|8BPS|%!PS|\xc5\xd0\xd3\xc6|P[1-6]\s+(#.*?\s)?\d+\s+\d+\s"
    rb"|/\* XPM|qoif|v/1\x01|.{128}DICM|AT&TFORM|(\xef\xbb\xbf)?\s*(<[?!][^>]*>\s*)*<svg",
    re.DOTALL,
)
_EMBEDDED = (b"\x89PNG\r\n\x1a\n", b"\x00\x10JFIF\x00", b"Exif\x00\x00", b"\\pngblip", b"\\jpegblip")
_PICTURE_NAME = re.compile(r"\.(png|jpe?g|gif|webp|bmp|tiff?|hei[cf]|avif|svg|[ew]mf|pdf|mp4|mov|webm)$", re.IGNORECASE)


def form_of(data: bytes, attachment: Attachment, *, is_remote: bool) -> Form | None:
    """`None` if the bytes hold no picture, and their block can go on as it is."""
    if is_image(data):
        return "image"
    if is_pdf(data):
        return "pdf"
    if attachment.declared == "image":
        return "image"  # Intake names what is wrong with it.
    # Sound comes in the same containers as video.
    is_recording = attachment.declared == "audio" or attachment.mime_type.startswith("audio/") or _AUDIO.match(data)
    if attachment.mime_type.startswith("video/") or (_VIDEO.match(data) and not is_recording):
        return "video"
    # A provider that is given a URL or a second source may find something else there.
    if is_remote or attachment.is_ambiguous:
        return "file"
    is_unknown_format = attachment.mime_type.startswith("image/") and b"\0" in data[:2048]
    return "file" if is_unknown_format or (not is_recording and _holds_pictures(data)) else None


def _holds_pictures(data: bytes) -> bool:
    if data.startswith(b"PK\x03\x04") and (names := _members(data)):
        return any(map(_is_picture_member, names))
    return bool(_OTHER_FORMATS.match(data[:2048])) or any(signature in data for signature in _EMBEDDED)


def _members(data: bytes) -> list[str]:
    """Only the archive's index is read, so nothing expands."""
    try:
        return zipfile.ZipFile(io.BytesIO(data)).namelist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        return []


def _is_picture_member(name: str) -> bool:
    # Office programs add a preview to every document, which is no part of its content.
    is_preview = name.startswith(("docProps/thumbnail.", "Thumbnails/"))
    return not is_preview and (bool(_PICTURE_NAME.search(name)) or "/media/" in name)
