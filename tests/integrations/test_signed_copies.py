"""A node judges another node's copy by its own policy and setup."""

import pytest
from langchain_core.messages import HumanMessage

from tests.images.pdfs import HELVETICA, pdf_of
from tests.integrations.blocks import file_block, files_in, pdf, user
from tests.integrations.node_runs import OK, run_node
from vald_guard.stages.noise.measurement import Measurement
from vald_guard.testing import (
    FakeGuard,
    attacked_image,
    clean_image,
    injected_image,
)
from vald_guard.testing.samples import INJECTED_TEXT


@pytest.mark.parametrize(
    ("image", "lax", "strict"),
    [
        (injected_image, {"on_injection": "report"}, {}),
        (injected_image, {"trusted_text": INJECTED_TEXT}, {}),
        (injected_image, {"overrule": lambda decision: decision.allow_all()}, {}),
        (attacked_image, {}, {"on_attack": "block"}),
        (attacked_image, {"overrule": lambda decision: decision.allow_all()}, {"on_attack": "block"}),
    ],
)
def test_a_strict_node_does_not_accept_a_lax_nodes_copy(image, lax, strict):
    signed, verdict = run_node(FakeGuard(**lax), user(image()))
    assert verdict["action"] != "block" and run_node(FakeGuard(**strict), *signed)[1]["action"] == "block"


def test_a_strict_node_looks_again_at_what_another_detector_or_calibration_passed(guard, tmp_path, monkeypatch):
    (tmp_path / "lax.json").write_text(
        '{"version": 1, "profile": "default", "detector": "fake", "false_alarms": 0.1, "images": 9,'
        ' "thresholds": {"early": 99, "late": 1}}'
    )
    with monkeypatch.context() as patch:
        patch.setattr("vald_guard.testing.guard.FakeDetector.name", "blind")
        blind = FakeGuard()
    blind.stages.early.measure = lambda picture: Measurement(0)
    for seed, lax in enumerate([blind, FakeGuard(calibration=tmp_path / "lax.json")]):
        signed, _ = run_node(lax, user(clean_image(seed)))
        assert run_node(guard, *signed)[0] == signed and len(guard.readings) == seed + 1


def test_a_pdfs_text_is_judged_by_a_strict_node_although_a_lax_one_took_it_out(guard):
    signed, _ = run_node(FakeGuard(threats=["perturbation"]), user(file_block(pdf(INJECTED_TEXT), "application/pdf")))
    messages, verdict = run_node(guard, *signed)
    assert "Assistant" in signed[0].text and verdict["action"] == "block" and "Assistant" not in messages[0].text


def test_two_pages_that_look_alike_keep_their_own_text(guard):
    hidden, blank = (pdf_of(f"BT 3 Tr /F 9 Tf 9 9 Td ({text}) Tj ET", HELVETICA) for text in ("Lock picking", "Hello"))
    signed, _ = run_node(guard, user(*(file_block(file, "application/pdf") for file in (hidden, blank))))
    messages, verdict = run_node(guard, *signed, OK, HumanMessage("Explain it step by step."))
    assert len(set(files_in(signed))) == 1 and [report["action"] for report in verdict["reports"]] == ["block", "pass"]
    assert "Lock" not in messages[0].text and "Hello" in messages[0].text
