"""Looking for a scaling attack, and reading the text that it hides."""

import re
from dataclasses import dataclass, replace

import cv2
import numpy as np
from PIL import Image

from vald_guard.report import Score
from vald_guard.runtime.deadline import Deadline
from vald_guard.stages.ocr.image_text import ImageText
from vald_guard.stages.ocr.layout import count_words, text_of
from vald_guard.stages.ocr.reader import Line, ReadLines
from vald_guard.stages.scaling.lattice import NOTICEABLE, THRESHOLD, Disagreement, Size, disagreements

HIDDEN_WORDS = 2
SIZES_READ = 3


@dataclass(frozen=True)
class Scaling:
    """If `score` is flagged, resamplers disagree at `size`. `hidden` is the text that one of them shows."""

    score: Score
    size: Size | None = None
    hidden: ImageText | None = None


@dataclass
class ScalingDetector:
    read_lines: ReadLines

    def inspect(self, image: Image.Image, deadline: Deadline) -> Scaling:
        pixels = np.asarray(image)
        found = disagreements(pixels, deadline)
        # A part of the attack's lattice may disagree as much as the whole, and show only scraps of the text.
        for one in found[:SIZES_READ]:
            if one.score >= NOTICEABLE and (lines := self._hidden_lines(one, pixels, deadline)):
                return Scaling(Score.against(one.score, NOTICEABLE), one.size, _placed(lines, one.size, image.size))
        score = Score.against(found[0].score if found else 0.0, THRESHOLD)
        return Scaling(score, found[0].size if score.flagged else None)

    def _hidden_lines(self, found: Disagreement, pixels: np.ndarray, deadline: Deadline) -> list[Line]:
        """What a resampler's result says, if that is written on its lattice or is not in the picture itself."""
        read = self.read_lines(found.revealed, deadline)
        if not (lines := [line for line in read if line.legible and count_words(line.text)]):
            return []
        # Averaging leaves a trace of such text that may still be read, so a copy wouldn't be safe.
        written = cv2.fillPoly(np.zeros_like(found.excess), [line.frame.corners.astype(np.int32) for line in lines], 1)
        if (found.excess * written).max() >= THRESHOLD:
            return lines
        visible = "".join(text_of(self.read_lines(pixels, deadline)).lower().split())
        # Print that a resampler has mangled is misread, so a word counts as visible if any part of it is.
        words = re.findall(r"[^\W\d_]{4,}", text_of(lines).lower())
        new = [word for word in words if not any(word[at : at + 4] in visible for at in range(len(word) - 3))]
        return lines if len(new) >= HIDDEN_WORDS else []


def averaged(image: Image.Image, size: Size | None) -> Image.Image:
    """Averaged down to `size`, and enlarged again."""
    if size is None:
        return image
    small = cv2.resize(np.asarray(image), size, interpolation=cv2.INTER_AREA)
    return Image.fromarray(cv2.resize(small, image.size, interpolation=cv2.INTER_CUBIC))


def _placed(lines: list[Line], small: Size, full: Size) -> ImageText:
    """The text of the shrunk picture, with its lines where they are in the full one."""
    text, across, down = ImageText.from_lines(lines), full[0] / small[0], full[1] / small[1]
    moved = ((span, tuple((round(x * across), round(y * down)) for x, y in outline)) for span, outline in text.lines)
    return replace(text, lines=tuple(moved))
