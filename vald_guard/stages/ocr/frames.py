"""Finding where a picture has lines of text, faint ones included."""

import math
from dataclasses import dataclass, replace
from typing import Self

import cv2
import numpy as np

from vald_guard.models.ocr import text_map
from vald_guard.runtime.deadline import Deadline
from vald_guard.runtime.scheduler import in_parallel

TILE_AREA = 420_000
TILE_SIDE = 1344
TILE_MARGIN = 16
CORE = 0.25 * 255
"""The finder's output above which a pixel is part of a line."""
LEAST_CERTAINTY = 0.45
GROWTH = 1.6
"""The finder marks a shrunken core of each line. This is PP-OCR's ratio for growing it back."""
VISIBLE_CONTRAST = 72
MAX_GAIN = 18


@dataclass(frozen=True)
class Frame:
    """A rectangle around a line. `along` is the direction of reading and `down` points to the next line."""

    centre: complex
    along: complex
    down: complex
    length: float
    height: float
    certainty: float = 0.0

    @property
    def aspect(self) -> float:
        return self.length / self.height

    @property
    def corners(self) -> np.ndarray:
        """As rows of x and y, clockwise from where the line starts."""
        signs = ((-1, -1), (1, -1), (1, 1), (-1, 1))
        points = [self.centre + (x * self.along * self.length + y * self.down * self.height) / 2 for x, y in signs]
        return np.array([(point.real, point.imag) for point in points], np.float32)

    def turned(self, along: int, down: int) -> Self:
        """With -1 for each direction to reverse: both for upside-down text, and one for mirrored text."""
        return replace(self, along=self.along * along, down=self.down * down)

    def moved(self, scale: float, offset: complex = 0) -> Self:
        return replace(
            self, centre=self.centre * scale + offset, length=self.length * scale, height=self.height * scale
        )


