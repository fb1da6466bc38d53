"""Views: copies of an image that keep its content and disturb any noise in it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageFilter

from vald_guard.images.transforms import crop, jpeg, mask, scaled, warp, with_print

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


def strong_view(image: Image.Image, rng: np.random.Generator, least: float = 0.0) -> Image.Image:
    """A copy of the same size and geometry, with too little fine detail left to carry an attack but with its print."""
    factor, quality = strong_settings(image.size, rng, least)
    moved = warp(image, rng)
    return with_print(jpeg(scaled(moved, factor), quality).resize(image.size, Image.Resampling.BICUBIC), moved)


def strong_settings(size: tuple[int, int], rng: np.random.Generator, least: float) -> tuple[float, int]:
    """How much to shrink, to about `least` at the smallest, and the JPEG quality. It is relative to the picture."""
    side = math.sqrt(size[0] * size[1])
    return max(least, min(1.0, min(max(side / 2, 112), 256) / side)) * rng.uniform(0.85, 1.0), int(rng.integers(45, 60))


def strong_views(image: Image.Image, rng: np.random.Generator) -> Iterator[View]:
    for index in range(STRONG_VIEWS):
        yield View(f"cleaned {index + 1}", strong_view(image, rng))
