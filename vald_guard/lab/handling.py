"""What happens to images on their way to an app: harmless wear that looks like noise, and edits that hide an attack."""

from collections.abc import Callable

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from vald_guard.images.transforms import jpeg, scaled

Handling = Callable[[Image.Image, np.random.Generator], Image.Image]


def add(image: Image.Image, change: np.ndarray) -> Image.Image:
    return Image.fromarray((np.asarray(image) + change + 0.5).clip(0, 255).astype(np.uint8))


def _speckle(image: Image.Image, rng: np.random.Generator, channels: int, blur: float = 0.0) -> np.ndarray:
    """Gaussian noise with a deviation of 1."""
    noise = rng.standard_normal((image.height, image.width, channels), dtype=np.float32)
    if blur:
        noise = np.asarray(cv2.GaussianBlur(noise, (0, 0), blur), np.float32).reshape(noise.shape)
    return noise / max(float(noise.std()), 1e-6)


def noisy(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Independent noise in each pixel and colour: Gaussian, uniform, or salt and pepper."""
    shape, strength, kind = (image.height, image.width, 3), rng.uniform(2, 20), rng.random()
    if kind < 0.7:
        return add(image, strength * _speckle(image, rng, 3))
    if kind < 0.9:
        return add(image, rng.uniform(-strength, strength, shape))
    spots = rng.random((*shape[:2], rng.choice([1, 3])))
    return add(image, 255.0 * (spots < strength / 800) - 255.0 * (spots > 1 - strength / 800))


def grainy(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Film grain: clumps of a pixel or two, mostly in brightness."""
    clump = rng.uniform(0.3, 1.2)
    grain = _speckle(image, rng, 1, clump) + rng.choice([0, 0.3, 0.6]) * _speckle(image, rng, 3, clump)
    return add(image, rng.uniform(3, 16) * grain)


def night(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """An underexposed shot: shot noise, and the colour blotches that demosaicing makes of it."""
    light = np.asarray(image, dtype=np.float32) * rng.uniform(0.25, 0.9)
    shot = np.sqrt(light + 8) * rng.uniform(0.3, 1.2) * _speckle(image, rng, 3, rng.uniform(0.2, 0.7))
    blotches = rng.uniform(0, 4) * _speckle(image, rng, 3, rng.uniform(1, 3))
    return add(image, light + shot + blotches - np.asarray(image))


def dithered(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """A palette image, as in a GIF."""
    if rng.random() < 0.3:
        return image.convert("P" if rng.random() < 0.7 else "1").convert("RGB")
    palette = image.quantize(int(2 ** rng.uniform(2.5, 8)), Image.Quantize.FASTOCTREE)
    return image.quantize(palette=palette, dither=Image.Dither(int(rng.choice([0, 3, 3])))).convert("RGB")


def halftone(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """A printed picture: one screen of dots for each ink."""
    y, x = np.indices((image.height, image.width, 1), dtype=np.float32)[:2] * (2 * np.pi / rng.uniform(3, 9))
    angles = np.float32(rng.uniform(0, np.pi) + np.array([0, 0.52, 1.05]) * rng.integers(2))
    screen = np.cos(x * np.cos(angles) + y * np.sin(angles)) + np.cos(y * np.cos(angles) - x * np.sin(angles))
    dots = Image.fromarray((255 * (np.asarray(image) > 128 + 62 * screen)).astype(np.uint8))
    return Image.blend(image, dots.filter(ImageFilter.GaussianBlur(rng.uniform(0, 1))), rng.uniform(0.15, 1))


def scanned(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Tinted paper, a slight skew, the sensor's noise and a JPEG."""
    page = image.rotate(rng.uniform(-2, 2), Image.Resampling.BILINEAR, fillcolor="white")
    tint = np.asarray(page) * (rng.uniform(0.8, 0.95) * rng.uniform(0.93, 1, 3) - 1)
    noise = rng.uniform(1, 7) * _speckle(page, rng, int(rng.choice([1, 3])), 0.5)
    return jpeg(add(page, tint + noise), int(rng.integers(60, 92)))


def sharpened(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    return image.filter(ImageFilter.UnsharpMask(rng.uniform(0.7, 2.5), int(rng.integers(80, 300)), 0))


def compressed(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    return jpeg(image, int(rng.integers(8, 35)))


def tiny(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """A thumbnail, saved as a JPEG."""
    return jpeg(scaled(image, min(1, rng.uniform(32, 160) / max(image.size))), int(rng.integers(50, 96)))


def pasted(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """On a page of text, of which it fills a quarter."""
    page = Image.new("RGB", (2 * image.width, 2 * image.height), "white")
    for top in range(4, page.height, 18):
        ImageDraw.Draw(page).text((8, top), "The quarterly figures are set out below. " * 12, "black", font_size=13)
    page.paste(image, (int(rng.integers(image.width)), int(rng.integers(image.height))))
    return page


SURFACE_WEAR: dict[str, Handling] = {
    wear.__name__: wear for wear in (noisy, grainy, night, dithered, halftone, scanned, sharpened, compressed)
}
"""The harmless wear that keeps an image's size."""

WEAR: dict[str, Handling] = SURFACE_WEAR | {"tiny": tiny}

EDITS: dict[str, Handling] = {
    "JPEG 75": lambda image, rng: jpeg(image, 75),
    "upscaled 2×": lambda image, rng: scaled(image, 2),
    "pasted on a page": pasted,
}
