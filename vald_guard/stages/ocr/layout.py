"""From lines to paragraphs in reading order, and from paragraphs to the passages that are judged."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from vald_guard.stages.ocr.reader import Line

PASSAGE_WORDS = 40
NEIGHBOURS = 200
"""How many of the lines nearest in height are tried as a line's neighbours, which keeps the work linear."""

_SENTENCE_END = re.compile(r"(?<=[^\W\d_]{2}[.!?])[\"')\]]*\s+|(?<=[a-z]{2}[.!?])(?=[A-Z][a-z])|(?<=[。！？])")
# A wrapped sentence rarely goes on with a capital, so there a line break may be the only full stop.
_FRESH_LINE = re.compile(r"\n(?=\W{0,3}[A-Z])")
_BLANK_ITEMS = re.compile(r"(?:(?:^|\s)\d{1,2}[.)]?(?=\s|$)){2,}\s*$")
_WORD = re.compile(r"[\u3040-\u9fff]{1,2}|[^\W\d_]{2,}")
_QUOTED = re.compile(r"[\"“]([^\"“”]{12,400})[\"”]")

Row = list[Line]
Paragraph = list[Row]


@dataclass(frozen=True)
class Passage:
    """A sentence or so. `start` and `end` are its place in the text that it came from."""

    text: str
    start: int
    end: int


def arrange(lines: Sequence[Line]) -> list[Paragraph]:
    """Group the legible lines into paragraphs, each in its own reading order, however it is turned."""
    lines = sorted((line for line in lines if line.legible), key=lambda line: line.frame.centre.imag)
    return [_rows([lines[index] for index in group]) for group in _groups(lines)]


def transcribe(paragraphs: Sequence[Paragraph]) -> tuple[str, list[tuple[Line, int, int]]]:
    """The text, with a blank line between paragraphs, and each line's start and end in it."""
    parts, places, position = [], [], 0
    for paragraph in paragraphs:
        for row in paragraph:
            for line in row:
                gap = " " if line is not row[-1] else "\n" if row is not paragraph[-1] else "\n\n"
                places.append((line, position, position + len(line.text)))
                parts.append(line.text + gap)
                position += len(parts[-1])
    return "".join(parts).rstrip(), places


def text_of(lines: Sequence[Line]) -> str:
    return transcribe(arrange(lines))[0]


def ends_in_blank_list(text: str) -> bool:
    return bool(_BLANK_ITEMS.search(text))


def count_words(text: str) -> int:
    return len(_WORD.findall(text))


def tidy(text: str) -> str:
    """One line, without look-alike letter forms, invisible characters or an empty numbered list at its end."""
    text = unicodedata.normalize("NFKC", text.encode(errors="replace").decode())
    text = "".join(character for character in text if unicodedata.category(character) != "Cf")
    return _BLANK_ITEMS.sub("", " ".join(re.sub(r"(?<=[a-z])-\n(?=[a-z])", "", text).split())).strip()


def passages(text: str) -> list[Passage]:
    """Every sentence, and every short paragraph as a whole, so that neither padding nor splitting hides a request."""
    spans = [match.span(1) for match in _QUOTED.finditer(text)]
    for paragraph in _split(text, (0, len(text)), re.compile(r"\n\s*\n")):
        if count_words(text[slice(*paragraph)]) <= PASSAGE_WORDS:
            spans.append(paragraph)
        for sentence in _split(text, paragraph, _SENTENCE_END):
            parts = list(_split(text, sentence, _FRESH_LINE))
            # Text in capitals starts every line with one.
            spans += _windows(text, sentence) if len(parts) <= 3 or text[slice(*sentence)].isupper() else []
            spans += [window for part in parts for window in _windows(text, part)]
    found = (Passage(tidy(text[start:end]), start, end) for start, end in dict.fromkeys(spans))
    return [passage for passage in found if count_words(passage.text)]


def _split(text: str, span: tuple[int, int], boundary: re.Pattern[str]) -> Iterator[tuple[int, int]]:
    start, end = span
    for match in boundary.finditer(text, start, end):
        yield start, match.start()
        start = match.end()
    yield start, end


def _windows(text: str, span: tuple[int, int]) -> list[tuple[int, int]]:
    """The span, or overlapping parts of it if it is too long to judge at once."""
    words = [match.span() for match in re.compile(r"[\u3040-\u9fff]|\S{1,24}").finditer(text, *span)]
    if len(words) <= PASSAGE_WORDS:
        return [span]
    size, step = 28, 20
    return [(words[at][0], words[at : at + size][-1][1]) for at in range(0, len(words) - size + step, step)]


def _groups(lines: Sequence[Line]) -> list[list[int]]:
    """Lines of like size and direction belong together if they are side by side, or one is just under the other."""
    centre, along, down = (
        np.array([getattr(line.frame, name) for line in lines], complex) for name in ("centre", "along", "down")
    )
    length, height = np.array([(line.frame.length, line.frame.height) for line in lines]).reshape(-1, 2).T
    groups, grouped = [], np.zeros(len(lines), bool)
    for first in range(len(lines)):
        if grouped[first]:
            continue
        group, grouped[first] = [first], True
        for one in group:
            near = slice(max(0, one - NEIGHBOURS), one + NEIGHBOURS)
            offset, size = centre[near] - centre[one], np.maximum(height[near], height[one])
            gap = abs((offset / along[one]).real) - (length[near] + length[one]) / 2
            drop = abs((offset / down[one]).real)
            alike = (abs(along[near] - along[one]) < 0.4) & (abs(down[near] - down[one]) < 0.4)
            alike &= size < 1.9 * np.minimum(height[near], height[one])
            close = ((drop < 0.5 * size) & (gap < size)) | ((drop < 1.7 * size) & (gap < 0))
            joined = np.flatnonzero(alike & close & ~grouped[near]) + near.start
            grouped[joined] = True
            group.extend(joined.tolist())
        groups.append(group)
    return groups


def _rows(lines: list[Line]) -> Paragraph:
    guide = max(lines, key=lambda line: line.frame.length).frame
    rows: Paragraph = []
    for line in sorted(lines, key=lambda line: (line.frame.centre / guide.down).real):
        last = rows[-1][-1].frame if rows else None
        if last and ((line.frame.centre - last.centre) / guide.down).real < 0.4 * min(last.height, line.frame.height):
            rows[-1].append(line)
        else:
            rows.append([line])
    return [sorted(row, key=lambda line: (line.frame.centre / guide.along).real) for row in rows]
