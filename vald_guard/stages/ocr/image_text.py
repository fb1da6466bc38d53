"""What a picture says and where. It is small and holds no pixels, so it can be kept and judged beside new words."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

from vald_guard.report import Outline
from vald_guard.runtime.locks import lazy
from vald_guard.stages.ocr.layout import PASSAGE_WORDS, arrange, count_words, transcribe
from vald_guard.stages.ocr.reader import Line, has_unread_text

Span = tuple[int, int]
"""The start and end of a part of a text."""
Origin = Literal["pixels", "text layer", "description"]
"""Whether the text was read by OCR, taken from a PDF, or written by a model about the picture."""


@dataclass(frozen=True, kw_only=True)
class ImageText:
    """`lines` say where each span of `text` is in the picture. `has_unread` means that more was seen than read.

    It `is_brief` if it is the picture's whole message, as on a sign or in a meme, and not a page. The `paper` profile
    reads nothing, and keeps the picture's `embedding` instead.
    """

    text: str = ""
    lines: tuple[tuple[Span, Outline], ...] = ()
    origin: Origin = "pixels"
    is_brief: bool = False
    has_unread: bool = False
    embedding: tuple[float, ...] = ()

    @classmethod
    def of(cls, text: str, origin: Origin = "pixels", lines: Iterable[tuple[Span, Outline]] = ()) -> Self:
        is_brief = origin != "description" and len(text) < 1000 and count_words(text) <= PASSAGE_WORDS
        return cls(text=text, lines=tuple(lines), origin=origin, is_brief=is_brief)

    @classmethod
    def from_lines(cls, lines: Sequence[Line]) -> Self:
        text, places = transcribe(arrange(lines))
        outlined = (((start, end), _outline(line)) for line, start, end in places)
        return replace(cls.of(text, "pixels", outlined), has_unread=has_unread_text(lines))

    @lazy
    def digest(self) -> str:
        """Of all that judging it depends on."""
        return hashlib.sha256(ascii((self.text, self.origin, self.is_brief, self.embedding)).encode()).hexdigest()

    def outlines(self, spans: Sequence[Span]) -> tuple[Outline, ...]:
        return tuple(outline for line, outline in self.lines if any(overlap(line, span) for span in spans))

    def without(self, spans: Sequence[Span]) -> Self:
        """With spaces in place of the spans, so that the rest keeps its place."""
        text = self.text
        for start, end in spans:
            text = text[:start] + re.sub(".", " ", text[start:end]) + text[end:]
        return replace(self, text=text) if spans else self


def overlap(one: Span, other: Span) -> bool:
    return one[0] < other[1] and other[0] < one[1]


def _outline(line: Line) -> Outline:
    """With a margin, since the finder may clip a line's first and last letters."""
    frame = replace(line.frame, length=line.frame.length + line.frame.height, height=1.1 * line.frame.height)
    return tuple((round(x), round(y)) for x, y in frame.corners.tolist())
