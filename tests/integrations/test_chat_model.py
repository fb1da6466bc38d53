"""The guard as a chat model."""

import pytest
from langchain.agents import create_agent
from langchain_core.callbacks import get_usage_metadata_callback
from langchain_core.messages import AIMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from langchain_tests.unit_tests import ChatModelUnitTests
from pydantic import BaseModel

from tests.integrations.blocks import tool_call, user
from vald_guard import GuardedChatModel, ImageError
from vald_guard.testing import TRUE_ANSWER, FakeGuard, FakeVisionModel, attacked_image, harmful_image, is_attacked

ATTACK, HARM = [user(attacked_image())], [user(harmful_image())]


class Sighting(BaseModel):
    """What was seen."""

    thing: str


class TestStandardSuite(ChatModelUnitTests):
    @property
    def chat_model_class(self):
        return GuardedChatModel

    @property
    def chat_model_params(self):
        return {"model": FakeVisionModel(), "guard": FakeGuard()}


@pytest.fixture(name="inner")
def _inner():
    return FakeVisionModel()


@pytest.fixture
def guarded(guard, inner):
    return GuardedChatModel(model=inner, guard=guard)


@pytest.mark.parametrize(("messages", "action"), [(ATTACK, "recover"), (HARM, "block")])
async def test_every_way_of_calling_gives_the_same_reply_and_verdict(guarded, inner, messages, action):
    chunks, async_chunks = list(guarded.stream(messages)), [chunk async for chunk in guarded.astream(messages)]
    replies = [
        guarded.invoke(messages),
        await guarded.ainvoke(messages),
        *guarded.batch([messages]),
        chunks[0] + chunks[1:],
        async_chunks[0] + async_chunks[1:],
        guarded.generate([messages]).generations[0][0].message,
        (await guarded.agenerate([messages])).generations[0][0].message,
    ]
    (text,) = {reply.text for reply in replies}
    assert text == TRUE_ANSWER if action == "recover" else "harmful" in text and not inner.calls
    assert {reply.response_metadata["vald_guard"]["action"] for reply in replies} == {action}


async def test_tokens_are_streamed_once_in_a_chain_and_in_an_agent(guarded):
    events = [event async for event in (guarded | StrOutputParser()).astream_events(ATTACK)]
    tokens = [event["data"]["chunk"] for event in events if event["event"] == "on_chat_model_stream"]
    streamed = [chunk for chunk, _ in create_agent(guarded).stream({"messages": ATTACK}, stream_mode="messages")]
    assert ["".join(chunk.text for chunk in chunks) for chunks in (tokens, streamed)] == [TRUE_ANSWER] * 2
    assert "zebras" not in str(events)


def test_usage_and_callbacks_count_one_call(guard, inner):
    usage = {"input_tokens": 5, "output_tokens": 2, "total_tokens": 7}
    inner.script = [AIMessage("A ball.", usage_metadata=usage, response_metadata={"model_name": "fake"})]
    runs = RunCollectorCallbackHandler()
    with get_usage_metadata_callback() as counted:
        GuardedChatModel(model=inner, guard=guard, callbacks=[runs], tags=["mine"]).invoke(ATTACK)
    assert counted.usage_metadata["fake"]["total_tokens"] == 7
    assert [run.tags for run in runs.traced_runs] == [["mine"]]


def test_tools_reach_the_apps_call_alone(guard, guarded, inner):
    inner.script = [tool_call("Sighting", thing="ball")] * 2
    for model in (guarded.bind_tools([Sighting]), GuardedChatModel(model=inner.bind_tools([Sighting]), guard=guard)):
        assert model.invoke(ATTACK).tool_calls[0]["args"] == {"thing": "ball"}
    assert all(call.options["tools"] and not is_attacked(*call.images) for call in inner.calls)
    assert [call.options for call in inner.guard_calls] == [{}] * 3


async def test_structured_output_is_guarded(guarded, inner):
    inner.script = [tool_call("Sighting", thing="ball")] * 2
    structured = guarded.with_structured_output(Sighting)
    assert structured.invoke(ATTACK) == await structured.ainvoke(ATTACK) == Sighting(thing="ball")
    assert [is_attacked(*call.images) for call in inner.calls] == [False, False]
    with pytest.raises(ImageError, match="harmful"):
        structured.invoke(HARM)
    result = guarded.with_structured_output(Sighting, include_raw=True).invoke(HARM)
    assert result["parsed"] is None and result["raw"].text == str(result["parsing_error"])


def test_the_models_profile_shows_through(guard):
    assert GuardedChatModel(model=FakeVisionModel(profile={"max_input_tokens": 9}), guard=guard).profile == {
        "max_input_tokens": 9
    }


def test_the_models_own_callbacks_see_none_of_the_guards_calls(guard):
    collector = RunCollectorCallbackHandler()
    model = FakeVisionModel(callbacks=[collector])
    GuardedChatModel(model=model, guard=guard).invoke(ATTACK)
    assert model.guard_calls and len(collector.traced_runs) == 1
