"""Endless training tiles from a few hundred images.

An attack's noise is moved onto other pictures, and both classes get the same wear, resizing and compression, so the
network can't learn a picture, a size or a file format in the attack's place.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import cv2
import numpy as np
from PIL import Image

from vald_guard.errors import UsageError
from vald_guard.images.transforms import jpeg
from vald_guard.lab.datasets import Sample, load_picture
from vald_guard.lab.handling import SURFACE_WEAR, add, noisy

T = TypeVar("T")

SMALLEST = 166
"""The shortest side from which the largest window can be cut."""

_FILTERS = [Image.Resampling.BILINEAR, Image.Resampling.BICUBIC, Image.Resampling.LANCZOS, Image.Resampling.NEAREST]
_WEAR = [*SURFACE_WEAR.values(), noisy, noisy]


@dataclass(frozen=True)
class Pair:
    clean: np.ndarray
    noise: np.ndarray


class Examples:
    def __init__(self, samples: Sequence[Sample], rng: np.random.Generator) -> None:
        self._rng = rng
        families: dict[str, list[Pair]] = defaultdict(list)
        kinds: dict[str, list[list[np.ndarray]]] = defaultdict(list)
        for sample in samples:
            image = load_picture(sample.clean or sample.file).pixels
            if min(image.size) < SMALLEST or (sample.attack and not sample.clean):
                continue
            if sample.attack:
                attacked = load_picture(sample.file).pixels
                if attacked.size != image.size:
                    raise UsageError(f"{sample.file} and its clean twin differ in size. Give twins of the same size.")
                noise = np.asarray(attacked, dtype=np.int16) - np.asarray(image)
                families[sample.attack].append(Pair(np.asarray(image), noise))
            kinds["twins" if sample.attack else sample.group].append(_pyramid(image))
        if not families:
            raise UsageError("The folder has no attacked images with clean twins. Make some with `vald-guard attack`.")
        self._families, self._kinds = list(families.values()), list(kinds.values())
        # A large set counts for more, but not in proportion: variety between sets is what generalises.
        self._family_odds = _shares([sum(pair.noise.size for pair in pairs) ** 0.5 for pairs in self._families])
        self._kind_odds = _shares([len(images) ** 0.75 for images in self._kinds])

    def batch(self, size: int, tile: int) -> tuple[np.ndarray, np.ndarray]:
        """Squares of side `tile`, and whether each is attacked."""
        attacked = np.arange(size) % 5 < 2
        return np.stack([self._example(bool(label), tile) for label in attacked]), attacked

    def _example(self, attacked: bool, tile: int) -> np.ndarray:
        rng = self._rng
        cut = tile + 8  # A JPEG block larger, so that the block grid falls anywhere in the tile.
        side = cut if rng.random() < 0.7 else min(SMALLEST, round(cut * 2 ** rng.uniform(-0.55, 0.55)))
        image = self._attacked(side) if attacked else self._clean(side)
        if side != cut:
            image = image.resize((cut, cut), self._pick(_FILTERS))
        elif rng.random() < 0.15:
            image = image.resize((2 * cut, 2 * cut), self._pick(_FILTERS)).reduce(2)
        if rng.random() < 0.62:
            image = jpeg(image, int(rng.integers(65 if attacked else 55, 96)))
        return self._turned(self._window(tile, np.asarray(image))[0])

    def _clean(self, side: int, wear: float = 0.5) -> Image.Image:
        rng = self._rng
        pyramid = self._pick(self._kinds[rng.choice(len(self._kinds), p=self._kind_odds)])
        # The busier of two windows, since blank paper and sky teach little.
        windows = [self._window(side, self._pick(pyramid))[0] for _ in range(2)]
        pixels = max(windows, key=lambda window: np.abs(np.diff(window[::8, :, 1].astype(np.int16))).sum())
        if rng.random() < 0.4:
            colours = np.eye(3)[rng.permutation(3)] * rng.uniform(0.7, 1.3)
            pixels = cv2.transform(pixels, colours + rng.uniform(-0.4, 1.2) * (colours - colours.mean(axis=0)))
        image = Image.fromarray(pixels)
        return self._pick(_WEAR)(image, rng) if rng.random() < wear else image

    def _attacked(self, side: int) -> Image.Image:
        rng = self._rng
        pair = self._pick(self._families[rng.choice(len(self._families), p=self._family_odds)])
        clean, noise = self._window(side, pair.clean, pair.noise)
        if rng.random() < 0.3:
            return add(Image.fromarray(clean), noise)
        noise = noise.astype(np.float32)
        if rng.random() < 0.2:  # Other optimisers smooth their gradient, or end with every pixel at the limit.
            noise = cv2.GaussianBlur(noise, (0, 0), rng.uniform(0.3, 1.3))
            noise = np.tanh(noise * rng.uniform(0.5, 4) / (noise.std() + 1e-3))
        if rng.random() < 0.3:
            noise = noise[..., rng.permutation(3)] * rng.choice([-1, 1])
        deviation = 2 ** rng.uniform(2, 3.7) if rng.random() < 0.9 else rng.uniform(13, 32)
        return add(self._clean(side, wear=0.05), noise * (deviation / (noise.std() + 1e-3)))

    def _window(self, side: int, *arrays: np.ndarray) -> list[np.ndarray]:
        top, left = (self._rng.integers(length - side + 1) for length in arrays[0].shape[:2])
        return [array[top : top + side, left : left + side] for array in arrays]

    def _turned(self, tile: np.ndarray) -> np.ndarray:
        return np.rot90(tile[:, :: self._pick([1, -1])], int(self._rng.integers(4)))

    def _pick(self, choices: Sequence[T]) -> T:
        return choices[int(self._rng.integers(len(choices)))]


def _pyramid(image: Image.Image) -> list[np.ndarray]:
    """The image at full size, twice over since that is how most tiles are seen, and at smaller ones."""
    levels = [np.asarray(image)] * 2
    while min(image.size) >= 2 * SMALLEST:
        image = image.resize((image.width // 2, image.height // 2), Image.Resampling.LANCZOS)
        levels.append(np.asarray(image))
    return levels


def _shares(weights: Sequence[float]) -> np.ndarray:
    return np.divide(weights, sum(weights))
