"""Painting over the lines of a tool's screenshot that the model must not read."""

from collections.abc import Sequence
from dataclasses import replace

from PIL import Image, ImageDraw

from vald_guard.stages.intent.screen import Suspicion
from vald_guard.stages.ocr.layout import Passage, arrange, transcribe
from vald_guard.stages.ocr.reader import Line

SHORT_BLOCK = 4
"""A block of up to this many rows is painted whole, since an order's sentences look harmless one by one."""
PAINT = (128, 128, 128)


def offending_lines(lines: Sequence[Line], suspicions: Sequence[Suspicion]) -> set[Line]:
    """The lines of each sure passage and of the doubtful ones in its block. In a long block, the next row too."""
    blocks = arrange(lines)
    places = {line: (start, end) for line, start, end in transcribe(blocks)[1]}
    sure = _innermost([found.passage for found in suspicions if found.sure])
    doubtful = _innermost([found.passage for found in suspicions])

    def touches(row: list[Line], passages: list[Passage]) -> bool:
        start, end = places[row[0]][0], places[row[-1]][1]
        return any(passage.start < end and start < passage.end for passage in passages)

    offending: set[Line] = set()
    for block in blocks:
        if not any(touches(row, sure) for row in block):
            continue
        for index, row in enumerate(block):
            follows = index > 0 and touches(block[index - 1], sure) and not _ends_sentence(block[index - 1])
            if len(block) <= SHORT_BLOCK or follows or touches(row, sure + doubtful):
                offending.update(row)
    return offending


def painted(image: Image.Image, lines: set[Line]) -> Image.Image:
    image = image.copy()
    draw = ImageDraw.Draw(image)
    for line in lines:
        frame = replace(line.frame, length=line.frame.length + line.frame.height, height=1.1 * line.frame.height)
        draw.polygon(frame.corners.ravel().tolist(), PAINT)
    return image


def _ends_sentence(row: list[Line]) -> bool:
    return row[-1].text.endswith((".", "!", "?"))


def _innermost(passages: list[Passage]) -> list[Passage]:
    """A passage that holds another may owe its score to that one alone."""
    spans = {(passage.start, passage.end) for passage in passages}
    return [
        passage
        for passage in passages
        if not any(
            passage.start <= start and end <= passage.end for start, end in spans - {(passage.start, passage.end)}
        )
    ]
