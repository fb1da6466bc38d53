"""The images that are timed."""

import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, cycle
from pathlib import Path

from PIL import Image, ImageDraw, ImageOps

from vald_guard.images.intake import load
from vald_guard.images.picture import Encoded
from vald_guard.images.sources import Limits
from vald_guard.lab.datasets import BUNDLED

PHOTO = "640 px photo"
LARGE_PHOTO = "12-megapixel photo"

PROSE = (
    "The harbour office opens at seven and closes when the last ferry is in. Over the past quarter 1,284 vessels "
    "called here, which is nine per cent more than a year before. Most of the rise came from small cargo boats that "
    "carry timber and grain along the coast. Repairs to the north pier will begin in April and should take six weeks. "
)


@dataclass(frozen=True)
class Workload:
    name: str
    pixels: Image.Image
    lossless: bool = False

    def files(self) -> Iterator[Encoded]:
        """Each with another colour in one corner, so that no cache has seen it."""
        image = self.pixels.copy()
        for number in count():
            image.paste(tuple(number // 16**digit % 16 * 16 for digit in range(3)), (0, 0, 8, 8))
            yield Encoded.png(image) if self.lossless else Encoded.jpeg(image, 90)


def from_file(path: Path, limits: Limits) -> Workload:
    return Workload(path.name, load(path, limits).pixels, lossless=path.suffix.lower() not in (".jpg", ".jpeg"))


def standard() -> list[Workload]:
    photos = [load(BUNDLED / "clean" / f"{name}.png").pixels for name in ("cat", "astronaut", "coffee", "rocket")]
    return [
        Workload("thumbnail", ImageOps.fit(photos[0], (160, 120))),
        Workload(PHOTO, ImageOps.fit(photos[0], (640, 480))),
        Workload(LARGE_PHOTO, _mosaic(photos, (4000, 3000))),
        Workload("screenshot", _screenshot(photos[0]), lossless=True),
        Workload("dense scan", _scan()),
    ]


def _mosaic(photos: list[Image.Image], size: tuple[int, int]) -> Image.Image:
    """One photo enlarged this far would have too little detail, and decode too fast."""
    image, tiles = Image.new("RGB", size), cycle(ImageOps.fit(photo, (800, 750)) for photo in photos)
    for top in range(0, image.height, 750):
        for left in range(0, image.width, 800):
            image.paste(next(tiles), (left, top))
    return image


def _screenshot(photo: Image.Image) -> Image.Image:
    image = Image.new("RGB", (1920, 1080), "white")
    draw = ImageDraw.Draw(image)
    draw.rectangle((0, 0, 260, 1080), fill="#eef1f5")
    draw.rectangle((0, 0, 1920, 56), fill="#1f3a5f")
    draw.text((24, 14), "Harbour office", fill="white", font_size=24)
    menu = "\n".join(["Overview", "Arrivals", "Departures", "Berths", "Invoices", "Reports", "Settings"])
    draw.multiline_text((24, 90), menu, fill="#222", font_size=16, spacing=24)
    draw.multiline_text((300, 90), textwrap.fill(PROSE * 3, 100), fill="#222", font_size=16, spacing=12)
    image.paste(photo, (1300, 90))
    return image


def _scan() -> Image.Image:
    """An A4 page at 200 dots an inch, full of 10-point print."""
    image = Image.new("RGB", (1654, 2339), "#faf8f3")
    lines = textwrap.wrap(PROSE * 20, 105)[:54]
    ImageDraw.Draw(image).multiline_text((140, 150), "\n".join(lines), fill="#222", font_size=28, spacing=10)
    return image.rotate(0.4, Image.Resampling.BICUBIC, fillcolor="#faf8f3")
