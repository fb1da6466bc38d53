"""Views: copies of an image that keep its content and disturb any noise in it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageFilter

from vald_guard.images.transforms import crop, jpeg, mask, scaled, warp

PAPER_VIEWS = 10
STRONG_VIEWS = 4


@dataclass(frozen=True)
class View:
    name: str
    pixels: Image.Image


def paper_views(image: Image.Image, rng: np.random.Generator) -> Iterator[View]:
    """VALD's four kinds in turn. The paper gives no strengths, so these are ours."""
    kinds = {
        "crop": lambda: crop(image, rng, rng.uniform(0.8, 0.95)),
        "mask": lambda: mask(image, rng, rng.uniform(0.02, 0.1)),
        "blur": lambda: image.filter(ImageFilter.GaussianBlur(rng.uniform(0.8, 1.6))),
        "jpeg": lambda: jpeg(image, int(rng.integers(30, 76))),
    }
    for index in range(PAPER_VIEWS):
        name, make = list(kinds.items())[index % len(kinds)]
        yield View(f"{name} {index // len(kinds) + 1}", make())


def strong_view(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """A copy of the same size and geometry with too little fine detail left to carry an attack."""
    factor = min(0.5, 288 / max(image.size)) * rng.uniform(0.85, 1.0)
    small = jpeg(scaled(warp(image, rng), factor), int(rng.integers(45, 60)))
    return small.resize(image.size, Image.Resampling.BICUBIC)


def strong_views(image: Image.Image, rng: np.random.Generator) -> Iterator[View]:
    for index in range(STRONG_VIEWS):
        yield View(f"cleaned {index + 1}", strong_view(image, rng))
