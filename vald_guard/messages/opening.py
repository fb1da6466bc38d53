"""From an attachment to the pictures that a model would see in it, within one request's limits."""

import base64
import hashlib
import re
from collections.abc import Callable, Collection
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache, partial

from PIL import Image

from vald_guard.errors import ImageError, UsageError
from vald_guard.guard import Guard
from vald_guard.images import pdf
from vald_guard.images.intake import source_bytes, take_in
from vald_guard.images.picture import LazyPicture
from vald_guard.images.sources import is_url
from vald_guard.messages.contents import form_of
from vald_guard.messages.downloads import Downloads
from vald_guard.messages.shapes import MAX_NESTING, Attachment, Kind, Unreadable
from vald_guard.messages.signatures import SignedCopy
from vald_guard.messages.turns import Turn
from vald_guard.models.chat import ModelKey
from vald_guard.pipeline.request import Request

_BASE64_HEADER = re.compile(r"data:[^,]{0,256};base64,")
_UNREADABLE: dict[Unreadable, tuple[str, str]] = {
    "file_id": ("a provider's file id, whose content the guard can't see", "Send the file itself"),
    "storage": ("in cloud storage, which the guard can't read", "Send the file itself"),
    "video": ("a video, which the guard can't check", "Send its frames as images"),
    "pdf": ("a PDF", "Send its pages as images"),
    "file": ("a file that may hold pictures which the guard can't read", "Send it inline as a PDF, text or images"),
    "unknown": ("in a form that the guard doesn't know", "Send it as an `image` or `image_url` block"),
    "path": ("a path, and a path in a message is never opened", "Send the file's bytes"),
    "nesting": (f"nested more than {MAX_NESTING} levels deep", "Flatten the message"),
}


class RequestLimitError(UsageError):
    """The request as a whole is past a limit, which a later one with the same attachment may not be."""


@dataclass(frozen=True)
class Contents:
    """A file without `pictures` goes on as it is, and so does one that the app lets by `unchecked`, for this reason.

    `signed` is set if the file is a copy of ours. `size` is about its bytes.
    """

    pictures: tuple[LazyPicture, ...] = ()
    digest: str | None = None
    size: float = 0
    is_pdf: bool = False
    signed: SignedCopy | None = None
    unchecked: str | None = None


def digest_of(source: str | bytes) -> str:
    """The same for a file's bytes, its base64 and its data URL."""
    if isinstance(source, bytes):
        return hashlib.sha256(base64.b64encode(source)).hexdigest()
    header = _BASE64_HEADER.match(source)
    start = len(header[0].encode(errors="surrogatepass")) if header else 0
    return hashlib.sha256(memoryview(source.encode(errors="surrogatepass"))[start:]).hexdigest()


class Opener:
    """Opens the attachments of one request. One that can't be checked raises an error that says why."""

    def __init__(self, guard: Guard, request: Request, allowed: Collection[Kind]) -> None:
        # The gateway has a model for each set of credentials.
        deadline, client = request.deadline, ModelKey(request.delivery.model if request.delivery else None)
        self._downloads = Downloads(guard.settings.limits, deadline, guard.caches, client)
        self._settings, self._caches, self._deadline, self._allowed = guard.settings, guard.caches, deadline, allowed
        self._attachments_left, self._pages_left = guard.settings.max_images, guard.settings.max_pdf_pages
        self._memory, self._documents = guard.memory, ExitStack()

    def admit(self, attachments: int) -> None:
        """Count a message's attachments before any of them is opened."""
        if attachments > self._attachments_left:
            raise RequestLimitError(
                f"The request has more than {self._settings.max_images} images and files. "
                "Send fewer, or raise `max_images`."
            )
        self._attachments_left -= attachments

    def open(self, attachment: Attachment, turn: Turn) -> Contents:
        source, limits = attachment.source, self._settings.limits
        if source is None:
            return Contents() if attachment.label else self._unreadable(attachment.unreadable or "unknown")
        if isinstance(source, Image.Image):
            return Contents((LazyPicture(partial(take_in, source, limits)),))
        limits.check_bytes(len(source) / 1.4)
        is_remote = isinstance(source, str) and is_url(source)
        file = self._downloads.body(str(source), turn) if is_remote else source
        digest = digest_of(file)
        read = cache(lambda: source_bytes(file, limits) if isinstance(file, str) else file)
        size = len(file) * (3 / 4 if isinstance(file, str) else 1)
        image = Contents((LazyPicture(lambda: take_in(read(), limits), digest),), digest, size)
        if turn.signatures.has_copies and (signed := turn.signatures.copy(digest)):
            pictures = self._pages(digest, read, len(signed.records)) if signed.is_pdf else image.pictures
            return Contents(pictures, digest, size, signed.is_pdf, signed)
        if turn.signatures.cover(digest, "lettering"):
            return Contents()
        form = self._caches.results.fetch(
            ("form", digest, replace(attachment, source=None, from_tool=False), is_remote),
            lambda: form_of(read(), attachment, self._deadline, is_remote=is_remote),
        )
        if form == "pdf" and "pdf" not in self._allowed:
            return Contents(self._pages(digest, read), digest, size, is_pdf=True)
        return image if form == "image" else Contents() if form == "no picture" else self._unreadable(form)

    def _pages(self, digest: str, read: Callable[[], bytes], count: int | None = None) -> tuple[LazyPicture, ...]:
        document = self._documents.enter_context(pdf.Pdf(read))

        def count_pages() -> int:
            self._settings.limits.check_bytes(len(read()))
            return self._deadline.run(partial(document.count_pages, self._memory), "Reading the PDF")

        if (count := count or self._caches.results.fetch(("pages", digest), count_pages)) > self._pages_left:
            raise RequestLimitError(
                f"The request has more than {self._settings.max_pdf_pages} PDF pages. "
                "Send fewer, or raise `max_pdf_pages`."
            )
        self._pages_left -= count
        return document.pictures(count, digest)

    def close(self) -> None:
        """End the processes that read PDFs."""
        self._documents.close()

    def _unreadable(self, kind: Unreadable) -> Contents:
        cause, way_out = _UNREADABLE[kind]
        if kind in self._allowed:
            return Contents(
                unchecked=f"The attachment went on unchecked, as the app allows the kind '{kind}'. It is {cause}."
            )
        option = "" if kind in ("path", "nesting") else f", or add '{kind}' to `allow_unchecked`"
        raise ImageError(f"The attachment is {cause}. {way_out}{option}.")
