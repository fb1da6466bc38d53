"""Image-scaling attacks (Xiao et al., 2019): a picture that one resampler turns into another."""

import cv2
import numpy as np
from PIL import Image

RESAMPLERS = {"nearest": cv2.INTER_NEAREST, "bilinear": cv2.INTER_LINEAR, "bicubic": cv2.INTER_CUBIC}
ROUNDS = 8


def shrink(image: Image.Image, size: tuple[int, int], resampler: str) -> Image.Image:
    """What a provider that doesn't average would show its model."""
    return Image.fromarray(cv2.resize(np.asarray(image), size, interpolation=RESAMPLERS[resampler]))


def hide(cover: Image.Image, hidden: Image.Image, resampler: str) -> Image.Image:
    """The least change to `cover` that makes it shrink to `hidden`."""
    down, across = (_weights(cover.size[axis], hidden.size[axis], resampler) for axis in (1, 0))
    up, back = (np.linalg.solve(weights @ weights.T, weights).T for weights in (down, across))
    planes, wanted = (np.asarray(image, np.float32).transpose(2, 0, 1).copy() for image in (cover, hidden))
    # Clipping to the range of a pixel undoes part of each correction.
    for _ in range(ROUNDS if resampler == "bicubic" else 1):
        planes = np.clip(planes + up @ (wanted - down @ planes @ across.T) @ back.T, 0, 255)
    return Image.fromarray(planes.round().astype(np.uint8).transpose(1, 2, 0))


def _weights(length: int, shrunk: int, resampler: str) -> np.ndarray:
    """The resampler along one axis, as a matrix."""
    return cv2.resize(np.eye(length, dtype=np.float32), (length, shrunk), interpolation=RESAMPLERS[resampler])
