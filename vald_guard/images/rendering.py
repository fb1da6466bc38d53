"""The copies that go on to the app's model. Each keeps the image's size and geometry."""

import cv2
import numpy as np
from PIL import Image

from vald_guard.images.picture import Encoded
from vald_guard.images.transforms import warp


def rerender(image: Image.Image, rng: np.random.Generator) -> Encoded:
    """For an image that passed: a change too slight to notice, which an attack too faint to detect can't survive."""
    return Encoded.jpeg(warp(image, rng), 85, full_colour=True)


def denoise(image: Image.Image, rng: np.random.Generator) -> Encoded:
    """For an image that was nearly flagged, or flagged and cleared: as smooth as its print allows."""
    smooth = cv2.bilateralFilter(np.asarray(image), 7, 60, 3)
    return Encoded.jpeg(warp(Image.fromarray(smooth), rng), 80, full_colour=True)
