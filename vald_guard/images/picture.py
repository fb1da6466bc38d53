"""A decoded image, and our own encoding of one."""

import base64
import hashlib
import io
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from PIL import Image


@dataclass(frozen=True, eq=False)
class Picture:
    """RGB pixels as a person would see them. `notes` are sentences on what intake changed."""

    pixels: Image.Image
    notes: tuple[str, ...] = ()

    @cached_property
    def digest(self) -> str:
        digest = hashlib.sha256(repr(self.pixels.size).encode())
        width, height = self.pixels.size
        for top in range(0, height, 64):  # Strips stay in the processor's cache, and the image is never copied whole.
            digest.update(self.pixels.crop((0, top, width, min(top + 64, height))).tobytes())
        return digest.hexdigest()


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
        return cls.png(image) if image.width * image.height <= 1_200_000 else cls.jpeg(image, 92, full_colour=True)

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
