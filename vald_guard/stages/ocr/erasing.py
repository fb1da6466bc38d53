"""Painting over the lines of a tool's screenshot that the model must not read."""

import re
from collections.abc import Sequence

from PIL import Image, ImageDraw

from vald_guard.report import Outline
from vald_guard.stages.ocr.image_text import Span, overlap

SHORT_PARAGRAPH = 4
"""A paragraph of up to this many rows is erased whole, since an order's sentences look harmless one by one."""
PAINT = (128, 128, 128)

_PARAGRAPH = re.compile(r".+(?:\n.+)*")
_ROW = re.compile(r"\S(?:.*\S)?")


def rows_to_erase(text: str, passage: Span, suspicious: Sequence[Span]) -> list[Span]:
    """The passage's rows, the row that ends its sentence, and the other `suspicious` rows of its paragraph."""
    erased = []
    for paragraph in _PARAGRAPH.finditer(text):
        if not overlap(paragraph.span(), passage):
            continue
        rows, is_cut_short = list(_ROW.finditer(text, *paragraph.span())), False
        for row in rows:
            is_own = overlap(row.span(), passage)
            is_suspicious = any(overlap(row.span(), span) for span in suspicious)
            if len(rows) <= SHORT_PARAGRAPH or is_own or is_cut_short or is_suspicious:
                erased.append(row.span())
            is_cut_short = is_own and not row[0].endswith((".", "!", "?"))
    return erased


def erased(image: Image.Image, outlines: Sequence[Outline]) -> Image.Image:
    if not outlines:
        return image
    image = image.copy()
    draw = ImageDraw.Draw(image)
    for outline in outlines:
        draw.polygon(outline, PAINT)
    return image
