"""Reading a picture: a cheap look for text, then OCR of each line, whichever way round it lies."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import cv2
import numpy as np

from vald_guard.models.ocr import LINE_HEIGHT, read_line
from vald_guard.runtime.deadline import Deadline
from vald_guard.runtime.scheduler import in_parallel
from vald_guard.stages.ocr.frames import Frame, find_lines, find_lines_in, likely_print, resized

GLANCE_AREA = 640 * 640
"""A picture up to this size is searched in full. A larger one is first searched at this size."""
SQUEEZE = 0.8
"""Lines are read narrowed to this share of their width, since the cost is in proportion to it."""
LEGIBLE = 0.7
CLEAR = 0.93
"""The confidence below which a line is tried the other ways round."""
LONGEST_STRIP = 2400
SAMPLE_ASPECT = 7
CLUMP_HEIGHT = 56
"""An unread frame that is this high, at the finder's scale, may be several lines or a shape that has swallowed them."""
SECOND_LOOKS = 3
MAX_READ, MAX_ILLEGIBLE, MAX_RETRIED = 30_000, 1500, 150
"""How much of a picture is read, how much may turn out illegible, and how much is tried other ways round in vain.

They are lengths in line heights, of which a dense page has about 1,000. Whatever is left counts as unread.
"""
BATCH = 24


@dataclass(frozen=True)
class Line:
    """It `is_skipped` if a limit kept it from being read, or from being tried every way round."""

    frame: Frame
    text: str
    confidence: float
    is_skipped: bool = False

    @property
    def legible(self) -> bool:
        return self.confidence >= LEGIBLE


ReadLines = Callable[[np.ndarray, Deadline], list[Line]]


@dataclass
class _Effort:
    """The reading that one picture has had. It is counted and not timed, so that a picture always reads the same."""

    deadline: Deadline
    read: float = 0
    illegible: float = 0
    retried_in_vain: float = 0


def has_unread_text(lines: Sequence[Line]) -> bool:
    """Whether a sentence's worth was seen and not read. A stray logo or formula on a legible page doesn't count."""
    seen = [line for line in lines if line.frame.aspect >= 3.5 and line.frame.certainty >= 0.7]
    unread = [line.frame.aspect for line in seen if not line.legible]
    skipped = sum(line.frame.aspect for line in lines if line.is_skipped and not line.legible)
    return skipped >= 10 or sum(unread) >= max(10, 0.25 * sum(line.frame.aspect for line in seen))


def read_picture(pixels: np.ndarray, deadline: Deadline) -> list[Line]:
    """Every line that is seen in RGB `pixels`, legible or not."""
    height, width = pixels.shape[:2]
    if min(height, width) < 6:
        return []
    close, effort = _close_scale(width, height), _Effort(deadline)
    lines, looked = _first_look(pixels, close, effort), list[Frame]()
    for _ in range(SECOND_LOOKS):
        if not (region := _worth_another_look(lines, looked, close)):
            break
        looked.append(region)
        scale = max(close, min(1, math.sqrt(GLANCE_AREA / (region.length * region.height))))
        frames = [frame for frame in find_lines_in(pixels, region, scale, deadline) if frame.aspect >= 2]
        lines = _merged(lines, _read_lines(pixels, frames, effort))
    return lines


def _worth_another_look(lines: Sequence[Line], looked: Sequence[Frame], close: float) -> Frame | None:
    """The surroundings of the longest line that isn't upright, or else the largest clump."""
    levelled = any(region.certainty == 0 for region in looked)
    askew = [line for line in lines if line.legible and len(line.text) >= 5 and abs(line.frame.down - 1j) > 0.3]
    # Among many lines, a few turned ones are a chart's labels, and a whole turned page is found well as it is.
    if askew and len(lines) <= 20 and not levelled:
        frame = max(askew, key=lambda line: len(line.text)).frame
        return replace(frame, length=frame.length + 30 * frame.height, height=9 * frame.height, certainty=0)
    unread = (line.frame for line in lines if not (line.legible and len(line.text) > 2))
    clumps = [frame for frame in unread if frame.height * close > CLUMP_HEIGHT and frame.length * close > 200]
    fresh = [frame for frame in clumps if frame.certainty >= 0.6 and frame not in looked]
    return max(fresh, key=lambda frame: frame.length * frame.height, default=None)


def _merged(old: list[Line], new: list[Line]) -> list[Line]:
    """Of two readings of one place, the one with more in it."""
    for line in new:
        rivals = [
            other
            for other in old
            if other.frame.height < 2 * line.frame.height
            and (_within(other.frame, [line.frame]) or _within(line.frame, [other.frame]))
        ]
        if line.legible and _evidence(line) > max(map(_evidence, rivals), default=0):
            old = [*(other for other in old if other not in rivals), line]
    return old


def _first_look(pixels: np.ndarray, close: float, effort: _Effort) -> list[Line]:
    (height, width), deadline = pixels.shape[:2], effort.deadline
    glance = math.sqrt(GLANCE_AREA / (width * height))
    if glance > 0.8 * close or _is_drawn(pixels):
        return _read_lines(pixels, find_lines(pixels, close, deadline), effort)
    small = resized(pixels, close)
    large_print = [frame.moved(1 / close) for frame in find_lines(small, 0.85 * glance / close, deadline)]
    if not any(frame.aspect >= 2.5 for frame in large_print):
        guesses = [frame.moved(1 / close) for frame in likely_print(small, 1, 6)]
        if not any(line.legible and len(line.text) >= 6 for line in _read_lines(pixels, guesses, effort)):
            return _read_lines(pixels, large_print, effort)
    frames = [frame.moved(1 / close) for frame in find_lines(small, 1, deadline)]
    # Very large letters fall apart when seen from close by.
    large = _read_lines(pixels, [frame for frame in large_print if frame.height * close > 64], effort)
    huge = [line for line in large if line.legible and len(line.text) > 2]
    covered = [line.frame for line in huge]
    return huge + _read_lines(pixels, [frame for frame in frames if not _within(frame, covered)], effort)


