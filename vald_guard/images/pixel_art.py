"""Recognising pictures in which single pixels matter: sprites, dithered pictures, and codes with 1 px modules.

Moving one by a fraction of a pixel smears it. It also has little room for noise that is too faint to see.
"""

import cv2
import numpy as np
from PIL import Image

ICON_SIDE = 32
SPRITE_SIDE, SPRITE_COLOURS = 128, 64
PALETTE_COLOURS = 256
PLAIN_STEP = 48
"""Neighbours that differ by this much are plain to see. L∞ 16 makes steps of 32, and the web palette's are 51."""
BLOCK = 8
STRIP = 16 * BLOCK
DENSE = 0.2
"""The share of a block's pixels that are dots one pixel across. Large print and outlines have fewer."""


def is_sprite(image: Image.Image) -> bool:
    side = max(image.size)
    return side <= ICON_SIDE or (side <= SPRITE_SIDE and image.getcolors(SPRITE_COLOURS) is not None)


def has_palette(image: Image.Image) -> bool:
    return image.getcolors(PALETTE_COLOURS) is not None


def is_pixel_art(image: Image.Image) -> bool:
    """Whether it is a sprite, or has patterns of single pixels and no faint step between any two neighbours."""
    if is_sprite(image):
        return True
    if not has_palette(image):
        return False
    has_dots = False
    for top in range(0, image.height, STRIP):
        strip = np.asarray(image.crop((0, top, image.width, min(top + STRIP + 1, image.height))))
        if _has_faint_steps(strip):
            return False
        has_dots = has_dots or bool(_dotted_blocks(strip).any())
    return has_dots


def pattern_mask(pixels: np.ndarray) -> Image.Image | None:
    """Where RGB `pixels` have a pattern of single pixels, with as much around it as has no faint step."""
    # Two by two blocks at least: a letter of a bitmap font can fill one.
    patterns = cv2.morphologyEx(_dotted_blocks(pixels).astype(np.uint8), cv2.MORPH_OPEN, np.ones((2, 2)))
    if not patterns.any():
        return None
    blocks = _without_faint_steps(cv2.dilate(patterns, np.ones((5, 5))) > 0, pixels)
    missing = [(0, side % BLOCK) for side in pixels.shape[:2]]
    return Image.fromarray(np.pad(blocks.repeat(BLOCK, 0).repeat(BLOCK, 1), missing))


def _dotted_blocks(pixels: np.ndarray) -> np.ndarray:
    """For each whole block: whether it is full of single pixels, and has no faint step."""
    rows, columns = (side // BLOCK for side in pixels.shape[:2])
    if not rows or not columns:
        return np.zeros((1, 1), bool)
    green = cv2.extractChannel(pixels[: rows * BLOCK, : columns * BLOCK], 1)
    # A pixel that stands out both in its row and in its column, as none on a line or an edge does.
    across, down = (cv2.absdiff(green, cv2.blur(green, shape)) for shape in ((3, 1), (1, 3)))
    dots = cv2.threshold(cv2.min(across, down), PLAIN_STEP // 4, 255, cv2.THRESH_BINARY)[1]
    return _without_faint_steps(cv2.resize(dots, (columns, rows), interpolation=cv2.INTER_AREA) >= 255 * DENSE, pixels)


def _without_faint_steps(chosen: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    (rows, columns), at = chosen.shape, np.nonzero(chosen)
    blocks = pixels[: rows * BLOCK, : columns * BLOCK].reshape(rows, BLOCK, columns, BLOCK, 3)
    chosen[at] = ~_has_faint_steps(blocks[at[0], :, at[1]])
    return chosen


def _has_faint_steps(pixels: np.ndarray) -> np.ndarray:
    """For one picture, or for each of several."""

    def along_rows(values: np.ndarray) -> np.ndarray:
        before, after = values[..., :-1, :], values[..., 1:, :]
        change = np.maximum(before, after) - np.minimum(before, after)
        steps = np.maximum(np.maximum(change[..., 0], change[..., 1]), change[..., 2])
        return np.asarray(((steps > 0) & (steps < PLAIN_STEP)).any(axis=(-2, -1)))

    return np.asarray(along_rows(pixels) | along_rows(pixels.swapaxes(-3, -2)))
