"""A PDF as a model takes it in: a picture and the text of each page."""

import hashlib
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import cv2
import numpy as np
import pypdfium2 as pdfium
from pypdfium2 import raw

from vald_guard.errors import ImageError
from vald_guard.images.picture import Page, Picture
from vald_guard.report import Box
from vald_guard.runtime.deadline import Deadline

DPI = 150
MAX_SIDE = 2400
MAX_REGIONS = 16
MAX_FORM_DEPTH = 32
SEARCHED = 4000
"""How many characters further on a line is looked for in the text layer, which keeps the work linear."""

_PDFIUM = threading.Lock()  # PDFium is not thread-safe, even across documents.


def is_pdf(data: bytes) -> bool:
    """Some readers take a header anywhere, but a text file may merely mention one."""
    start = data.find(b"%PDF-")
    return start == 0 or (start > 0 and data.find(b"endobj", start) > 0)


def count_pages(data: bytes, deadline: Deadline) -> int:
    with _opened(data, deadline) as document:
        return len(document)


def read_page(data: bytes, number: int, deadline: Deadline) -> Picture:
    """One page at a time, counted from 1, so that a long document holds neither much memory nor the lock."""
    with _opened(data, deadline) as document:
        document.init_forms()
        page = document[number - 1]
        scale = min(DPI / 72, MAX_SIDE / max(page.get_size()))
        bitmap, layer = page.render(scale=scale), page.get_textpage()
        pixels = bitmap.to_pil().convert("RGB")
        text = layer.get_text_bounded().replace("\r\n", "\n").strip()
        lines = tuple(_lines(text, layer, bitmap.get_posconv(page)))
        for item in page.get_objects([raw.FPDF_PAGEOBJ_TEXT], max_depth=MAX_FORM_DEPTH):
            raw.FPDFTextObj_SetTextRenderMode(item, raw.FPDF_TEXTRENDERMODE_INVISIBLE)
        # Without a text layer, whatever the fonts draw has to be read from the pixels.
        rest = page.render(scale=scale, grayscale=True).to_pil() if text else pixels.convert("L")
        drawn = _boxes(np.asarray(rest))
    facts = Page(number=number, text=text, lines=lines, drawn=drawn)
    return Picture(pixels, file_sha256=hashlib.sha256(data).hexdigest(), page=facts)


def _lines(text: str, layer: pdfium.PdfTextPage, place: pdfium.PdfPosConv) -> Iterator[tuple[int, int, Box]]:
    """The start, the end and the box of each line. The whole layer may also have text that is off the page."""
    whole, position = layer.get_text_range(), 0
    for line in re.finditer(r"[^\n\x02]+", text):  # PDFium writes \x02 for a hyphen at a line's end.
        if (found := whole.find(line[0], position, position + SEARCHED + len(line[0]))) < 0:
            continue
        position = found + len(line[0])
        first = raw.FPDFText_GetCharIndexFromTextIndex(layer, found)
        rects = [layer.get_rect(index) for index in range(layer.count_rects(max(0, first), len(line[0])))]
        if points := [place.to_bitmap(*point) for rect in rects for point in (rect[:2], rect[2:])]:
            xs, ys = zip(*points, strict=True)
            yield line.start(), line.end(), (min(xs) - 2, min(ys) - 2, max(xs) + 2, max(ys) + 2)


@contextmanager
def _opened(data: bytes, deadline: Deadline) -> Iterator[pdfium.PdfDocument]:
    if not _PDFIUM.acquire(timeout=deadline.remaining):
        raise deadline.expired("Reading the PDF")
    try:
        with pdfium.PdfDocument(data[max(0, data.find(b"%PDF-")) :]) as document:
            yield document
    except (pdfium.PdfiumError, ValueError, ZeroDivisionError) as error:
        if getattr(error, "err_code", None) == raw.FPDF_ERR_PASSWORD:
            raise ImageError("The PDF needs a password. Send a copy without one.") from error
        raise ImageError("The PDF is truncated or damaged. Save or send it again.") from error
    finally:
        _PDFIUM.release()


def _boxes(grey: np.ndarray) -> tuple[Box, ...]:
    """Around everything with an edge, leaving out long straight lines: a table's rules are no reason to run OCR."""
    edges = (cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) > 3).astype(np.uint8)
    across, down = (cv2.morphologyEx(edges, cv2.MORPH_OPEN, np.ones(shape, np.uint8)) for shape in ((1, 41), (41, 1)))
    # The dense edges of a photo look like rules too, but unlike rules they are thick.
    thick = cv2.morphologyEx(edges, cv2.MORPH_OPEN, np.ones((13, 13), np.uint8))
    marks = cv2.bitwise_or(cv2.subtract(edges, cv2.bitwise_or(across, down)), thick)
    stats = cv2.connectedComponentsWithStats(cv2.dilate(marks, np.ones((25, 41), np.uint8)))[2][1:]
    boxes = [(int(left), int(top), int(left + width), int(top + height)) for left, top, width, height, _ in stats]
    if len(boxes) <= MAX_REGIONS:
        return tuple(boxes)
    lefts, tops, rights, bottoms = zip(*boxes, strict=True)
    return ((min(lefts), min(tops), max(rights), max(bottoms)),)
