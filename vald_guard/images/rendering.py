"""The copies that go on to the app's model. Each keeps the image's size and geometry."""

import cv2
import numpy as np
from PIL import Image

from vald_guard.images.noise_level import has_heavy_noise
from vald_guard.images.picture import Encoded
from vald_guard.images.transforms import warp
from vald_guard.images.views import strong_view

HALF = 0.5


def rerender(image: Image.Image, rng: np.random.Generator) -> Encoded:
    """A change too slight to notice, which an attack too faint to detect can't survive."""
    return Encoded.jpeg(warp(image, rng), 85, full_colour=True)


def render_passed(image: Image.Image, rng: np.random.Generator) -> Encoded:
    """Loud noise is removed even if the detector took it for harmless."""
    return _halved(image, rng) if has_heavy_noise(image) else rerender(image, rng)


def denoise(image: Image.Image, rng: np.random.Generator) -> Encoded:
    """As smooth as the image can be with its print still legible."""
    if has_heavy_noise(image):
        return _halved(image, rng)
    smooth = cv2.bilateralFilter(np.asarray(image), 7, 60, 3)
    return Encoded.jpeg(warp(Image.fromarray(smooth), rng), 80, full_colour=True)


def _halved(image: Image.Image, rng: np.random.Generator) -> Encoded:
    """A strong view that keeps at least half of each side's detail, since the image may be harmless."""
    return Encoded.jpeg(strong_view(image, rng, least=HALF), 90, full_colour=True)
