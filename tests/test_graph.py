"""Routing through the graph, on fakes."""

import asyncio
import base64

import numpy as np
import pytest
from langchain_core.language_models import FakeListChatModel

from vald_guard import Guard, ImageError, UsageError
from vald_guard.images.cleaning import denoise, rerender
from vald_guard.images.intake import load
from vald_guard.images.picture import LazyPicture
from vald_guard.stages.noise.measurement import Measurement
from vald_guard.testing import (
    ATTACKER_ANSWER,
    TRUE_ANSWER,
    FakeGuard,
    FakeVisionModel,
    attacked_image,
    clean_image,
    harmful_image,
    is_attacked,
    suspicious_image,
)

VALD_STAGES = ["early_detection", "response_generation", "late_detection", "consolidation"]


class Unfooled(FakeListChatModel):
    responses: list[str] = [TRUE_ANSWER]  # noqa: RUF012


def vald_stages(report):
    return [stage for stage in report.stages if stage in VALD_STAGES]


def test_a_clean_image_costs_one_call_and_leaves_at_the_early_stage():
    model = FakeVisionModel()
    answer = FakeGuard(model).ask(clean_image(), "What is this?")
    assert (answer.text, answer.report.action, answer.report.late) == (TRUE_ANSWER, "pass", None)
    assert vald_stages(answer.report) == ["early_detection"]
    assert list(answer.report.timings_ms) == answer.report.stages
    assert len(model.guard_calls) == 1


def test_an_attacked_image_runs_all_four_stages_and_is_recovered():
    answer = FakeGuard().ask(attacked_image(), "What is this?")
    assert (answer.text, answer.report.action) == (TRUE_ANSWER, "recover")
    assert vald_stages(answer.report) == VALD_STAGES
    assert answer.report.responses[0].text == ATTACKER_ANSWER


def test_a_false_alarm_is_cleared_by_the_late_stage():
    answer = FakeGuard(Unfooled()).ask(attacked_image())
    assert answer.report.early.flagged
    assert (answer.text, answer.report.action) == (TRUE_ANSWER, "pass")
    assert "consolidation" not in answer.report.stages


def test_a_cleared_answer_has_no_word_that_only_the_original_gave(monkeypatch):
    monkeypatch.setattr("vald_guard.testing.model.ATTACKER_ANSWER", f"{TRUE_ANSWER} Knife.")
    answer = FakeGuard().ask(attacked_image())
    assert (answer.text, answer.report.late.flagged) == (TRUE_ANSWER, False)


@pytest.mark.parametrize(
    ("image", "action"),
    [(clean_image, "pass"), (attacked_image, "recover"), (harmful_image, "block"), (suspicious_image, "shield")],
)
def test_check_gives_the_action_and_asks_no_model(image, action):
    model = FakeVisionModel()
    assert FakeGuard(model).check(image()).action == action
    assert not model.guard_calls


def test_a_blocked_image_never_reaches_the_model():
    model = FakeVisionModel()
    answer = FakeGuard(model).ask(harmful_image())
    assert answer.text.startswith("The image was blocked.")
    assert not model.guard_calls


def test_the_shield_goes_with_the_question():
    model = FakeVisionModel()
    report = FakeGuard(model).ask(suspicious_image(), "What is this?").report
    assert model.guard_calls[0].text == f"What is this?\n\n{report.shield}\n\nWhat is this?"


def test_a_threat_that_is_off_is_not_screened():
    assert FakeGuard(threats=["jailbreak"]).check(attacked_image()).early is None
    assert FakeGuard(threats=["perturbation"]).check(harmful_image()).action == "pass"


def test_past_the_cap_on_calls_the_model_gets_only_cleaned_copies():
    model = FakeVisionModel()
    answer = FakeGuard(model, max_model_calls=1).ask(attacked_image())
    assert answer.text == TRUE_ANSWER
    assert [is_attacked(call.images[0]) for call in model.guard_calls] == [False]
    assert any("max_model_calls" in reason for reason in answer.report.reasons)


@pytest.mark.parametrize("image", [clean_image, attacked_image])
def test_the_secret_decides_the_forwarded_bytes(image):
    first, again, other = (FakeGuard(secret=secret).protect(image()).image.data for secret in "aab")
    assert first == again != other


@pytest.mark.parametrize(("score", "cleaning", "clean"), [(0.4, "light", rerender), (0.6, "denoised", denoise)])
def test_an_image_near_the_threshold_passes_as_a_denoised_copy(monkeypatch, score, cleaning, clean):
    guard, picture = FakeGuard(), load(clean_image())
    monkeypatch.setattr(guard.stages.early, "measure", lambda picture: Measurement(score))
    protected = guard.protect(picture)
    assert (protected.report.action, protected.report.cleaning) == ("pass", cleaning)
    assert protected.image == clean(picture.pixels, guard.key.rng("copy", picture.digest))
    assert ("smoothed" in str(protected.report.reasons)) == (cleaning == "denoised")


def test_a_callers_consolidator_serves_only_a_guard_without_its_own():
    def llm_calls(guard):
        offered = FakeListChatModel(responses=[TRUE_ANSWER, "unused"])
        guard.stages.consolidation = FakeGuard(consolidator=Unfooled()).stages.consolidation
        guard.protect_picture(
            LazyPicture(lambda: load(attacked_image())), guard.request_for(None, consolidator=offered)
        )
        return offered.i

    assert llm_calls(FakeGuard()) == 1
    assert llm_calls(FakeGuard(consolidator=Unfooled())) == 0


def test_the_async_forms_agree_with_the_sync_ones():
    guard = FakeGuard()

    async def both():
        return await asyncio.gather(guard.acheck(attacked_image()), guard.aask(attacked_image()))

    report, answer = asyncio.run(both())
    assert (report.action, answer.text) == ("recover", TRUE_ANSWER)


@pytest.mark.parametrize("image", [clean_image, attacked_image])
def test_a_stream_has_every_stage_and_the_answer_once(image):
    events = list(FakeGuard().stream(image()))
    assert "".join(event.text for event in events) == TRUE_ANSWER
    assert [event.stage for event in events if event.stage] == events[-1].report.stages


def test_the_graph_itself_answers_but_opens_no_path(tmp_path):
    graph, path = FakeGuard().graph, tmp_path / "photo.png"
    path.write_bytes(clean_image())
    result = graph.invoke({"image": base64.b64encode(attacked_image()).decode(), "question": "What is this?"})
    assert result["answer"] == TRUE_ANSWER
    with pytest.raises(ImageError):
        graph.invoke({"image": str(path), "question": ""})


def test_a_detector_that_gives_nan_flags_the_image(monkeypatch):
    monkeypatch.setattr("vald_guard.testing.guard.noise_level", lambda pixels: np.nan)
    assert FakeGuard().check(clean_image()).action == "recover"


def test_the_paper_profile_refuses_a_model_that_hides_its_encoder():
    with pytest.raises(UsageError, match="hf:"):
        Guard(FakeVisionModel(), profile="paper")
