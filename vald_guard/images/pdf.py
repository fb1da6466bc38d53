"""A PDF as a model takes it in: a picture and the text of each page.

PDFium can't be interrupted, and a few bytes can cost it gigabytes. So each document gets a process of its own.
"""

import hashlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import ormsgpack
from PIL import Image

from vald_guard.errors import ImageError
from vald_guard.images.pdf_limits import MAX_PAGE_TEXT, PAGE_SECONDS, WORKER_BYTES
from vald_guard.images.picture import CHECK_BYTES_PER_PIXEL, LazyPicture, Page, Picture
from vald_guard.runtime.deadline import Deadline
from vald_guard.runtime.locks import lazy
from vald_guard.runtime.memory import Lease, MemoryBudget, reserve
from vald_guard.runtime.workers import Worker, WorkerStopped

IDLE_BYTES = 80_000_000
"""A worker that keeps more than this, besides the file, is started anew for the next page."""

_ERRORS = {
    "password": "The PDF needs a password. Send a copy without one.",
    "damaged": "The PDF is truncated or damaged. Save or send it again.",
    "long": f"A page of the PDF is over the limit of {MAX_PAGE_TEXT:,} characters. Split it into more pages.",
    "costly": f"A page of the PDF is too complex: it takes over {PAGE_SECONDS} s "
    f"or {WORKER_BYTES // 10**6} MB to draw. Send its pages as images.",
}


def is_pdf(data: bytes) -> bool:
    """Some readers take a header anywhere, but a text file may merely mention one."""
    start = data.find(b"%PDF-")
    return start == 0 or (start > 0 and data.find(b"endobj", start) > 0)


class Pdf:
    """Read one page at a time, so that a long document holds little memory. Nothing is read until it is needed."""

    def __init__(self, read: Callable[[], bytes]) -> None:
        self._read = read
        self._worker: Worker | None = None
        self._pages, self._is_closed = 0, False

    def __enter__(self) -> "Pdf":
        return self

    def __exit__(self, *_: object) -> None:
        self._is_closed = True
        self._stop()

    @lazy
    def sha256(self) -> str:
        return hashlib.sha256(self._read()).hexdigest()

    def count_pages(self, memory: MemoryBudget) -> int:
        lease = Lease(memory)
        try:
            with lease.in_use():
                self._call(None)
        finally:
            lease.close()
        if not self._pages:
            raise ImageError("The PDF has no pages. Save or send it again.")
        return self._pages

    def pictures(self, count: int, key: str | None = None) -> tuple[LazyPicture, ...]:
        """`key` stands for the file."""
        return tuple(LazyPicture(partial(self.page, n), key and (key, n)) for n in range(1, count + 1))

    def page(self, number: int) -> Picture:
        """Counted from 1."""
        answer = self._call(number)
        pixels = Image.frombytes("RGB", answer["size"], answer["pixels"])
        lines = tuple((start, end, tuple(box)) for start, end, box in answer["lines"])
        reserve(self._idle_bytes() + CHECK_BYTES_PER_PIXEL * pixels.width * pixels.height)
        return Picture(pixels, file_sha256=self.sha256, page=Page(number=number, text=answer["text"], lines=lines))

    def _call(self, number: int | None) -> Any:
        """With no page's number, the file is only opened."""
        max_bytes = WORKER_BYTES + 2 * len(self._read())
        reserve(max_bytes)
        try:
            if (worker := self._worker) is None:
                worker = self._worker = Worker(str(Path(__file__).with_name("pdf_worker.py")), max_bytes=max_bytes)
                self._pages = _ask(worker, self._read())["pages"]
            answer = None if number is None else _ask(worker, str(number).encode())
        except BaseException:
            self._stop()
            raise
        if self._is_closed or worker.bytes_used > self._idle_bytes():
            self._stop()
        return answer

    def _idle_bytes(self) -> int:
        return IDLE_BYTES + 2 * len(self._read())

    def _stop(self) -> None:
        worker, self._worker = self._worker, None
        if worker:
            worker.close()


def _ask(worker: Worker, request: bytes) -> Any:
    try:
        data = worker.call(request, Deadline.current(), seconds=PAGE_SECONDS, what="Reading the PDF")
    except WorkerStopped as error:
        raise ImageError(_ERRORS["costly"]) from error
    if "error" in (answer := ormsgpack.unpackb(data)):
        raise ImageError(_ERRORS[answer["error"]])
    return answer
