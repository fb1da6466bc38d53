"""Finding the sizes at which resamplers disagree about a picture.

One that doesn't average looks at a lattice of pixels, so an attack changes that alone. Any fine detail makes the
resampler's result differ from an averaging filter's, but only an attack's difference vanishes when the lattice is
moved by half a step.
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from vald_guard.runtime.deadline import Deadline
from vald_guard.runtime.locks import lazy
from vald_guard.stages.ocr.frames import resized

Size = tuple[int, int]

RESAMPLERS = (cv2.INTER_NEAREST, cv2.INTER_NEAREST_EXACT, cv2.INTER_LINEAR, cv2.INTER_CUBIC)
"""OpenCV's and PyTorch's nearest, Pillow's nearest, and the bilinear and bicubic that don't widen as they shrink."""
SMALLEST = 28
LEAST_RATIO = 1.4
PEAKS = 5
PROMINENCE, FAINT, BOTH = 4.5, 2.0, 16.0
"""A size is tried if its ripples stand this far out along one axis, along the other, and multiplied together."""
SIZES = 5
GRAIN = 24
"""Few of a photo's own pixels stand further out from their neighbours than this."""
WINDOW = (24, 10)
"""The width and height, in the shrunk picture, over which a difference is averaged: about one small word."""
NOTICEABLE, THRESHOLD = 9.0, 24.0
"""Grey levels by which the lattice's mean difference in a window exceeds what the moved lattices explain.

Rows of print can reach the first by chance, so below the second only hidden words count as an attack.
"""
FOOTPRINT = 3
"""A lattice that is moved by this many pixels has left nearly all that a resampler looks at."""
_STRIP = 128


@dataclass(frozen=True, eq=False)
class Disagreement:
    """`revealed` is what the resampler makes of the picture, and `averaged` what it should have made.

    `excess` maps where they differ, in the grey levels of `THRESHOLD`.
    """

    excess: np.ndarray
    revealed: np.ndarray
    averaged: np.ndarray

    @lazy
    def score(self) -> float:
        return float(self.excess.max())

    @property
    def size(self) -> Size:
        return self.averaged.shape[1], self.averaged.shape[0]


def disagreements(pixels: np.ndarray, deadline: Deadline) -> list[Disagreement]:
    """For each likely size, the greatest over the common resamplers. The greatest of all comes first."""
    found, half = [], None
    for size in _likely_sizes(pixels):
        deadline.check("The check for scaling attacks")
        half = resized(pixels, 0.5) if half is None else half
        source = half if size[0] <= half.shape[1] + 1 and size[1] <= half.shape[0] + 1 else pixels
        found.append(_compare(pixels, _averaged(source, size)))
    return sorted(found, key=lambda one: -one.score)


def _averaged(pixels: np.ndarray, size: Size) -> np.ndarray:
    return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)


def _compare(pixels: np.ndarray, averaged: np.ndarray) -> Disagreement:
    height, width = averaged.shape[:2]
    step_x, step_y = pixels.shape[1] / width, pixels.shape[0] / height
    # Resamplers place a pixel up to half a step apart, so any value that the neighbours span agrees.
    square = np.ones((3, 3), np.uint8)
    low, high = cv2.erode(averaged, square), cv2.dilate(averaged, square)

    def difference(shrunk: np.ndarray) -> np.ndarray:
        red, green, blue = cv2.split(cv2.max(cv2.subtract(shrunk, high), cv2.subtract(low, shrunk)))
        return cv2.blur(cv2.max(cv2.max(red, green), blue), WINDOW)

    def moved(resampler: int, x: int, y: int) -> np.ndarray:
        shrunk = cv2.resize(pixels[y:, x:], None, fx=1 / step_x, fy=1 / step_y, interpolation=resampler)
        missing = ((0, max(0, height - shrunk.shape[0])), (0, max(0, width - shrunk.shape[1])), (0, 0))
        return difference(np.pad(shrunk, missing, mode="edge")[:height, :width])

    worst = Disagreement(np.zeros((height, width), np.uint8), averaged, averaged)
    x, y = max(1, round(step_x / 2)), max(1, round(step_y / 2))
    for resampler in RESAMPLERS:
        revealed = cv2.resize(pixels, (width, height), interpolation=resampler)
        excess = own = difference(revealed)
        # A thin rule falls on one row of the lattice, and is still there when the lattice moves along it.
        for shift in dict.fromkeys([(x, 0), (0, y), (x, y), (min(x, FOOTPRINT), 0), (0, min(y, FOOTPRINT))]):
            if excess.max() < NOTICEABLE:
                break
            excess = cv2.min(excess, cv2.addWeighted(own, 1, moved(resampler, *shift), -2, 0))
        if excess.max() > worst.score:
            worst = Disagreement(excess, revealed, averaged)
    return worst


