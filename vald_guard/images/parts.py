"""A limit on the small parts of a file. Pillow reads those one at a time in Python, at up to seconds a megabyte."""

import io
import re
import struct

from PIL import ExifTags, JpegImagePlugin, TiffImagePlugin, TiffTags

from vald_guard.errors import ImageError

MAX_PARTS = 200_000
"""A TIFF of the greatest height that we read, with a strip for each row, has 131,000."""
SMALL_BYTES = 128
PARTS_PER_TAG = 10
NUMBERS_PER_PART = 16

_START_OF_SCAN = 0xFFDA
_FRACTIONS = {TiffTags.RATIONAL, TiffTags.SIGNED_RATIONAL}
_BLOBS = {TiffTags.BYTE, TiffTags.ASCII, TiffTags.UNDEFINED}
# Pillow goes through these value by value, even when they are stored as bytes.
_LISTS = {TiffImagePlugin.STRIPOFFSETS, TiffImagePlugin.TILEOFFSETS, TiffImagePlugin.COLORMAP}
_DIRECTORIES = {ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo, ExifTags.IFD.Interop}


class CountedFile(io.BytesIO):
    """Each short read is a part. A long one takes a part off, since a GIF's or PNG's pixels come as both in turn."""

    _parts = 0

    def read(self, size: int | None = -1, /) -> bytes:
        data = super().read(size)
        self.count(1 if len(data) < SMALL_BYTES else -1)
        return data

    def count(self, parts: int) -> None:
        self._parts += parts
        if self._parts > MAX_PARTS:
            raise ImageError(
                f"The file is over the limit of {MAX_PARTS:,} small parts, such as padding or tags. Save it again."
            )

    def count_jpeg_header(self) -> None:
        """Walk it as Pillow does, and count what is inside the segments that it reads whole and then takes apart."""
        marker, exif = 0, []
        while marker != _START_OF_SCAN and (byte := self.read(1)):
            marker = (marker & 0xFF) << 8 | byte[0]
            if handler := JpegImagePlugin.MARKER.get(marker, (None,))[-1]:
                body = self.read(max(0, int.from_bytes(self.read(2)) - 2))
                is_table = handler in (JpegImagePlugin.SOF, JpegImagePlugin.DQT)
                self.count(len(body) if is_table else body.count(b"8BIM"))  # The mark of each Photoshop resource.
                if body.startswith(b"Exif\0\0") and marker == 0xFFE1:
                    exif.append(body[6:])
                if marker == 0xFFE2 and body.startswith(b"MPF\0"):  # The list of an MPO's pictures.
                    self.count_tags(body[4:])
        self.count_tags(b"".join(exif))

    def count_tags(self, data: bytes) -> None:
        """The tags of a TIFF's first page, or of EXIF, and their numbers. Damage is left for Pillow to judge."""
        if not (header := re.match(rb"(?:Exif\0\0){0,3}(II|MM)(..)", data, re.DOTALL)):
            return
        tiff, order = memoryview(data)[header.start(1) :], "<" if header[1] == b"II" else ">"
        is_big = b"+" in header[2]
        first, length, entry = (
            struct.Struct(order + layout) for layout in (("8xQ", "Q", "HHQQ") if is_big else ("4xL", "H", "HHLL"))
        )
        directories = list(first.unpack_from(tiff)) if len(tiff) >= first.size else []
        for start in directories:
            if start + length.size > len(tiff):
                continue
            entries = tiff[start + length.size :]
            tags = min(length.unpack_from(tiff, start)[0], len(entries) // entry.size)
            self.count(PARTS_PER_TAG * tags)
            for tag, kind, values, offset in entry.iter_unpack(entries[: tags * entry.size]):
                if tag in _DIRECTORIES and offset not in directories and len(directories) <= len(_DIRECTORIES):
                    directories.append(offset)
                if kind not in TiffTags.TYPES or offset + values > len(tiff):
                    continue
                if kind in _FRACTIONS or tag in _LISTS:
                    self.count(values)
                elif kind not in _BLOBS:
                    self.count(values // NUMBERS_PER_PART)
