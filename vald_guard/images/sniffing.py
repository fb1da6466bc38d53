"""What a file holds, judged by its bytes. It holds no picture only if it is of a kind that can be searched for one."""

import gzip
import io
import re
import zipfile
import zlib
from collections.abc import Iterable
from typing import IO, Literal

from vald_guard.images import text_files
from vald_guard.images.formats import is_image
from vald_guard.images.pdf import is_pdf
from vald_guard.runtime.deadline import Deadline

FileKind = Literal["image", "pdf", "no picture", "unreadable picture", "video", "unknown"]
"""An "unreadable picture" is in a format that we don't decode, or inside another file, as in a slide deck."""

MAX_DEPTH = 4
"""Files within files."""
MAX_MEMBERS = 10_000
MAX_EXPANDED = 100_000_000
MAX_RATIO = 200
"""A spreadsheet's XML shrinks 10 to 50 times, and a bomb a thousand."""


def _any_of(*patterns: bytes) -> re.Pattern[bytes]:
    return re.compile(b"|".join(patterns), re.DOTALL)


_OTHER_FORMATS = _any_of(
    rb"\0\0\0\x0c(jP  |JXL )|\xff\x4f\xff\x51",  # JPEG 2000 and JPEG XL
    rb"8BPS\0|gimp xcf |%!PS|\xc5\xd0\xd3\xc6|AT&TFORM",  # Photoshop, GIMP, PostScript and DjVu
    rb"P[1-6fF]\s++(#[^\r\n]*+\s++)*+\d++\s++(#|\d++\s)|P7\s++(#|WIDTH|HEIGHT)",  # Netpbm
    rb"/\* XPM|\s*+#define[ \t]++\S{0,200}_width[ \t]++\d++\s++#define.{0,600}_bits ?\[\]",  # XPM and XBM
    rb"qoif\0|v/1\x01|#\?RADIANCE|SIMPLE  = {20}T|.{128}DICM",  # QOI, OpenEXR, Radiance, FITS and DICOM
    rb"DDS \x7c\0|icns\0|\x01\xda[\0\1][\1\2]\0",  # DirectDraw, Apple's icons and SGI
    rb"\xd7\xcd\xc6\x9a|\x01\0\0\0.{36} EMF",  # Windows metafiles
    rb"\x0a[\0\2-\5]\x01[\1\2\4\x08]\0\0\0\0",  # PCX
    rb".(\0[\2\3\x0a\x0b]\0{5}|\x01[\1\x09]\0\0..[\x10\x18\x20])\0{4}(?!\0\0)..(?!\0\0)..[\x08\x10\x18\x20]",  # TGA
)
_VIDEO = _any_of(
    rb"\0...(ftyp|moov|mdat)|\x1aE\xdf\xa3|RIFF....AVI|FLV\x01|\0\0\x01[\xb3\xba]|0&\xb2u|OggS.{24}\x80theora"
)
_AUDIO = _any_of(
    rb"ID3[\2-\4]|....ftypM4[ABP]|(RIFF|RF64)....WAVE|FORM....AIF[FC]|fLaC|#!AMR|MThd\0|caff\0|\.snd\0",
    rb"OggS.{24}(\x01vorbis|OpusHead|\x7fFLAC|Speex)",
    rb"\xff[\xe2\xe3\xf0-\xf3\xf8-\xfd]",  # A frame of MP3 or AAC
)
_RAW_AUDIO = re.compile(r"audio/(x-)?(pcm|l8|l16|l24|raw|basic|g7|alaw|mulaw|ulaw)")
# Long enough not to turn up by chance in compressed data.
_EMBEDDED = (
    b"\x89PNG\r\n\x1a\n",
    b"\0\x10JFIF\0",
    b"Exif\0\0",
    b"\xff\xd8\xff\xdb\0",
    b"GIF87a",
    b"GIF89a",
    b"WEBPVP8",
)

_OLD_OFFICE = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"
_OLD_OFFICE_STREAMS = [name.encode("utf-16-le") for name in ("WordDocument", "Workbook", "PowerPoint Document")]
# The headers of the records that hold EMF, WMF, PICT, JPEG, PNG, DIB and TIFF: OfficeArtBlip in [MS-ODRAW].
_OLD_OFFICE_PICTURE = _any_of(
    rb"[\x40\x50]\x3d\x1a\xf0|[\x60\x70]\x21\x1b\xf0|[\x20\x30]\x54\x1c\xf0|([\xa0\xb0]\x46|[\x20\x30]\x6e)[\x1d\x2a]\xf0",
    rb"[\0\x10]\x6e\x1e\xf0|[\x80\x90]\x7a\x1f\xf0|[\x40\x50]\x6e\x29\xf0",
    rb"[\x7f\xe9]\0..\x09\0\x01\0....\x0c\0\0\0",  # Excel's own records for a bitmap
)

