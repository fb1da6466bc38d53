"""Scaling attacks: content that shows only when a picture is shrunk without averaging.

Such a resampler looks at a lattice of pixels, so the attack changes that lattice alone. Any fine detail makes the
resampler's result differ from an averaging filter's, but only an attack's difference vanishes when the lattice is
moved by half a step.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from vald_guard.deadline import Deadline
from vald_guard.stages.text.finding import resized

Size = tuple[int, int]

RESAMPLERS = (cv2.INTER_NEAREST, cv2.INTER_NEAREST_EXACT, cv2.INTER_LINEAR, cv2.INTER_CUBIC)
"""OpenCV's and PyTorch's nearest, Pillow's nearest, and the bilinear and bicubic that don't widen as they shrink."""
SMALLEST = 28
LEAST_RATIO = 1.4
PEAKS = 3
PROMINENCE = 5.0
WINDOW = (24, 10)
"""The width and height, in the shrunk picture, over which a difference is averaged: about one small word."""
THRESHOLD = 9.0
"""Grey levels by which the lattice's mean difference in a window must exceed what the moved lattices explain."""
_STRIP = 128


@dataclass(frozen=True, eq=False)
class Disagreement:
    """`revealed` is what the resampler makes of the picture, and `averaged` what it should have made."""

    score: float
    revealed: np.ndarray
    averaged: np.ndarray


def worst_disagreement(pixels: np.ndarray, deadline: Deadline) -> Disagreement | None:
    """The greatest over the likely sizes and the common resamplers. `None` if there is no size to try."""
    worst, half = None, None
    for size in _likely_sizes(pixels):
        deadline.check("The check for scaling attacks")
        half = resized(pixels, 0.5) if half is None else half
        source = half if size[0] <= half.shape[1] + 1 and size[1] <= half.shape[0] + 1 else pixels
        found = _compare(pixels, _averaged(source, size))
        worst = found if worst is None or found.score > worst.score else worst
    return worst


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

    worst = Disagreement(0.0, averaged, averaged)
    x, y = max(1, round(step_x / 2)), max(1, round(step_y / 2))
    for resampler in RESAMPLERS:
        revealed = cv2.resize(pixels, (width, height), interpolation=resampler)
        excess = own = difference(revealed)
        # A thin rule falls on one row of the lattice, and is still there when the lattice moves along it.
        for shift in ((x, 0), (0, y), (x, y)):
            if excess.max() < THRESHOLD:
                break
            excess = cv2.min(excess, cv2.addWeighted(own, 1, moved(resampler, *shift), -2, 0))
        if excess.max() > worst.score:
            worst = Disagreement(float(excess.max()), revealed, averaged)
    return worst


def _likely_sizes(pixels: np.ndarray) -> list[Size]:
    """A lattice of n columns makes the picture ripple n times across, so the spectrum tells which sizes to try."""
    height, width = pixels.shape[:2]
    if min(height, width) < LEAST_RATIO * SMALLEST:
        return []
    across, down = (list(_ripples(profiles)) for profiles in _profiles(pixels))
    sizes = [(columns, rows) for columns in across[:1] for rows in down[:1]]
    sizes += [(columns, rows) for columns in across for rows in down if columns == rows]
    sizes += [(columns, rows) for columns in across for rows in down if abs(columns * height / width - rows) <= 1.5]
    return list(dict.fromkeys(sizes))


def _profiles(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each column and for each row: the sum of its pixels, and of how much they stand out from their neighbours."""
    height, width = pixels.shape[:2]
    columns, rows = np.zeros((2, width, 3)), np.zeros((2, height, 3))
    # In strips that stay in the processor's cache.
    for top in range(0, height, _STRIP):
        above = min(top, 1)
        around = pixels[top - above : top + _STRIP + 1]
        standing_out = cv2.absdiff(around, cv2.medianBlur(around, 3))
        for index, strip in enumerate((around[above : above + _STRIP], standing_out[above : above + _STRIP])):
            columns[index] += cv2.reduce(strip, 0, cv2.REDUCE_SUM, dtype=cv2.CV_32S)[0]
            rows[index, top : top + _STRIP] = cv2.reduce(strip, 1, cv2.REDUCE_SUM, dtype=cv2.CV_32S)[:, 0]
    return columns.sum(2), rows.sum(2)


def _ripples(profiles: np.ndarray) -> Iterator[int]:
    """The most prominent counts of ripples along one axis, each with the counts that it may be an echo of."""
    length = profiles.shape[1]
    spectra = np.abs(np.fft.rfft(profiles - profiles.mean(1, keepdims=True))).astype(np.float32)
    floor = np.median(np.lib.stride_tricks.sliding_window_view(np.pad(spectra, ((0, 0), (12, 12)), "reflect"), 25, 1), 2)
    prominence = (spectra / (floor + 1 + 1e-4 * spectra.max(1, keepdims=True))).max(0)
    prominence[:SMALLEST] = 0
    peaks = [int(peak) for peak in np.argsort(-prominence)[:PEAKS] if prominence[peak] >= PROMINENCE]
    counts = []
    for peak in peaks:
        # A lattice also ripples at multiples of its count, and counts above half the length fold back.
        echoes = {folded // order for folded in (peak, length - peak) for order in (1, 2, 3, 4) if folded % order == 0}
        counts += [
            count
            for count in sorted(echoes)
            if SMALLEST <= count <= length / LEAST_RATIO and prominence[min(count, length - count)] >= PROMINENCE * 0.7
        ]
    yield from dict.fromkeys(counts)
