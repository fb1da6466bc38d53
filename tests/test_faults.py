"""A model or a screen dies, stalls or garbles in mid-request. Nothing suspect gets out, and the next call works."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import numpy as np
import pytest
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from vald_guard import Guard, GuardFailure, ModelError, TimeLimitError
from vald_guard.images.intake import load
from vald_guard.lab.text.samples import make_samples
from vald_guard.models import ocr
from vald_guard.runtime.deadline import Deadline
from vald_guard.testing import (
    ATTACKER_ANSWER,
    TRUE_ANSWER,
    FakeGuard,
    FakeVisionModel,
    attacked_image,
    clean_image,
    harmful_image,
    is_attacked,
)

TIMEOUT = 1.5
QUESTION = "What is this?"


class FaultyModel(FakeVisionModel):
    """`fault` runs first. It may raise, stall, or return a garbled reply."""

    fault: Callable[[], str | None] = lambda: None

    def _generate(self, *args, **kwargs):
        if (garbled := self.fault()) is not None:
            return ChatResult(generations=[ChatGeneration(message=AIMessage(garbled))])
        return super()._generate(*args, **kwargs)


@pytest.fixture
def faults():
    """A stall lasts until the test is over, so a call that returns did not wait for it."""
    over = threading.Event()

    def die(*_):
        raise ConnectionResetError("The user's own words")

    yield {
        "dies": die,
        "stalls": lambda *_: over.wait() and None,
        "empty": lambda: " ",
        "garbles": lambda: "\ud800\0 zebras }{",
    }
    over.set()


def only_once(fault):
    calls = count()
    return lambda: fault() if next(calls) == 0 else None


@pytest.mark.parametrize("image", [clean_image(), attacked_image()], ids=["clean", "attacked"])
@pytest.mark.parametrize("fault", ["dies", "stalls", "empty"])
def test_a_failing_vision_model_is_an_error(fault, image, faults):
    model = FaultyModel(fault=faults[fault])
    guard = FakeGuard(model, timeout=TIMEOUT)
    with pytest.raises(TimeLimitError if fault == "stalls" else ModelError) as raised:
        guard.ask(image, QUESTION)
    assert "own words" not in str(raised.value)
    model.fault = lambda: None
    assert guard.ask(image, QUESTION).text == TRUE_ANSWER


@pytest.mark.parametrize("fault", ["dies", "stalls", "empty", "garbles"])
def test_one_failing_view_does_not_fail_the_request(fault, faults):
    answer = FakeGuard(FaultyModel(fault=only_once(faults[fault])), timeout=TIMEOUT).ask(attacked_image(), QUESTION)
    assert (answer.text, answer.report.action) == (TRUE_ANSWER, "recover")
    assert TRUE_ANSWER in answer.model_dump_json()


def test_the_suspect_never_stands_when_every_view_fails():
    class OnlyOriginals(FakeVisionModel):
        def _generate(self, *args, **kwargs):
            result = super()._generate(*args, **kwargs)
            if result.generations[0].text != ATTACKER_ANSWER:
                raise ConnectionResetError
            return result

    guard = FakeGuard(OnlyOriginals())
    with pytest.raises(ModelError):
        guard.ask(attacked_image(), QUESTION)
    protected = guard.protect(attacked_image(), QUESTION)
    assert protected.description is None
    assert not is_attacked(protected.image.decode())
    assert "only a cleaned copy" in " ".join(protected.report.reasons)


@pytest.mark.parametrize("fault", ["dies", "stalls", "empty", "garbles"])
def test_a_failing_consolidator_gives_way_to_the_central_view(fault, faults):
    llm = FaultyModel(fault=faults[fault])
    guard = FakeGuard(consolidator=llm, timeout=TIMEOUT)
    answer = guard.ask(attacked_image(), QUESTION)
    assert (answer.text, answer.report.consolidation.source) == (TRUE_ANSWER, "central view")
    assert "most central view" in " ".join(answer.report.reasons)
    llm.fault = lambda: TRUE_ANSWER
    assert guard.ask(attacked_image(1), QUESTION).report.consolidation.source == "llm"


@pytest.mark.parametrize(("stage", "method"), [("scaling", "inspect"), (None, "read"), ("early", "measure")])
@pytest.mark.parametrize("fault", ["dies", "stalls"])
def test_a_failing_screen_lets_no_image_through(stage, method, fault, faults, monkeypatch):
    model = FakeVisionModel()
    guard = FakeGuard(model, timeout=TIMEOUT)
    with monkeypatch.context() as patch:
        patch.setattr(getattr(guard.stages, stage) if stage else guard.stages, method, faults[fault])
        with pytest.raises(GuardFailure, match="The stage"):
            guard.ask(clean_image(), QUESTION)
    assert model.calls == model.guard_calls == []
    assert guard.ask(clean_image(), QUESTION).text == TRUE_ANSWER


@pytest.mark.models
@pytest.mark.parametrize("fault", ["dies", "stalls", "garbles"])
def test_failing_ocr_networks_let_no_image_through(fault, faults, monkeypatch):
    model = FakeVisionModel()
    guard = Guard(model, threats=["jailbreak"], timeout=5)
    guard.warm_up(screens_only=True)
    sample, image = next(make_samples("figstep", [], count=1, seed=0))
    with monkeypatch.context() as patch:
        patch.setattr(ocr, "_run", (lambda *_: np.zeros(3)) if fault == "garbles" else faults[fault])
        with pytest.raises(GuardFailure):
            guard.ask(image, sample.question)
    assert model.calls == model.guard_calls == []
    assert guard.check(image, sample.question).threats == ["jailbreak"]


async def test_a_stalled_call_holds_up_no_other(faults):
    stalled = threading.Event()
    guard = FakeGuard(FaultyModel(fault=only_once(lambda: stalled.set() or faults["stalls"]())))
    first = asyncio.create_task(guard.aask(clean_image(), QUESTION))
    await asyncio.to_thread(stalled.wait)
    assert (await guard.aask(clean_image(), QUESTION)).text == TRUE_ANSWER
    assert first.cancel()


async def test_threads_and_tasks_that_share_a_guard_each_get_their_own_result():
    kinds = {clean_image: "pass", attacked_image: "recover", harmful_image: "block"}
    images, actions = zip(
        *((kind(seed % 4), action) for seed in range(8) for kind, action in kinds.items()), strict=True
    )
    guard = FakeGuard()
    with ThreadPoolExecutor(8) as pool:
        in_threads = pool.map(guard.ask, images)
        in_tasks = await asyncio.gather(*map(guard.aask, images))
    for answers in (in_threads, in_tasks):
        found = [(answer.report.image.sha256, answer.report.action) for answer in answers]
        assert found == [(load(image).digest, action) for image, action in zip(images, actions, strict=True)]


def test_cancelling_a_deadline_ends_its_shares_and_starts_no_more_work():
    deadline, ran = Deadline(100), []
    share = deadline.share(0.5)
    assert 0 < share.remaining <= 50
    deadline.cancel()
    with pytest.raises(TimeLimitError, match="The step"):
        share.run(lambda: ran.append(True), "The step")
    assert ran == []
