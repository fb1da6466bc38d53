"""A decoded image, and our own encoding of one."""

import base64
import hashlib
import io
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Self

from PIL import Image

from vald_guard.images.provider_limits import IMAGE_BYTES
from vald_guard.report import Box
from vald_guard.runtime.locks import lazy
from vald_guard.runtime.memory import Lease, MemoryBudget

CHECK_BYTES_PER_PIXEL = 16
"""What a picture and its working copies take while it is checked and cleaned."""


@dataclass(frozen=True, kw_only=True)
class Page:
    """What a PDF tells of a page. `lines` give the start, the end and the box of each line of its `text`."""

    number: int
    text: str
    lines: tuple[tuple[int, int, Box], ...]


@dataclass(frozen=True, eq=False)
class Picture:
    """RGB pixels as a person would see them. `notes` are sentences on what intake changed."""

    pixels: Image.Image
    notes: tuple[str, ...] = ()
    file_sha256: str | None = None
    page: Page | None = None

    @lazy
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
        self._lease: Lease | None = None

    @property
    def is_loaded(self) -> bool:
        return self._picture is not None

    def get(self) -> Picture:
        if (picture := self._picture) is None:
            with self._lease.in_use() if self._lease else nullcontext():
                picture = self._picture = self._load()
        return picture

    @contextmanager
    def within(self, memory: MemoryBudget) -> Iterator[None]:
        """Its pixels count against the budget, and are freed at the end: a long PDF's wouldn't all fit."""
        self._lease = Lease(memory)
        try:
            yield
        finally:
            self._picture = None
            self._lease.close()


@dataclass(frozen=True)
class Encoded:
    """An image file that we wrote: pixels and nothing else. `note` tells a person if it was made to fit a limit."""

    data: bytes
    mime_type: str
    note: str | None = None

    @classmethod
    def png(cls, image: Image.Image) -> Self:
        return cls._write(image, "PNG", compress_level=1)

    @classmethod
    def jpeg(cls, image: Image.Image, quality: int, *, full_colour: bool = False, is_optimised: bool = False) -> Self:
        """`full_colour` keeps colour at full resolution, which coloured print needs."""
        return cls._write(image, "JPEG", quality=quality, subsampling=0 if full_colour else 2, optimize=is_optimised)

    @classmethod
    def faithful(cls, image: Image.Image) -> Self:
        """Lossless, unless that would be more than some providers allow."""
        if image.width * image.height <= 1_200_000:
            return cls.png(image)
        if colours := image.getcolors(256):
            indexed = cls.png(image.quantize(len(colours), Image.Quantize.MAXCOVERAGE))
            if len(indexed.data) <= IMAGE_BYTES:
                return indexed
        for quality in (92, 75):
            if len((encoded := cls.jpeg(image, quality, full_colour=quality > 75)).data) <= IMAGE_BYTES:
                return encoded
        return cls.jpeg(image, 50)

    @classmethod
    def _write(cls, image: Image.Image, kind: str, **options: int) -> Self:
        buffer = io.BytesIO()
        # Pillow copies comments and profiles from `info` into the file unless told otherwise.
        image.save(buffer, kind, comment=b"", icc_profile=None, exif=b"", xmp=b"", **options)
        return cls(buffer.getvalue(), f"image/{kind.lower()}")

    @property
    def base64(self) -> str:
        return base64.b64encode(self.data).decode()

    @property
    def data_url(self) -> str:
        return f"data:{self.mime_type};base64,{self.base64}"

    def decode(self) -> Image.Image:
        return Image.open(io.BytesIO(self.data), formats=["JPEG", "PNG"]).convert("RGB")
