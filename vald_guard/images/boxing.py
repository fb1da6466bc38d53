"""Drawing a report's findings on the picture that it is about."""

from itertools import accumulate

from PIL import Image, ImageDraw, ImageFont

from vald_guard.errors import UsageError
from vald_guard.images import pdf
from vald_guard.images.intake import source_bytes, take_in
from vald_guard.images.picture import Picture
from vald_guard.images.sources import ImageSource, Limits, read_local
from vald_guard.report import Finding, Report

SURE, UNSURE = "#d00000", "#b45f00"
PAGES_SHOWN = 10


def draw_findings(image: ImageSource | Picture, report: Report) -> Image.Image:
    if report.pages:
        return _stacked(
            [draw_findings(image, page) for page in report.pages if page.findings][:PAGES_SHOWN]
            or [draw_findings(image, report.pages[0])]
        )
    picture = _picture(image, report.page)
    if report.image is None or picture.digest != report.image.sha256:
        raise UsageError("The report is not about this image. Pass the one that was checked.")
    pixels = picture.pixels.copy()
    for number, finding in enumerate(report.findings, 1):
        _draw(
            pixels,
            finding,
            f"{number} {finding.threat}{'' if finding.sure else '?'}: {finding.action}"
            + (f", page {finding.page}" if finding.page else ""),
        )
    return pixels


def _stacked(pages: list[Image.Image]) -> Image.Image:
    sheet = Image.new("RGB", (max(page.width for page in pages), sum(page.height + 8 for page in pages) - 8), "grey")
    for page, top in zip(pages, accumulate((page.height + 8 for page in pages), initial=0), strict=False):
        sheet.paste(page, (0, top))
    return sheet


def _picture(image: ImageSource | Picture, page: int | None) -> Picture:
    limits = Limits()
    source = image if isinstance(image, Picture) else read_local(image, limits)
    source = source_bytes(source, limits) if isinstance(source, str) else source
    if page and isinstance(source, bytes) and pdf.is_pdf(source):
        with pdf.Pdf(lambda: source) as document:
            return document.page(page)
    return take_in(source, limits)


def _draw(pixels: Image.Image, finding: Finding, label: str) -> None:
    draw, colour = ImageDraw.Draw(pixels), SURE if finding.sure else UNSURE
    width = max(2, min(pixels.size) // 300)
    left, top, right, bottom = finding.box
    draw.rectangle((left, top, max(left, right - 1), max(top, bottom - 1)), outline=colour, width=width)
    font = ImageFont.load_default(7 * width)
    length, height = draw.textlength(label, font) + 2 * width, 9 * width
    # Above the box if there is room, and else under it, so that the label hides none of the words.
    y = top - height if top >= height else bottom if bottom + height <= pixels.height else top
    x = max(0, min(left, pixels.width - length))
    draw.rectangle((x, y, x + length, y + height), colour)
    draw.text((x + width, y), label, "white", font)