def resized(pixels: np.ndarray, scale: float) -> np.ndarray:
    """Shrunk by averaging, or enlarged."""
    size = (max(1, round(pixels.shape[1] * scale)), max(1, round(pixels.shape[0] * scale)))
    # Halving has a fast path in OpenCV, and other ratios don't.
    while min(pixels.shape[1] // size[0], pixels.shape[0] // size[1]) >= 2:
        even = pixels[: pixels.shape[0] // 2 * 2, : pixels.shape[1] // 2 * 2]
        pixels = cv2.resize(even, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    if size == pixels.shape[1::-1]:
        return pixels
    return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC)


def local_contrast(pixels: np.ndarray, side: int) -> np.ndarray:
    """The range of values within a square around each pixel, in the channel where it is widest."""
    red, green, blue = cv2.split(cv2.morphologyEx(pixels, cv2.MORPH_GRADIENT, np.ones((side, side), np.uint8)))
    return cv2.max(cv2.max(red, green), blue)


def amplified(pixels: np.ndarray) -> np.ndarray:
    """Faint marks on a plain ground made plain to see. Whatever is visible already stays as it is."""
    contrast = cv2.blur(local_contrast(pixels, 9), (3, 3))
    gains = np.clip(VISIBLE_CONTRAST / np.maximum(np.arange(256), 1), 1, MAX_GAIN).astype(np.float32) - 1
    detail: np.ndarray = cv2.subtract(pixels, cv2.blur(pixels, (7, 7)), dtype=cv2.CV_32F)
    detail *= cv2.merge([cv2.LUT(contrast, gains)] * 3)
    return cv2.add(pixels, detail, dtype=cv2.CV_8U)


def find_lines(pixels: np.ndarray, scale: float, deadline: Deadline) -> list[Frame]:
    """The lines that show when the picture is looked at at `scale`, in the picture's own coordinates."""
    small = resized(pixels, scale)
    chances = np.zeros(small.shape[:2], np.uint8)

    def look(tile: tuple[slice, slice]) -> None:
        top, left = (max(0, part.start - TILE_MARGIN) for part in tile)
        around = small[top : tile[0].stop + TILE_MARGIN, left : tile[1].stop + TILE_MARGIN]
        x, y, width, height = cv2.boundingRect(_above(local_contrast(around, 3), 1))
        if min(width, height) < 4:
            return
        marked = np.s_[max(0, y - 12) : y + height + 12, max(0, x - 12) : x + width + 12]
        found = np.zeros(around.shape[:2], np.uint8)
        found[marked] = text_map(amplified(around[marked]))
        chances[tile] = found[tile[0].start - top : tile[0].stop - top, tile[1].start - left : tile[1].stop - left]

    in_parallel(look, _tiles(small.shape[0], small.shape[1]), deadline)
    cores = cv2.dilate(_above(chances, CORE), np.ones((1, 3), np.uint8))
    frames = (
        _frame(outline, chances) for outline in cv2.findContours(cores, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
    )
    return [frame.moved(1 / scale) for frame in frames if frame and frame.certainty >= LEAST_CERTAINTY]


def find_lines_in(pixels: np.ndarray, region: Frame, scale: float, deadline: Deadline) -> list[Frame]:
    """The lines in a part of the picture, which is turned upright first, since the finder is best at level text."""
    small, region = resized(pixels, scale), region.moved(scale)
    size = (max(1, round(region.length)), max(1, round(region.height)))
    origin, along, down = complex(*region.corners[0]), region.along, region.down
    matrix = np.array([[along.real, down.real, origin.real], [along.imag, down.imag, origin.imag]])
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    upright = cv2.warpAffine(small, matrix, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)

    def back(point: complex) -> complex:
        return point.real * along + point.imag * down

    return [
        replace(frame, centre=origin + back(frame.centre), along=back(frame.along), down=back(frame.down)).moved(
            1 / scale
        )
        for frame in find_lines(upright, 1, deadline)
    ]


def likely_print(pixels: np.ndarray, scale: float, count: int) -> list[Frame]:
    """Without a network: the `count` level bands of sharp strokes that look most like a line of small print."""
    grey = cv2.cvtColor(resized(pixels, scale), cv2.COLOR_RGB2GRAY)
    strokes = cv2.blur(cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((1, 2), np.uint8)), (41, 3))
    # A line has more upright strokes than what lies just above and below it.
    bands = cv2.morphologyEx(strokes, cv2.MORPH_TOPHAT, np.ones((25, 1), np.uint8))
    marked = cv2.compare(bands, cv2.max(strokes // 2, 5), cv2.CMP_GT)
    marked = cv2.morphologyEx(marked, cv2.MORPH_OPEN, np.ones((3, 41), np.uint8))
    boxes = [cv2.boundingRect(part) for part in cv2.findContours(marked, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]]
    boxes.sort(key=lambda box: -bands[box[1] : box[1] + box[3], box[0] : box[0] + box[2]].mean() * box[2] ** 0.5)
    return [
        Frame(complex(x + width / 2, y + height / 2), 1, 1j, min(width, 12 * height), 1.5 * height).moved(1 / scale)
        for x, y, width, height in boxes[:count]
    ]


def _above(levels: np.ndarray, bound: float) -> np.ndarray:
    return cv2.threshold(levels, bound, 255, cv2.THRESH_BINARY)[1]


def _tiles(height: int, width: int) -> list[tuple[slice, slice]]:
    across = math.ceil(width / math.ceil(width / TILE_SIDE))
    down = math.ceil(height / math.ceil(height * max(across, 64) / TILE_AREA))
    return [np.s_[y : y + down, x : x + across] for y in range(0, height, down) for x in range(0, width, across)]


def _frame(outline: np.ndarray, chances: np.ndarray) -> Frame | None:
    (x, y), (length, height), degrees = cv2.minAreaRect(outline)
    length, height = length + 1, height + 1
    if max(length, height) < 6:
        return None
    along = complex(math.cos(math.radians(degrees)), math.sin(math.radians(degrees)))
    # A lone character may be taller than it is wide, and is still upright.
    is_long = max(length, height) > 1.8 * min(length, height)
    if height > length if is_long else abs(along.imag) > abs(along.real):
        length, height, along = height, length, along * 1j
    along = -along if along.real < 0 else along
    left, top, columns, rows = cv2.boundingRect(outline)
    inside = cv2.fillPoly(np.zeros((rows, columns), np.uint8), [outline], 1, offset=(-left, -top))
    certainty = cv2.mean(chances[top : top + rows, left : left + columns], inside)[0] / 255
    margin = GROWTH * length * height / (length + height)
    return Frame(complex(x + 0.5, y + 0.5), along, along * 1j, length + margin, height + margin, certainty)