_PICTURE_NAME = re.compile(r"\.(png|jpe?g|gif|webp|bmp|tiff?|hei[cf]|avif|svg|[ew]mf|pdf|mp4|mov|webm)$", re.IGNORECASE)
# Office programs add a preview, which is no part of the document, and keep a few settings and fonts as binary.
_PREVIEW = re.compile(r"(docProps|Thumbnails)/thumbnail\.\w+")
_INDEXES = ("_rels/.rels", "[Content_Types].xml", "META-INF/manifest.xml")
_OFFICE_BINARY = re.compile(r"(word|xl|ppt)/(printerSettings/\w+\.bin|vbaProject\.bin|fonts/[\w.-]+)|layout-cache")


def sniff(data: bytes, mime_type: str = "", deadline: Deadline | None = None) -> FileKind:
    """The work is linear in the file's size.

    `mime_type` is what the file is said to be, which settles only what bytes can't: sound comes in the same containers
    as video, or in none.
    """
    kind = _Search(min(MAX_EXPANDED, MAX_RATIO * len(data) + 1_000_000), deadline).kind(data, mime_type.lower(), 0)
    return "unreadable picture" if kind == "unknown" and mime_type.lower().startswith("image/") else kind


class _Search:
    """One file and those within it, which together may expand by `room` bytes."""

    def __init__(self, room: int, deadline: Deadline | None) -> None:
        self._room, self._deadline = room, deadline

    def kind(self, data: bytes, mime_type: str, depth: int) -> FileKind:
        if self._deadline:
            self._deadline.check("Reading the file")
        if is_image(data):
            return "image"
        is_archive = data.startswith((b"PK\x03\x04", b"\x1f\x8b\x08"))
        if is_pdf(data):
            return "unreadable picture" if is_archive else "pdf"
        if _OTHER_FORMATS.match(data):
            return "unreadable picture"
        if depth > MAX_DEPTH:
            return "unknown"
        if is_archive:
            try:
                return self._zip(data, depth) if data.startswith(b"PK") else self._gzip(data, depth)
            except TimeoutError:
                raise
            except (zipfile.BadZipFile, zlib.error, EOFError, OSError, OverflowError, RuntimeError, ValueError):
                return "unreadable picture" if _embedded(data) else "unknown"  # Damaged, encrypted or too large.
        if (text := text_files.as_text(data)) is None:
            return _binary(data, mime_type)
        if text_files.shows_picture(text, is_markup="html" in mime_type or "xml" in mime_type):
            return "unreadable picture"
        return _together(self._part(part, depth, is_file) for part, is_file in text_files.encoded_parts(text))

    def _part(self, data: bytes, depth: int, must_be_known: bool = True) -> FileKind:
        kind = self.kind(data, "", depth + 1)
        return "no picture" if kind == "unknown" and not must_be_known else kind

    def _gzip(self, data: bytes, depth: int) -> FileKind:
        return _together([self._part(self._expanded(gzip.GzipFile(fileobj=io.BytesIO(data))), depth)])

    def _zip(self, data: bytes, depth: int) -> FileKind:
        if data.count(b"PK\x01\x02") > MAX_MEMBERS:  # Before the index is read into memory.
            return "unknown"
        archive = zipfile.ZipFile(io.BytesIO(data))
        previews = [member for member in archive.infolist() if _PREVIEW.fullmatch(member.filename)][:1]
        names = [member.filename.rpartition("/")[2].lower().encode() for member in previews]

        def read(member: zipfile.ZipInfo) -> bytes:
            # Only these stop expanding when the reader has had enough.
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise NotImplementedError
            self._room -= member.compress_size  # Members can overlap.
            return self._expanded(archive.open(member))

        def kind(member: zipfile.ZipInfo) -> FileKind:
            if _PICTURE_NAME.search(member.filename):
                return "unreadable picture"
            content = read(member)
            if member.filename not in _INDEXES and any(name in content.lower() for name in names):
                return "unreadable picture"  # The document shows its preview.
            return self._part(content, depth, not _OFFICE_BINARY.fullmatch(member.filename))

        if _embedded(data) > sum(_embedded(read(member)) for member in previews):  # The index may not list it.
            return "unreadable picture"
        return _together(kind(member) for member in archive.infolist() if member not in previews)

    def _expanded(self, file: IO[bytes] | gzip.GzipFile) -> bytes:
        with file:
            content = file.read(max(self._room, 0) + 1)
        self._room -= len(content)
        if self._room < 0:
            raise OverflowError
        return content


def _binary(data: bytes, mime_type: str) -> FileKind:
    is_sound, is_video = _AUDIO.match(data), _VIDEO.match(data)
    if mime_type.startswith("audio/") and (is_sound or is_video):
        return "no picture"  # It goes to a decoder of sound, which skips any cover art.
    if is_video and not is_sound:
        return "video"
    if _embedded(data):
        return "unreadable picture"
    if data.startswith(_OLD_OFFICE) and any(name in data for name in _OLD_OFFICE_STREAMS):
        return "unreadable picture" if _OLD_OFFICE_PICTURE.search(data) else "no picture"
    return "no picture" if is_sound or _RAW_AUDIO.match(mime_type) else "unknown"


def _embedded(data: bytes) -> int:
    return sum(map(data.count, _EMBEDDED))


def _together(parts: Iterable[FileKind]) -> FileKind:
    whole: FileKind = "no picture"
    for kind in parts:
        if kind == "unknown":
            whole = kind
        elif kind != "no picture":
            return "unreadable picture"
    return whole
