"""The process that runs PDFium. It is sent a file, and then the number of each page that is wanted."""

import re
from collections.abc import Iterator
from typing import Any

import ormsgpack
import pypdfium2 as pdfium
from pypdfium2 import raw

from vald_guard.images.pdf_limits import DPI, MAX_PAGE_TEXT, PAGE_SECONDS
from vald_guard.images.provider_limits import SIDE_AMONG_MANY
from vald_guard.runtime.workers import serve

SEARCHED = 4000
"""How many characters further on a line is looked for in the text layer, which keeps the work linear."""


class Reader:
    def __init__(self) -> None:
        self._document: pdfium.PdfDocument | None = None

    def __call__(self, request: bytes) -> bytes:
        try:
            answer = self._open(request) if self._document is None else _page(self._document[int(request) - 1])
        except (pdfium.PdfiumError, ValueError, ZeroDivisionError) as error:
            answer = {"error": "password" if getattr(error, "err_code", None) == raw.FPDF_ERR_PASSWORD else "damaged"}
        return ormsgpack.packb(answer)

    def _open(self, file: bytes) -> dict[str, Any]:
        self._document = pdfium.PdfDocument(file[max(0, file.find(b"%PDF-")) :])
        self._document.init_forms()
        return {"pages": len(self._document)}


def _page(page: pdfium.PdfPage) -> dict[str, Any]:
    layer = page.get_textpage()
    if layer.count_chars() > MAX_PAGE_TEXT:
        return {"error": "long"}
    # PDFium rounds a page's size up.
    bitmap = page.render(scale=min(DPI / 72, (SIDE_AMONG_MANY - 0.01) / max(page.get_size())))
    pixels, text = bitmap.to_pil().convert("RGB"), layer.get_text_bounded().replace("\r\n", "\n").strip()
    lines = list(_lines(text, layer, bitmap.get_posconv(page)))
    return {"size": pixels.size, "pixels": pixels.tobytes(), "text": text, "lines": lines}


def _lines(text: str, layer: pdfium.PdfTextPage, place: pdfium.PdfPosConv) -> Iterator[tuple[Any, ...]]:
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


if __name__ == "__main__":
    serve(Reader(), seconds=PAGE_SECONDS)
