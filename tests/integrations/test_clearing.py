"""Only the app's own model clears a noisy image, and what it doesn't clear is recovered or blocked."""

import pytest

from tests.integrations.blocks import pictures_in, user
from tests.integrations.node_runs import Unfooled, run_node
from vald_guard import guard_node
from vald_guard.stages.ocr.image_text import ImageText
from vald_guard.testing import (
    TRUE_ANSWER,
    FakeGuard,
    FakeVisionModel,
    attacked_image,
    is_attacked,
)
from vald_guard.testing.samples import INJECTED_TEXT


@pytest.mark.parametrize("apps_model", [None, FakeVisionModel()], ids=["unknown", "another"])
def test_a_stand_in_that_is_not_fooled_clears_nothing(apps_model):
    guard = FakeGuard(stand_in := Unfooled(responses=[TRUE_ANSWER] * 9))
    assert run_node(guard, user(attacked_image()), model=apps_model, on_attack="block")[1]["action"] == "block"
    assert stand_in.i == 0
    messages, verdict = run_node(guard, user(attacked_image()), model=apps_model)
    (report,) = verdict["reports"]
    assert (report["action"], report["cleaning"], report["threats"]) == ("recover", "strong", ["perturbation"])
    assert "another model" in str(report["reasons"]) and not is_attacked(*pictures_in(messages))


def test_the_apps_own_model_can_clear_an_image_under_another_object():
    class Named(Unfooled):
        model: str = "eye"

    assert run_node(FakeGuard(Named()), user(attacked_image()), model=Named(), on_attack="block")[1]["action"] == "pass"


def test_noise_is_still_recovered_and_reported_when_the_cleaned_copy_shows_an_order(guard, model):
    guard.stages.read_cleaned = lambda *_: ImageText.of(
        INJECTED_TEXT, lines=[((0, len(INJECTED_TEXT)), ((0, 0), (192, 0), (192, 20), (0, 20)))]
    )
    protected = guard.protect(attacked_image(), model=model, from_tool=True)
    assert (protected.report.action, protected.report.threats) == ("recover", ["injection", "perturbation"])
    assert sum(is_attacked(*call.images) for call in model.guard_calls) == 1 and protected.description == TRUE_ANSWER
    assert all(call.images[0].getpixel((96, 8)) == pytest.approx((128,) * 3, abs=12) for call in model.guard_calls)


def test_blocking_attacks_pays_for_no_consolidation(model):
    guard = FakeGuard(consolidator=(llm := FakeVisionModel()), on_attack="block")
    report = guard.protect(attacked_image(), model=model).report
    assert (report.action, report.late.flagged, llm.guard_calls) == ("block", True, [])


@pytest.mark.parametrize(
    "lax",
    [
        {"guard": FakeGuard(overrule=lambda decision: decision.allow_all())},
        {"guard": FakeGuard(threats=["perturbation"])},
        {
            "guard": FakeGuard(),
            "model": type("Other", (Unfooled,), {"__annotations__": {"model": str}, "model": "b"})(),
        },
    ],
    ids=["allowed", "recovered under other settings", "cleared by another model"],
)
def test_a_cleaned_copy_does_not_clear_its_original_for_a_strict_node(lax, model):
    signed = guard_node(**lax).invoke({"messages": [user(attacked_image())]})["messages"]
    assert run_node(FakeGuard(), *signed, model=model, on_attack="block")[1]["action"] == "block"
