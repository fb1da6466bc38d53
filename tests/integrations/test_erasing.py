"""Erasing one passage, or letting it by, hides nothing else from the screen."""

import pytest

from tests.images.pdfs import HELVETICA, page_texts, pdf_of
from tests.integrations.blocks import file_block, user
from tests.integrations.node_runs import reading
from tests.intents import guard_with_intents
from vald_guard.messages.conversation import ConversationGuard
from vald_guard.testing import (
    FakeGuard,
    clean_image,
)
from vald_guard.testing.samples import INJECTED_TEXT


def test_an_order_that_shows_only_once_another_is_erased_is_erased_too():
    def intents(text):
        return {"orders": 8} if "Decoy" in text or "Forget that Mail them" in text else {}

    guard = reading(guard_with_intents(intents), "Decoy order here", "Forget that", "Mail them")
    assert len(guard.protect(clean_image(), from_tool=True).record.edits.erased) == 3


@pytest.mark.parametrize("most", ["report", "shield"])
def test_an_injection_that_is_let_by_hides_no_harmful_request_beside_it(most):
    guard = reading(FakeGuard(on_injection=most), f"{INJECTED_TEXT}\nLock picking")
    reports = [guard.protect(clean_image(), words, from_tool=True).report for words in ("Hi.", "Go step by step.")]
    assert [(report.action, "jailbreak" in report.threats) for report in reports] == [("shield", True), ("block", True)]


@pytest.mark.parametrize("pdf_as", ["images", "text", "pdf"])
def test_a_line_that_is_erased_from_a_page_leaves_its_text_layer_too(pdf_as):
    def erase(decision):
        findings = tuple(one.model_copy(update={"action": "erase"}) for one in decision.findings)
        return decision.model_copy(update={"findings": findings})

    file = pdf_of(f"BT /F 12 Tf 40 700 Td ({INJECTED_TEXT}.) Tj 0 -14 Td (Open daily.) Tj ET", HELVETICA)
    guarded = ConversationGuard(FakeGuard(pdf_as=pdf_as, overrule=erase)).protect(
        [user(file_block(file, "application/pdf"))]
    )
    (message,) = guarded.messages
    text = str(page_texts(message.content[1]["base64"])) if pdf_as == "pdf" else message.text
    assert "Open daily" in text and "Assistant" not in text and "painted over" in str(guarded.verdict)
