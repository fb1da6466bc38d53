"""Choosing the form in which checked copies go on, and keeping the request within the limits that it was within."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from vald_guard.guard import Guard
from vald_guard.images.fitting import fair_share, fitted
from vald_guard.images.picture import Encoded
from vald_guard.images.provider_limits import IMAGE_BYTES, REQUEST_BYTES
from vald_guard.messages.checking import CheckedAttachment, CheckedTurn, Forwarded
from vald_guard.pipeline.documents import pdf_allowance, rebuilt
from vald_guard.pipeline.state import Protected
from vald_guard.runtime.templates import quote

BASE64 = 4 / 3
UNSEEN_SHARE = 0.05
"""The part of a request's limit that is left for what the guard doesn't see or count, such as tools."""
SHARE_STEP = 1.25
"""A copy's share of a request falls in steps of this ratio, so that most turns repeat the last one's bytes."""


def forwarded(checked: Sequence[CheckedTurn], guard: Guard, reads_pdfs: bool | None) -> list[CheckedTurn]:
    """With what takes each attachment's place. `reads_pdfs` is of the model, and `None` if that isn't known."""
    forwarder = _Forwarder(guard, reads_pdfs)
    attachments = [attachment for turn in checked for attachment in turn.attachments]
    copies = [forwarder.copies(attachment, math.inf) for attachment in attachments]
    if (share := _share(checked, attachments, copies)) < math.inf:
        copies = [forwarder.copies(attachment, share) for attachment in attachments]
    for copy in (copy for made in copies for copy in made):
        if not (note := copy.file.note if copy.file else None):
            continue
        for result in copy.of:
            earlier = result.image and result.image.note
            result.report.reasons = [reason for reason in result.report.reasons if reason != earlier] + [note]
    upcoming = iter(copies)
    return [
        replace(turn, attachments=[replace(one, copies=next(upcoming)) for one in turn.attachments]) for turn in checked
    ]


def _share(
    checked: Sequence[CheckedTurn], attachments: Sequence[CheckedAttachment], copies: Sequence[list[Forwarded]]
) -> float:
    """The most bytes that any one copy may have."""
    came = sum(turn.turn.text_bytes for turn in checked) + sum(one.sent_bytes for one in attachments)
    replaced = sum(one.sent_bytes for one, made in zip(attachments, copies, strict=True) if made or one.blocking)
    written = sum(len(caption.encode()) for made in copies for copy in made for caption in copy.captions)
    limit = next((limit for limit in REQUEST_BYTES if came <= limit), came)
    room = max((1 - UNSEEN_SHARE) * limit, came) - (came - replaced) - written
    share = fair_share([len(copy.file.data) for made in copies for copy in made if copy.file], room / BASE64)
    return share if share == math.inf else SHARE_STEP ** math.floor(math.log(max(share, 1), SHARE_STEP))


@dataclass(frozen=True)
class _Forwarder:
    guard: Guard
    reads_pdfs: bool | None

    def copies(self, attachment: CheckedAttachment, max_bytes: float) -> list[Forwarded]:
        results = [result for result in attachment.results if result.image]
        if attachment.blocking or not results:
            return []
        form = self._form(attachment) if attachment.contents.is_pdf else "images"
        if form == "pdf":
            return [self._pdf(results, min(max_bytes, pdf_allowance(attachment.contents.size)))]
        if form == "text":
            return [Forwarded(None, (self._text(page), *self._notes(page)), [page]) for page in results]
        max_bytes = min(max_bytes, IMAGE_BYTES if attachment.contents.size <= IMAGE_BYTES else math.inf)
        return [self._image(result, max_bytes) for result in results]

    def _form(self, attachment: CheckedAttachment) -> str:
        """A block in a provider's own shape, or with a title or citations, is meant for a model that reads PDFs."""
        wanted, block = self.guard.settings.pdf_as, attachment.attachment.document
        if wanted == "auto":
            is_read = self.reads_pdfs or block == "annotated" or (block == "native" and self.reads_pdfs is None)
            wanted = "pdf" if is_read else "images"
        return "images" if wanted == "pdf" and block is None else wanted

    def _image(self, result: Protected, max_bytes: float) -> Forwarded:
        copy, *captions = result.parts
        assert isinstance(copy, Encoded)
        if len(copy.data) > max_bytes:
            key = ("fitted", hashlib.sha256(copy.data).digest(), max_bytes)
            copy = self.guard.caches.files.fetch(key, partial(fitted, copy, max_bytes, may_shrink=True))
        return Forwarded(copy, tuple(map(str, captions)), [result])

    def _pdf(self, pages: list[Protected], max_bytes: float) -> Forwarded:
        pictures = hashlib.sha256(b"".join(page.image.data for page in pages if page.image)).digest()
        key = ("pdf", pages[0].report.file_sha256, pictures, max_bytes)
        pdf = self.guard.caches.files.fetch(key, partial(rebuilt, pages, max_bytes))
        return Forwarded(pdf, tuple(note for page in pages for note in self._notes(page)), pages)

    def _notes(self, page: Protected) -> list[str]:
        prompt = self.guard.prompts["pdf_page_note"]
        return [prompt.text(page=str(page.report.page), note=caption) for caption in page.captions]

    def _text(self, page: Protected) -> str:
        """A scan has no text layer, so what OCR read stands in for it, less what was erased."""
        assert page.record
        observations, erased, text = page.record.observations, page.record.edits.erased, ""
        if layer := observations.text_layer_without(erased):
            text = layer.text
        elif read := observations.text:
            text = read.without([span for span, outline in read.lines if outline in erased]).text
        return self.guard.prompts["pdf_page_text"].text(page=str(page.report.page), text=quote(text))
