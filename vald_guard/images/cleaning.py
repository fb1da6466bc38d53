"""The copies that go on to the app's model, at each level of cleaning. Each keeps the image's size and geometry."""

from collections.abc import Callable

import cv2
import numpy as np
from PIL import Image

from vald_guard.images.picture import Encoded
from vald_guard.images.pixel_art import pattern_mask
from vald_guard.images.transforms import SHARP_PIXELS, warp
from vald_guard.images.views import strong_view
from vald_guard.report import Cleaning

HALF = 0.5


def rerender(image: Image.Image, rng: np.random.Generator) -> Encoded:
    """A change too slight to notice, which an attack too faint to detect can't survive."""
    return Encoded.jpeg(_with_patterns(warp(image, rng), image), 85, full_colour=True)


def denoise(image: Image.Image, rng: np.random.Generator) -> Encoded:
    """As smooth as the image can be with its print still legible."""
    smooth = cv2.bilateralFilter(np.asarray(image), 7, 60, 3)
    return Encoded.jpeg(_with_patterns(warp(Image.fromarray(smooth), rng), image), 80, full_colour=True)


def halve(image: Image.Image, rng: np.random.Generator) -> Encoded:
    """A strong view that keeps about half of each side's detail, since the image may be harmless."""
    return Encoded.jpeg(strong_view(image, rng, least=HALF), 90, full_colour=True)


CLEANERS: dict[Cleaning, Callable[[Image.Image, np.random.Generator], Encoded]] = {
    "none": lambda image, rng: Encoded.faithful(image),
    "light": rerender,
    "denoised": denoise,
    "halved": halve,
    "strong": lambda image, rng: Encoded.faithful(strong_view(image, rng)),
}


def _with_patterns(warped: Image.Image, original: Image.Image) -> Image.Image:
    """Patterns of single pixels, such as a small QR code on a page, are put back where they were."""
    if original.width * original.height <= SHARP_PIXELS and (mask := pattern_mask(np.asarray(original))):
        warped.paste(original, mask=mask)
    return warped
