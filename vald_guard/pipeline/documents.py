"""A whole PDF: its pages' reports summed up, the answer about it, and the PDF that is rebuilt from their copies."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

from vald_guard.images.fitting import fair_share, fitted
from vald_guard.images.pdf_writing import CheckedPage, write_pdf
from vald_guard.images.picture import Encoded
from vald_guard.images.provider_limits import PDF_BYTES
from vald_guard.models.chat import look_at_all
from vald_guard.pipeline.request import Progress, Request
from vald_guard.pipeline.state import Protected
from vald_guard.report import Answer, Box, Report, gravest
from vald_guard.runtime.scheduler import SLOTS
from vald_guard.stages.shields.choice import with_shield

FITTED = "The pages' pictures have less detail, to keep the PDF within a provider's limit on size."


def document_report(pages: Sequence[Report]) -> Report:
    """A blocked file's reasons are only those of the pages that block it."""
    action = gravest(*(page.action for page in pages))
    numbers: dict[str, list[str]] = {}
    for page in pages:
        for reason in page.reasons if action != "block" or page.action == "block" else ():
            numbers.setdefault(reason, []).append(str(page.page))
    timings: Counter[str] = Counter()
    for page in pages:
        timings.update(page.timings_ms)
    shields = (shield for page in pages if page.shield for shield in page.shield.split("\n\n"))
    return Report.new(
        file_sha256=pages[0].file_sha256,
        action=action,
        reasons=[f"Page{'s' * (len(on) > 1)} {', '.join(on)}: {reason}" for reason, on in numbers.items()],
        threats=list(dict.fromkeys(threat for page in pages for threat in page.threats)),
        findings=[finding for page in pages for finding in page.findings],
        early=max((page.early for page in pages if page.early), key=lambda early: early.score, default=None),
        shield=None if action == "block" else "\n\n".join(dict.fromkeys(shields)) or None,
        model_calls=sum(page.model_calls for page in pages),
        stages=list(timings),
        timings_ms={stage: round(total, 2) for stage, total in timings.items()},
        pages=list(pages),
    )


def protected_document(pages: Sequence[Protected], original_bytes: int) -> Protected:
    if any(page.image is None for page in pages):
        return Protected(report=document_report([page.report for page in pages]), pages=tuple(pages))
    pdf = rebuilt(pages, pdf_allowance(original_bytes))
    report = document_report([page.report for page in pages])
    report.reasons += [pdf.note] if pdf.note else []
    return Protected(report=report, pages=tuple(pages), pdf=pdf)


def answer_about_pages(pages: Sequence[Protected], request: Request) -> Answer:
    """One call to the model, with every page's copy and text."""
    assert request.delivery
    report, tell = document_report([page.report for page in pages]), request.on_progress or (lambda _: None)
    if report.action == "block":
        tell(Progress(text=(text := report.refusal)))
    else:
        parts = [part for page in pages for part in page.parts]
        question = with_shield(request.delivery.question(request.words), report.shield)
        on_piece = (lambda piece: tell(Progress(text=piece))) if request.on_progress else None
        text = request.deadline.run(
            partial(look_at_all, request.delivery.model, parts, question, on_piece), "The model"
        )
    tell(Progress(stage="delivery", report=report))
    return Answer(text=text, report=report)


def pdf_allowance(original_bytes: float) -> float:
    return PDF_BYTES if original_bytes <= PDF_BYTES else math.inf


def rebuilt(pages: Sequence[Protected], max_bytes: float) -> Encoded:
    """Its `note` says if pages were made smaller to fit."""
    checked = [_checked_page(page) for page in pages]
    whole, sizes = write_pdf(checked), [len(page.picture.data) for page in checked]
    if len(whole.data) <= max_bytes:
        return whole
    share = fair_share(sizes, max_bytes - (len(whole.data) - sum(sizes)))
    with ThreadPoolExecutor(SLOTS) as pool:
        pictures = pool.map(lambda page: fitted(page.picture, share, may_shrink=True), checked)
        smaller = [replace(page, picture=picture) for page, picture in zip(checked, pictures, strict=True)]
    return replace(write_pdf(smaller), note=FITTED)


def _checked_page(page: Protected) -> CheckedPage:
    assert page.image and page.record
    observations, picture = page.record.observations, page.image
    lines: list[tuple[str, Box]] = []
    if layer := observations.text_layer_without(page.record.edits.erased):
        boxes = {start: observations.box_around([outline]) for (start, _), outline in layer.lines}
        box: Box = (0, 0, observations.image.width, 16)
        for line in (line for line in re.finditer(r"[^\n\x02]+", layer.text) if line[0].strip()):
            # A line whose place isn't known lies just under the one before it.
            box = boxes.get(line.start()) or (box[0], box[1] + 1, box[2], box[3] + 1)
            lines.append((line[0] + "-" * layer.text.startswith("\x02", line.end()), box))
    if picture.mime_type != "image/jpeg":
        picture = Encoded.jpeg(picture.decode(), 90, full_colour=True)
    return CheckedPage(picture, (observations.image.width, observations.image.height), lines)
