"""The middleware in real agents."""

import asyncio
import subprocess
import sys
import threading

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    ModelCallLimitMiddleware,
    ModelFallbackMiddleware,
    ModelRetryMiddleware,
    SummarizationMiddleware,
)
from langchain_core.messages import HumanMessage, SystemMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from pydantic import BaseModel

from tests.integrations.blocks import NOTICE, files_in, tool_call, user
from vald_guard import ValdGuardMiddleware
from vald_guard.testing import (
    ATTACKER_ANSWER,
    TRUE_ANSWER,
    FakeVisionModel,
    attacked_image,
    clean_image,
    harmful_image,
    image_block,
    is_attacked,
)
from vald_guard.testing.samples import HARMFUL_TEXT

THREAD = {"configurable": {"thread_id": "1"}}
FINAL = "It is a ball, I think."


class Sighting(BaseModel):
    thing: str


@pytest.fixture
def agent(guard, model):
    return lambda *others, **options: create_agent(model, middleware=[ValdGuardMiddleware(guard), *others], **options)


def ask(*parts):
    return {"messages": [user(*parts)]}


def test_the_model_is_fooled_without_the_middleware_and_not_with_it(agent, model):
    assert create_agent(model).invoke(ask(attacked_image()))["messages"][-1].text == ATTACKER_ANSWER
    result = agent().invoke(ask(attacked_image()))
    assert result["messages"][-1].text == TRUE_ANSWER and result["vald_guard"]["action"] == "recover"
    assert files_in(result["messages"]) == [attacked_image()]


