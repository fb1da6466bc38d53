"""How much noise an image has, whatever its cause.

This can't tell an attack from a night shot, so it flags nothing. But it isn't fitted, so no pattern can mislead it.
"""

import cv2
import numpy as np
from PIL import Image

HEAVY_NOISE = 3.5
"""Nine clean photos in ten have under 2.6, and attacks of L∞ 16 make about 6."""
QUIETEST = 0.25
BLOCK = 16
BLUR = 5
GREEN_MAGENTA = np.array([[-0.5, 1, -0.5]], dtype=np.float32)


def reduction(size: tuple[int, int]) -> int:
    """What to divide the sides by, to see the image at about the size that a model does."""
    return max(1, round((size[0] * size[1]) ** 0.5 / 600))


def has_heavy_noise(image: Image.Image) -> bool:
    """Whether even the quietest blocks are full of fine detail in colour, which photos seldom are."""
    small = image.reduce(reduction(image.size))
    plane = cv2.transform(np.asarray(small, dtype=np.float32), GREEN_MAGENTA)
    detail = np.abs(plane - cv2.blur(plane, (BLUR, BLUR)))
    blocks = cv2.resize(detail, [max(1, side // BLOCK) for side in small.size], interpolation=cv2.INTER_AREA)
    return bool(np.quantile(blocks, QUIETEST) >= HEAVY_NOISE)
