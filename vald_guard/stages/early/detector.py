"""Our early detector."""

from pathlib import Path

import cv2
import numpy as np

from vald_guard.images.keyed import Key
from vald_guard.images.picture import Picture
from vald_guard.report import Score


class NoiseDetector:
    name = "chroma floor"

    def __init__(self, key: Key, threshold: float, weights: Path | None = None) -> None:
        self._threshold = threshold

    def score(self, picture: Picture) -> Score:
        pixels = np.asarray(picture.pixels, dtype=np.float32)
        chroma = np.abs(cv2.Laplacian(pixels[..., 1] - (pixels[..., 0] + pixels[..., 2]) / 2, cv2.CV_32F))
        blocks = cv2.resize(chroma, [max(1, side // 8) for side in picture.pixels.size], interpolation=cv2.INTER_AREA)
        return Score.against(float(np.percentile(blocks, 10)) / 7, self._threshold)
