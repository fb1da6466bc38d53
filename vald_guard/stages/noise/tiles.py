"""Where the early detector looks: a secret grid of small tiles at every scale of the image."""

import math
from dataclasses import dataclass

import numpy as np
from PIL import Image

TILE = 64
GLIMPSE = 112
TILES_PER_LEVEL = 64
SMALLEST_LEVEL = 160
"""No level has a side shorter than this, unless the image does."""
NEIGHBOURHOOD = 3
"""Tiles are averaged in squares of this side: an attack that fills a quarter of the image still covers one."""


@dataclass(frozen=True)
class Level:
    """The image at one scale, and the corners of its tiles as (row, column, [top, left])."""

    image: Image.Image
    corners: np.ndarray

    def cut(self, corners: np.ndarray, side: int) -> np.ndarray:
        """Squares as (square, row, column, colour)."""
        boxes = [(left, top, left + side, top + side) for top, left in corners.reshape(-1, 2).tolist()]
        return np.stack([np.asarray(self.image.crop(box)) for box in boxes])

    def glimpse_corners(self, row: int, column: int) -> np.ndarray:
        """Four glimpses that cover the neighbourhood which starts at this tile."""
        tiles = self.corners[row : row + NEIGHBOURHOOD, column : column + NEIGHBOURHOOD].reshape(-1, 2)
        ends = np.stack([tiles.min(axis=0), tiles.max(axis=0) + TILE - GLIMPSE])
        tops, lefts = ends.clip(0, [self.image.height - GLIMPSE, self.image.width - GLIMPSE]).T
        return np.array([(top, left) for top in tops for left in lefts])


def levels_of(image: Image.Image, rng: np.random.Generator) -> list[Level]:
    """The image, halved again and again. Noise that was enlarged shows at the level that undoes that."""
    if min(image.size) < GLIMPSE:
        missing = [(0, max(0, GLIMPSE - side)) for side in (image.height, image.width, GLIMPSE)]
        image = Image.fromarray(np.pad(np.asarray(image), missing, mode="symmetric"))
    images = [image]
    while min(images[-1].size) >= 2 * SMALLEST_LEVEL:
        images.append(images[-1].reduce(2))
    return [Level(image, _corners(*image.size, rng)) for image in images]


def _corners(width: int, height: int, rng: np.random.Generator) -> np.ndarray:
    """One tile somewhere in each cell of a grid. A long image gets more, since a model reads it in parts."""
    allowed = TILES_PER_LEVEL * min(8, max(1, max(width, height) / min(width, height) / 2))
    cell = max(TILE, math.sqrt(width * height / allowed))
    rows, columns = (max(1, round(side / cell)) for side in (height, width))
    places = (np.indices((rows, columns)).transpose(1, 2, 0) + rng.random((rows, columns, 2))) / (rows, columns)
    return (places * [height - TILE, width - TILE]).round().astype(int)
