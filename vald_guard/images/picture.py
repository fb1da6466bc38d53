"""A decoded image, and our own encoding of one."""

import base64
import hashlib
import io
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from PIL import Image

from vald_guard.report import Box


@dataclass(frozen=True, kw_only=True)
class Page:
    """What a PDF tells of a page. `lines` give the start, the end and the box of each line of its `text`.

    `drawn` holds the boxes of what the page shows besides that text, such as photos.
    """

    number: int
    text: str
    lines: tuple[tuple[int, int, Box], ...]
    drawn: tuple[Box, ...]


@dataclass(frozen=True, eq=False)
class Picture:
    """RGB pixels as a person would see them. `notes` are sentences on what intake changed."""

    pixels: Image.Image
    notes: tuple[str, ...] = ()
    file_sha256: str | None = None
    page: Page | None = None

    @cached_property
    def digest(self) -> str:
        digest = hashlib.sha256(repr(self.pixels.size).encode())
        width, height = self.pixels.size
        for top in range(0, height, 64):  # Strips stay in the processor's cache, and the image is never copied whole.
            digest.update(self.pixels.crop((0, top, width, min(top + 64, height))).tobytes())
        return digest.hexdigest()


class LazyPicture:
    """Decoded when its pixels are first needed. `key` stands for its file, so that a known one may never be."""

    def __init__(self, load: Callable[[], Picture], key: Hashable | None = None) -> None:
        self._load, self.key = load, key
        self._picture: Picture | None = None

    @property
    def is_loaded(self) -> bool:
        return self._picture is not None

    def get(self) -> Picture:
        self._picture = picture = self._picture or self._load()
        return picture

    def release(self) -> None:
        """Free the pixels, which a long PDF or conversation couldn't hold all at once."""
        self._picture = None


@dataclass(frozen=True)
class Encoded:
    """An image file that we wrote: pixels and nothing else."""

    data: bytes
    mime_type: str

    @classmethod
    def png(cls, image: Image.Image) -> Self:
        return cls._write(image, "PNG", compress_level=1)

    @classmethod
    def jpeg(cls, image: Image.Image, quality: int, *, full_colour: bool = False) -> Self:
        """`full_colour` keeps colour at full resolution, which coloured print needs."""
        return cls._write(image, "JPEG", quality=quality, subsampling=0 if full_colour else 2)

    @classmethod
    def faithful(cls, image: Image.Image) -> Self:
        """Lossless, unless that would be more than the 5 MB that some providers allow."""
        if image.width * image.height <= 1_200_000:
            return cls.png(image)
        if colours := image.getcolors(256):
            indexed = cls.png(image.quantize(len(colours), Image.Quantize.MAXCOVERAGE))
            if len(indexed.data) <= 3_600_000:
                return indexed
        return cls.jpeg(image, 92, full_colour=True)

    @classmethod
    def _write(cls, image: Image.Image, kind: str, **options: int) -> Self:
        buffer = io.BytesIO()
        # Pillow copies comments and profiles from `info` into the file unless told otherwise.
        image.save(buffer, kind, comment=b"", icc_profile=None, exif=b"", xmp=b"", **options)
        return cls(buffer.getvalue(), f"image/{kind.lower()}")

    @cached_property
    def base64(self) -> str:
        return base64.b64encode(self.data).decode()

    @property
    def data_url(self) -> str:
        return f"data:{self.mime_type};base64,{self.base64}"

    def decode(self) -> Image.Image:
        return Image.open(io.BytesIO(self.data), formats=["JPEG", "PNG"]).convert("RGB")