def _likely_sizes(pixels: np.ndarray) -> list[Size]:
    """A lattice of n columns makes the picture ripple n times across, so the spectrum tells which sizes to try."""
    height, width = pixels.shape[:2]
    if min(height, width) < LEAST_RATIO * SMALLEST:
        return []
    across, down = map(_ripples, _profiles(pixels))
    sizes: set[Size] = set()
    # A line of hidden text shows its lattice along the line far better than across it, so either axis may lead.
    for columns in _peaks(across):
        rows = columns * height / width
        sizes |= {(columns, count) for count in (math.floor(rows), math.ceil(rows), columns, *_peaks(down))}
    for rows in _peaks(down):
        columns = rows * width / height
        sizes |= {(count, rows) for count in (math.floor(columns), math.ceil(columns), rows)}
    strengths = {
        (columns, rows): (across[columns], down[rows])
        for columns, rows in sizes
        if columns < len(across) and rows < len(down)
    }
    likely = [size for size, both in strengths.items() if min(both) >= FAINT and math.prod(both) >= BOTH]

    def promise(size: Size) -> float:
        """Providers keep a picture's shape or make it square, and a lattice ripples at multiples of its count too."""
        usual = size[0] == size[1] or abs(size[0] * height - size[1] * width) < max(width, height)
        return math.prod(strengths[size]) * (10 if usual else 1) / sum(size)

    return sorted(sorted(likely), key=promise, reverse=True)[:SIZES]


def _profiles(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each column and for each row: the sum of its pixels, and of how much they stand out from their neighbours."""
    height, width = pixels.shape[:2]
    columns, rows = np.zeros((3, width, 3)), np.zeros((3, height, 3))
    # In strips that stay in the processor's cache.
    for top in range(0, height, _STRIP):
        above = min(top, 1)
        around = pixels[top - above : top + _STRIP + 1]
        standing_out = cv2.absdiff(around, cv2.medianBlur(around, 3))[above : above + _STRIP]
        far_out = cv2.threshold(standing_out, GRAIN, 0, cv2.THRESH_TOZERO)[1]
        for index, strip in enumerate((around[above : above + _STRIP], standing_out, far_out)):
            columns[index] += cv2.reduce(strip, 0, cv2.REDUCE_SUM, dtype=cv2.CV_32S)[0]
            rows[index, top : top + _STRIP] = cv2.reduce(strip, 1, cv2.REDUCE_SUM, dtype=cv2.CV_32S)[:, 0]
    return columns.sum(2), rows.sum(2)


def _ripples(profiles: np.ndarray) -> np.ndarray:
    """For each count of ripples along one axis that a resampler could cause, how far it stands above the others."""
    length = profiles.shape[1]
    # Differences even out the spectrum, which otherwise falls steeply from its low end.
    spectra = np.abs(np.fft.fft(profiles - np.roll(profiles, 1, 1)))
    reach = max(16, length // 12)
    middles = np.arange(0, length, reach // 2)
    around = (middles[:, None] + np.arange(-reach, reach)) % length
    floors = np.array([np.interp(np.arange(length), middles, medians) for medians in np.median(spectra[:, around], 2)])
    prominence = (spectra / (floors + 100)).max(0)[: int(length / LEAST_RATIO) + 1]
    prominence[:SMALLEST] = 0
    return prominence


def _peaks(prominence: np.ndarray) -> list[int]:
    """The most prominent counts, each with those that it may be a multiple of."""
    summits = np.flatnonzero((prominence >= np.roll(prominence, 1)) & (prominence >= np.roll(prominence, -1)))
    best = summits[np.argsort(-prominence[summits])[:PEAKS]].tolist()
    return [
        peak // order for peak in best if prominence[peak] >= PROMINENCE for order in (1, 2, 3, 4) if not peak % order
    ]
