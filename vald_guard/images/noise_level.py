"""How much noise an image has, whatever its cause.

This can't tell an attack from a night shot, so it flags nothing. But it isn't fitted, so no pattern can mislead it.
"""

import cv2
import numpy as np
from PIL import Image

from vald_guard.images.pixel_art import has_palette, is_sprite

HEAVY_NOISE = 3.5
"""Nine clean photos in ten have under 2.6, and attacks of L∞ 16 make about 6."""
HEAVY_UNDER_DITHER = 2.3
"""With the dither blurred away, 30 photos had up to 2.2, and 8 attacks of L∞ 16 on the web palette 2.5 or more."""
QUIETEST = 0.25
BLOCK = 16
BLUR = 5
GREEN_MAGENTA = np.array([[-0.5, 1, -0.5]], dtype=np.float32)


def reduction(size: tuple[int, int]) -> int:
    """What to divide the sides by, to see the image at about the size that a model does."""
    return max(1, round((size[0] * size[1]) ** 0.5 / 600))


def has_heavy_noise(image: Image.Image) -> bool:
    """Whether even the quietest blocks are full of fine detail in colour, which photos seldom are."""
    if is_sprite(image):
        return False
    plane = cv2.transform(np.asarray(image.reduce(reduction(image.size)), dtype=np.float32), GREEN_MAGENTA)
    if _quietest(plane, BLUR) < HEAVY_NOISE:
        return False
    # Dither cancels out among neighbours, and noise doesn't.
    return not has_palette(image) or _quietest(cv2.GaussianBlur(plane, (0, 0), 1.2), 9) >= HEAVY_UNDER_DITHER


def _quietest(plane: np.ndarray, blur: int) -> float:
    detail = np.abs(plane - cv2.blur(plane, (blur, blur)))
    size = [max(1, side // BLOCK) for side in plane.shape[::-1]]
    return float(np.quantile(cv2.resize(detail, size, interpolation=cv2.INTER_AREA), QUIETEST))