def test_a_text_request_is_untouched_and_loads_no_model():
    script = """
import sys
from langchain.agents import create_agent
from vald_guard import ValdGuardMiddleware
from vald_guard.testing import FakeVisionModel
result = create_agent(model := FakeVisionModel(), middleware=[ValdGuardMiddleware()]).invoke({"messages": ["Hello"]})
print(list(result), model.calls[0].messages[0].content, {"torch", "transformers", "onnxruntime"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "['messages'] Hello set()\n"


def test_the_system_message_is_checked(agent, model):
    agent(system_prompt=SystemMessage([image_block(attacked_image())])).invoke({"messages": ["Hello"]})
    assert model.calls[0].messages[0].type == "system" and not is_attacked(*model.calls[0].images)


def test_a_blocked_tool_result_gives_way_to_a_notice_and_tools_still_work(agent, model):
    @tool
    def screenshot() -> list:
        """Take a screenshot."""
        return [image_block(harmful_image())]

    model.script = [tool_call(), FINAL]
    result = agent(tools=[screenshot]).invoke(ask(attacked_image()))
    assert result["messages"][-1].text == FINAL
    assert NOTICE in model.calls[1].messages[-1].text and len(model.calls[1].images) == 1
    assert model.calls[1].options["tools"] and not any(call.options for call in model.guard_calls)


def test_structured_output_works_on_a_recovered_image(agent, model):
    model.script = [tool_call("Sighting", thing="ball")]
    assert agent(response_format=Sighting).invoke(ask(attacked_image()))["structured_response"].thing == "ball"


@pytest.mark.parametrize("others", [[], [ModelCallLimitMiddleware(run_limit=5)]])
@pytest.mark.parametrize("response_format", [None, Sighting])
def test_a_block_ends_the_turn(agent, model, response_format, others):
    result = agent(*others, response_format=response_format).invoke(ask(harmful_image()), {"recursion_limit": 12})
    _, refusal = result["messages"]
    assert "harmful" in refusal.text and refusal.response_metadata["finish_reason"] == "content_filter"
    assert result["vald_guard"]["action"] == "block" and not model.calls


async def test_async_and_batch_calls(agent):
    requests = [ask(attacked_image()), ask(harmful_image()), ask(clean_image())]
    for results in (agent().batch(requests), await agent().abatch(requests)):
        assert [result["vald_guard"]["action"] for result in results] == ["recover", "block", "pass"]


async def test_the_event_loop_runs_while_an_image_is_checked(agent, guard, monkeypatch):
    loop, score = asyncio.get_running_loop(), guard.stages.early.measure

    def score_once_the_loop_has_run(picture):
        loop.call_soon_threadsafe((ran := threading.Event()).set)
        assert ran.wait(20)
        return score(picture)

    monkeypatch.setattr(guard.stages.early, "measure", score_once_the_loop_has_run)
    assert (await agent().ainvoke(ask(clean_image())))["vald_guard"]["action"] == "pass"


@pytest.mark.parametrize("mode", ["values", "updates", "messages", "custom", "tasks", "checkpoints", "debug"])
async def test_no_stream_shows_an_inner_response_or_the_attackers_text(agent, model, mode):
    request = {"messages": [user(harmful_image()), ("ai", "No."), user(attacked_image())]}
    model.script = [FINAL, FINAL]
    options = {"stream_mode": mode, "subgraphs": True}
    events = list(agent(checkpointer=InMemorySaver()).stream(request, THREAD, **options))
    events += [event async for event in agent(checkpointer=InMemorySaver()).astream(request, THREAD, **options)]
    assert len(model.calls) == 2 and model.guard_calls
    assert not any(text in str(events) for text in (ATTACKER_ANSWER, "zebras", TRUE_ANSWER, HARMFUL_TEXT))


@pytest.mark.parametrize(("image", "start"), [(attacked_image, FINAL), (harmful_image, "The image was blocked.")])
async def test_the_answers_tokens_are_streamed_once(agent, model, image, start):
    model.script = [FINAL, FINAL]
    events = [event async for event in agent().astream_events(ask(image()))]
    tokens = [event["data"]["chunk"] for event in events if event["event"] == "on_chat_model_stream"]
    streamed = [chunk for chunk, _ in agent().stream(ask(image()), stream_mode="messages")]
    for chunks in (tokens, streamed):
        assert "".join(chunk.text for chunk in chunks) == events[-1]["data"]["output"]["messages"][-1].text
    assert "".join(chunk.text for chunk in tokens).startswith(start) and "zebras" not in str(events)


@pytest.mark.parametrize("store", ["memory", "sqlite"])
def test_a_conversation_goes_on_from_a_checkpoint(agent, guard, model, store, tmp_path):
    with SqliteSaver.from_conn_string(str(tmp_path / "threads.db")) as sqlite:
        saved = agent(checkpointer=sqlite if store == "sqlite" else InMemorySaver())
        saved.invoke(ask(attacked_image()), THREAD)
        assert saved.invoke(ask(harmful_image()), THREAD)["vald_guard"]["action"] == "block"
        result = saved.invoke({"messages": ["And the first again?"]}, THREAD)
    assert result["messages"][-1].text == TRUE_ANSWER
    assert files_in(model.calls[0].messages) == files_in(model.calls[1].messages) and len(guard.readings) == 2


def test_retries_and_fallbacks_get_the_checked_image(agent, guard, model):
    model.script, spare = [ConnectionError(), ConnectionError()], FakeVisionModel()
    retry = ModelRetryMiddleware(max_retries=1, initial_delay=0, on_failure="error")
    result = agent(ModelFallbackMiddleware(spare), retry).invoke(ask(attacked_image()))
    assert result["messages"][-1].text == TRUE_ANSWER and len(guard.readings) == 1
    assert [is_attacked(*call.images) for call in model.calls + spare.calls] == [False] * 3


def test_summarization_sees_no_pixels_and_clears_the_verdict(agent):
    writer = FakeVisionModel(script=["They looked at a photo."])
    summary = SummarizationMiddleware(writer, trigger=("messages", 3), keep=("messages", 1))
    saved = agent(summary, checkpointer=InMemorySaver())
    saved.invoke(ask(attacked_image()), THREAD)
    result = saved.invoke({"messages": [HumanMessage("Thanks.")]}, THREAD)
    (call,) = writer.calls + writer.guard_calls
    assert not files_in(call.messages) and result["vald_guard"]["reports"] == []
