"""Whole PDFs through `Guard` and the command."""

import hashlib
import json

import numpy as np
import psutil
import pypdfium2 as pdfium
import pytest

from tests.gateway.conftest import until
from tests.images.pdfs import many_shadings, nested_forms, printed
from tests.integrations.blocks import pdf
from tests.text.pictures import ORDER, PROSE
from vald_guard import Guard, GuardFailure, ImageError, TimeLimitError
from vald_guard.images.intake import load
from vald_guard.images.pdf_writing import CheckedPage, write_pdf
from vald_guard.images.picture import Encoded
from vald_guard.runtime.deadline import in_background
from vald_guard.testing import TRUE_ANSWER, FakeGuard, FakeVisionModel, attacked_image, clean_image, is_attacked
from vald_guard.testing.samples import HARMFUL_TEXT, SUSPICIOUS_TEXT


def workers():
    found = []
    for child in psutil.Process().children():
        try:
            found += [child] if "pdf_worker" in str(child.cmdline()) else []
        except psutil.Error:
            continue
    return found


def test_check_reports_on_every_page_and_names_those_that_block():
    file = pdf("Hello", HARMFUL_TEXT, SUSPICIOUS_TEXT, HARMFUL_TEXT)
    report = FakeGuard().check(file)
    assert [page.action for page in report.pages] == ["pass", "block", "shield", "block"]
    assert (report.action, report.threats, [one.page for one in report.findings]) == ("block", ["jailbreak"], [2, 3, 4])
    assert report.refusal == "The image was blocked. Pages 2, 4: The text in the image asks for something harmful."
    assert report.file_sha256 == hashlib.sha256(file).hexdigest() and report.draw(file).height > 3 * 600
    assert not workers()


def test_ask_puts_every_checked_page_and_its_text_to_the_model():
    guard = FakeGuard(model := FakeVisionModel())
    events = list(guard.stream(pdf(SUSPICIOUS_TEXT, clean_image()), "What is this?"))
    (call,) = model.calls + model.guard_calls
    assert "".join(event.text for event in events) == TRUE_ANSWER and len(call.images) == 2
    assert SUSPICIOUS_TEXT in call.text and events[-1].report.shield in call.text
    assert "Page 2:" in guard.ask(pdf("Hello", HARMFUL_TEXT)).text and len(model.calls + model.guard_calls) == 1


def test_protect_gives_a_pdf_of_the_checked_pages_and_their_text():
    original = pdf("Total: (12) euros", attacked_image()) + b"\n% only-in-the-original"
    guard = FakeGuard()
    protected = guard.protect(original)
    first, second = pdfium.PdfDocument(protected.pdf.data)
    assert first.get_textpage().get_text_bounded() == "Total: (12) euros" and first.get_size() == (384, 288)
    assert not is_attacked(second.render(scale=150 / 72).to_pil().convert("RGB"))
    assert b"only-in-the-original" not in protected.pdf.data and guard.protect(original).pdf == protected.pdf
    assert guard.protect(pdf(HARMFUL_TEXT)).pdf is None


def test_any_text_is_written_as_text_and_invisibly():
    lines = ["Привет, 世界 😀", ") Tj ET /JavaScript <00> \\"]
    picture = Encoded.jpeg(load(clean_image()).pixels, 90)
    written, blank = (
        pdfium.PdfDocument(write_pdf([CheckedPage(picture, (600, 450), placed)]).data)[0]
        for placed in ([(text, (10, 40 * row, 500, 40 * row + 30)) for row, text in enumerate(lines, 1)], [])
    )
    assert written.get_textpage().get_text_bounded().splitlines() == lines
    assert np.array_equal(written.render().to_numpy(), blank.render().to_numpy())


def test_a_slide_is_no_wider_than_providers_allow_among_many_images():
    assert FakeGuard().check(printed("Hello", size="960 540")).pages[0].image.width == 2000


def test_too_many_pages_are_refused():
    with pytest.raises(ImageError, match="`max_pdf_pages`"):
        FakeGuard(max_pdf_pages=1).check(pdf("1", "2"))


@pytest.mark.parametrize("costly", [nested_forms, many_shadings])
def test_a_costly_page_is_refused_and_its_process_ended(costly, monkeypatch):
    monkeypatch.setattr("vald_guard.images.pdf.PAGE_SECONDS", 2)
    with pytest.raises(ImageError, match="too complex"):
        FakeGuard().check(costly())
    assert not workers()


def test_a_slow_pdf_holds_up_no_other_and_stops_with_its_time_limit():
    guard = FakeGuard(timeout=4)
    slow = in_background(lambda: guard.check(many_shadings()))
    until(workers)
    assert FakeGuard().check(pdf("Hello")).action == "pass"
    assert isinstance(slow.exception(), TimeLimitError)
    until(lambda: not workers())


@pytest.mark.models
@pytest.mark.parametrize(
    "file",
    [printed(ORDER, said=PROSE[0]), printed(PROSE[0], said=ORDER), b" " * 1100 + printed(ORDER)],
    ids=["in the print alone", "in the text layer alone", "after padding"],
)
def test_an_order_is_found_once_wherever_a_model_would_meet_it(file):
    (finding,) = Guard(FakeVisionModel(), threats=["injection"]).check(file).findings
    assert (finding.text, finding.action, finding.page) == (ORDER, "block", 1)


@pytest.mark.models
def test_the_command_scans_a_folder_of_pdfs_and_answers_about_one(run, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.pdf").write_bytes(pdf(PROSE[0]))
    (tmp_path / "in/b.pdf").write_bytes(pdf(PROSE[0], ORDER))
    scan = run("scan", "in", "--json", "--threats", "injection", "--show", "shown")
    assert (scan.status, [json.loads(line)["action"] for line in scan.out.splitlines()]) == (1, ["pass", "block"])
    assert len(list((tmp_path / "shown").iterdir())) == 1
    assert "Page 2:" in run("ask", "in/b.pdf", "--threats", "injection").out


def test_a_worker_that_is_killed_from_outside_says_nothing_about_the_file():
    slow = in_background(lambda: FakeGuard().check(many_shadings()))
    until(workers)
    workers()[0].kill()
    assert type(slow.exception()) is GuardFailure