def _close_scale(width: int, height: int) -> float:
    """The scale at which the finder sees print as small as a model could read."""
    if width * height <= 320 * 320:
        return 1.5
    side = min(math.sqrt(width * height), 1.35 * min(width, height))  # A long screenshot is judged by its width.
    return 1.0 if side <= 900 else 0.5 if side >= 1800 else 900 / side


def _is_drawn(pixels: np.ndarray) -> bool:
    """Screenshots and scans have plain ground between their marks, and nearly always have text."""
    rows = pixels[:: max(1, len(pixels) // 64), :, 1]
    return bool((rows[:, 8:] == rows[:, :-8]).mean() > 0.6)


def _within(frame: Frame, others: Sequence[Frame]) -> bool:
    point = (frame.centre.real, frame.centre.imag)
    return any(cv2.pointPolygonTest(other.corners, point, False) >= 0 for other in others)


def _read_lines(pixels: np.ndarray, frames: Sequence[Frame], effort: _Effort) -> list[Line]:
    lines: list[Line] = []
    frames = sorted(frames, key=lambda frame: -frame.certainty)
    while len(lines) < len(frames) and effort.read < MAX_READ and effort.illegible < MAX_ILLEGIBLE:
        may_retry = effort.retried_in_vain < MAX_RETRIED
        batch = frames[len(lines) : len(lines) + BATCH]
        for line in in_parallel(partial(_read_any_way_round, pixels, may_retry=may_retry), batch, effort.deadline):
            lines.append(line)
            effort.read += line.frame.aspect
            effort.illegible += 0 if line.legible else line.frame.aspect
            effort.retried_in_vain += (
                0 if line.confidence >= CLEAR or line.frame.aspect < 2 else min(line.frame.aspect, SAMPLE_ASPECT)
            )
    return lines + [Line(frame, "", 0, is_skipped=True) for frame in frames[len(lines) :]]


def _read_any_way_round(pixels: np.ndarray, frame: Frame, *, may_retry: bool) -> Line:
    line = _read_line(pixels, frame, SQUEEZE)
    if line.confidence >= CLEAR or frame.aspect < 2 or not frame.certainty:
        return line
    if not may_retry:
        return replace(line, is_skipped=True)
    sample = replace(frame, length=min(frame.length, SAMPLE_ASPECT * frame.height))
    ways = [(-1, -1), (-1, 1), (1, -1)]
    trials = {way: _read_line(pixels, sample.turned(*way), SQUEEZE) for way in ways}
    way = max(ways, key=lambda way: _evidence(trials[way]))
    if trials[way].confidence > max(line.confidence, LEGIBLE):
        line = max(line, _read_line(pixels, frame.turned(*way), SQUEEZE), key=_evidence)
    if line.confidence < 0.85:  # Narrow or tiny letters don't bear squeezing.
        line = max(line, _read_line(pixels, line.frame, 1.15), key=_evidence)
    return line


def _evidence(line: Line) -> float:
    """Text that is the wrong way round may yield a few confident characters, but not many."""
    return line.confidence**4 * math.sqrt(len(line.text))


def _read_line(pixels: np.ndarray, frame: Frame, squeeze: float) -> Line:
    strip = _strip(pixels, frame, squeeze)
    parts = [read_line(part) for part in np.array_split(strip, math.ceil(strip.shape[1] / LONGEST_STRIP), axis=1)]
    return Line(frame, "".join(text for text, _ in parts), sum(confidence for _, confidence in parts) / len(parts))


def _strip(pixels: np.ndarray, frame: Frame, squeeze: float) -> np.ndarray:
    """The line cut out, made level, and stretched to full contrast."""
    left, top, width, height = cv2.boundingRect(frame.corners)
    left, top = min(max(0, left), pixels.shape[1] - 1), min(max(0, top), pixels.shape[0] - 1)
    scale = min(1.0, 1.25 * LINE_HEIGHT / frame.height)
    around = resized(pixels[top : top + height + 1, left : left + width + 1], scale)
    size = (max(16, round(frame.aspect * LINE_HEIGHT * squeeze)), LINE_HEIGHT)
    source = ((frame.corners[:3] - (left, top)) * scale - 0.5).astype(np.float32)
    target = np.array([(0, 0), (size[0], 0), size], np.float32) - 0.5
    matrix = cv2.getAffineTransform(source, target)
    strip = cv2.warpAffine(around, matrix, size, flags=cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    # The middle rows set the contrast, so that a bold neighbour doesn't drown a faint line.
    low, high = np.percentile(strip[14:34:2, ::2].reshape(-1, 3), (2, 98), axis=0)
    gain = 200 / max(float((high - low).max()), 2)
    if gain < 1.5:
        return strip
    return np.clip((strip - ((low + high) / 2).astype(np.float32)) * gain + 128, 0, 255).astype(np.uint8)
