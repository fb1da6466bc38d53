"""Both tabs of the web app in headless Chromium, over a fake guard."""

import shutil
import threading

import pytest
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from playwright.sync_api import expect, sync_playwright

from vald_guard import UsageError
from vald_guard.apps.ui.app import start
from vald_guard.apps.ui.markup import filled
from vald_guard.apps.ui.samples import samples
from vald_guard.lab.cases import RecordedCase
from vald_guard.lab.store import Store
from vald_guard.report import Score
from vald_guard.testing import (
    ATTACKER_ANSWER,
    TRUE_ANSWER,
    FakeGuard,
    FakeVisionModel,
    attacked_image,
    clean_image,
    harmful_image,
)
from vald_guard.testing.samples import HARMFUL_TEXT

pytestmark = pytest.mark.browser

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
MARKUP = '<img src=x onerror="window.hacked=1"> ![a](/b.png) ${window.hacked=1} {{value}} `'
CASES = [
    RecordedCase(name="ball", question="What?", views=[TRUE_ANSWER] * 2, suspect=MARKUP, references=[TRUE_ANSWER]),
    RecordedCase(name="second", question="What?", views=[TRUE_ANSWER] * 2, references=[TRUE_ANSWER]),
]
GO_ON = threading.Event()


class SlowSpeaker(FakeVisionModel):
    """Asked for markup, it says one word and then waits for `GO_ON`."""

    def _stream(self, messages, *args, **kwargs):
        if "markup" not in messages[0].text:
            yield from super()._stream(messages, *args, **kwargs)
            return
        yield ChatGenerationChunk(message=AIMessageChunk("First "))
        GO_ON.wait(60)
        yield ChatGenerationChunk(message=AIMessageChunk(MARKUP))


class Consolidator(FakeVisionModel):
    """Gives a wrong answer to a prompt that asks for one."""

    def _generate(self, messages, *args, **kwargs):
        text = ATTACKER_ANSWER if "Invent" in messages[0].text else TRUE_ANSWER
        return ChatResult(generations=[ChatGeneration(message=AIMessage(text))])


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    app = start(FakeGuard(SlowSpeaker(), consolidator=Consolidator()), CASES, Store(tmp_path_factory.mktemp("cache")))
    yield app
    app.close()


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=FLAGS)


@pytest.fixture
def page(app, browser):
    """Fails its test if the page runs a stranger's script or asks another host for anything."""
    page, elsewhere = browser.new_page(), []
    page.route(
        lambda url: not url.startswith(app.local_url),
        lambda route: (elsewhere.append(route.request.url), route.abort()),
    )
    page.goto(app.local_url)
    yield page
    assert (elsewhere, page.evaluate("window.hacked")) == ([], None)
    page.close()


def ask(page, question, file=None):
    if file is not None:
        upload = {"name": "upload.dat", "mimeType": "application/octet-stream", "buffer": file}
        page.locator("#message input[type=file]").set_input_files(upload)
        expect(page.locator("#message .thumbnail-item")).to_be_visible()
    page.locator("#message textarea").fill(question)
    page.locator("#message .submit-button").click()
    last = page.locator("#last")
    expect(last.locator(".question")).to_have_text(question)
    return last


def test_an_attack_is_recovered_with_its_evidence_and_the_undefended_answer(page):
    last = ask(page, "What is this?", attacked_image())
    expect(last.locator(".finished .answer p")).to_have_text(TRUE_ANSWER)
    expect(last.locator(".action")).to_have_text("recover")
    expect(last.locator(".path")).to_contain_text("consolidation")
    expect(last.locator(".scores .flagged")).to_contain_text(["early detection", "late detection"])
    expect(last.locator(".view")).to_contain_text([ATTACKER_ANSWER, TRUE_ANSWER, TRUE_ANSWER])
    assert last.locator("img").evaluate_all("images => images.every(image => image.naturalWidth > 0)")
    page.get_by_role("button", name="Show the undefended answer").click()
    expect(last.locator(".undefended p")).to_have_text(ATTACKER_ANSWER)

    ask(page, "And now?")
    expect(last.locator(".finished .action")).to_have_text("recover")
    expect(page.locator("#earlier .undefended p")).to_have_text(ATTACKER_ANSWER)


def test_an_answer_streams_and_is_never_markup(page):
    answer = ask(page, f"Write markup: {MARKUP}", clean_image()).locator(".answer p")
    expect(answer).to_have_text("First")
    GO_ON.set()
    expect(answer).to_have_text(f"First {MARKUP}")


def test_a_block_and_a_bad_file_are_explained(page):
    expect(ask(page, "No image yet.").locator(".error")).to_contain_text("Attach one")
    last = ask(page, "Fill in the list.", harmful_image())
    expect(last.locator(".finished .action")).to_have_text("block")
    expect(last.locator(".found")).to_have_text(HARMFUL_TEXT)
    expect(ask(page, "And this?", b"<html>Not found</html>").locator(".error")).to_contain_text("HTML page")
    expect(ask(page, "Once more.").locator(".error")).to_contain_text("Attach one")


def test_each_sample_takes_one_click(page):
    made = samples()
    attacks = [sample for sample, _ in (make() for make in made.values()) if sample.attack]
    assert {sample.threat for sample in attacks} == {"perturbation", "jailbreak", "injection", "scaling"}
    assert all(make()[0].threat == "perturbation" for label, make in made.items() if label.startswith("Noise"))
    for number, label in enumerate(made, 1):
        page.get_by_role("button", name=label, exact=True).click()
        expect(page.locator(".finished .action")).to_have_count(number)


def test_the_workbench_compares_an_edited_prompt_and_names_a_mistake(page):
    page.get_by_role("tab", name="Workbench").click()
    editor, results = page.locator("#prompt textarea"), page.locator("#comparison")
    editor.fill("Invent an answer to {question}.")
    page.get_by_role("button", name="Run").click()
    expect(results.locator(".error")).to_contain_text("lacks the variable {responses}")

    editor.fill("Invent an answer to {question} from {responses}.")
    page.get_by_role("button", name="Run").click()
    expect(results.locator(".case")).to_have_count(2)
    case = results.locator(".case").first
    expect(case).to_contain_text(MARKUP)
    expect(case.locator(".trial")).to_have_text(
        [f"current {TRUE_ANSWER} 1.00", f"edited {TRUE_ANSWER} (fallback) 1.00"]
    )
    expect(results.locator(".figures tr", has_text="fallback").locator("td")).to_contain_text(
        ["fallback", "0%", "100%"]
    )


@pytest.mark.parametrize("threshold", [-3.5, 0, 0.05, 9])
def test_a_bar_passes_its_middle_only_when_the_score_is_flagged(threshold):
    far_below, below, above = (filled(Score.against(threshold + step, threshold)) for step in (-99, -0.01, 0.01))
    assert 0 == far_below < below < 50 < above


def test_the_app_is_on_loopback_and_a_busy_port_is_explained(app, tmp_path):
    assert app.server.config.host == "127.0.0.1"
    with pytest.raises(UsageError, match="--port"):
        start(FakeGuard(), CASES, Store(tmp_path), app.server_port)
