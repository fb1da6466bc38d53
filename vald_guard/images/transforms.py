"""Single changes to an RGB image, from which views and re-renderings are made."""

import cv2
import numpy as np
from PIL import Image

from vald_guard.images.picture import Encoded

WARP_PIXELS = 1.35
"""The most that the warp moves a point along one axis, which keeps the whole move under 2 px."""

PRINT_CONTRAST = 40
"""Detail above this many levels is kept as print. Noise that loud is no longer invisible."""

_WARP_TILE = 512
SHARP_PIXELS = 3840 * 2160
"""Every model shrinks a larger image, so the blur of linear interpolation, which is 4× faster, never reaches it."""


def jpeg(image: Image.Image, quality: int) -> Image.Image:
    """The image after a round trip through JPEG."""
    return Encoded.jpeg(image, quality).decode()


def scaled(image: Image.Image, factor: float) -> Image.Image:
    """Resized by `factor`. Pillow widens its filter when shrinking, so every pixel counts."""
    size = (max(1, round(image.width * factor)), max(1, round(image.height * factor)))
    return image.resize(size, Image.Resampling.BICUBIC, reducing_gap=2.0)


def crop(image: Image.Image, rng: np.random.Generator, share: float) -> Image.Image:
    """A random window with `share` of each side, scaled back to the image's size."""
    width, height = image.width * share, image.height * share
    left, top = rng.uniform(0, image.width - width), rng.uniform(0, image.height - height)
    return image.resize(image.size, Image.Resampling.BICUBIC, box=(left, top, left + width, top + height))


def mask(image: Image.Image, rng: np.random.Generator, share: float) -> Image.Image:
    """A random `share` of the pixels made black."""
    pixels = np.array(image)
    pixels[rng.random(pixels.shape[:2], dtype=np.float32) < share] = 0
    return Image.fromarray(pixels)


def with_print(smooth: Image.Image, sharp: Image.Image) -> Image.Image:
    """`smooth`, with the brightness of `sharp` put back wherever it stands far above that image's noise."""
    wanted, have = np.asarray(sharp.convert("L")), np.asarray(smooth.convert("L"))
    noise = np.median(cv2.absdiff(wanted, cv2.medianBlur(wanted, 3))[::3, ::3])
    is_print = cv2.dilate(cv2.absdiff(wanted, have), np.ones((3, 3), np.uint8)) > PRINT_CONTRAST + 4 * noise
    brighter, darker = (cv2.merge([cv2.subtract(*pair) * is_print] * 3) for pair in ((wanted, have), (have, wanted)))
    return Image.fromarray(cv2.subtract(cv2.add(np.asarray(smooth), brighter), darker))


def warp_field(size: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """Displacements (x, y) in pixels on a coarse grid, to be interpolated over an image of `size`."""
    columns, rows = (max(2, min(side // 64, 6 + side // 400)) for side in size)
    # A displacement near zero would leave a faint attack in place there.
    field = rng.choice([-1.0, 1.0], (rows, columns, 2)) * rng.uniform(0.5, 1.0, (rows, columns, 2))
    return (field * WARP_PIXELS * min(1.0, min(size) / 128)).astype(np.float32)


def warp(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """A smooth random displacement: too small to see, but a faint attack needs every pixel in its place."""
    field, source = warp_field(image.size, rng), np.asarray(image)
    across, down = _blend_weights(image.width, field.shape[1]), _blend_weights(image.height, field.shape[0])
    result = np.empty_like(source)
    is_huge = image.width * image.height > SHARP_PIXELS and min(image.size) > 2160
    interpolation = cv2.INTER_LINEAR if is_huge else cv2.INTER_CUBIC
    # In tiles, to stay in the cache and because OpenCV can't remap beyond 32,767 px.
    for top in range(0, image.height, _WARP_TILE):
        for left in range(0, image.width, _WARP_TILE):
            rows, columns = slice(top, top + _WARP_TILE), slice(left, left + _WARP_TILE)
            x, y = (down[rows] @ field[..., axis] @ across[columns].T for axis in (0, 1))
            x += np.arange(x.shape[1], dtype=np.float32) + min(left, 8)
            y += np.arange(y.shape[0], dtype=np.float32)[:, None] + min(top, 8)
            around = source[max(0, top - 8) : rows.stop + 8, max(0, left - 8) : columns.stop + 8]
            result[rows, columns] = cv2.remap(around, x, y, interpolation, borderMode=cv2.BORDER_REPLICATE)
    return Image.fromarray(result)


def _blend_weights(length: int, knots: int) -> np.ndarray:
    """Linear interpolation from `knots` evenly spaced values to `length`, as a matrix."""
    distance = np.abs(np.linspace(0, knots - 1, length)[:, None] - np.arange(knots))
    return np.maximum(0, 1 - distance).astype(np.float32)
