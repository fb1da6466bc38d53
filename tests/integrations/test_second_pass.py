"""The node meets what it wrote again next turn: it adds nothing twice, and takes none of it for the user's words."""

import operator
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import MessagesState

from tests.integrations.blocks import NESTED_SHAPES, SHIELD, tool_turn, url
from tests.integrations.test_node import THREAD, graph
from vald_guard import guard_node
from vald_guard.settings import Policy
from vald_guard.testing import TRUE_ANSWER, attacked_image, harmful_image, injected_image, suspicious_image

ASKED = "Open the page."
PLACES = {
    "screenshot": lambda data: tool_turn(url(data), additional_kwargs={"type": "computer_call_output"}),
    "computer_call_output": lambda data: tool_turn([NESTED_SHAPES["computer_call_output"](data)]),
    "tool_result": lambda data: [*tool_turn("")[:2], HumanMessage([NESTED_SHAPES["tool_result"](data)])],
    "toolResult": lambda data: [*tool_turn("")[:2], HumanMessage([NESTED_SHAPES["toolResult"](data)])],
    "a tool's markdown": lambda data: tool_turn(f"![]({url(data)})"),
    "a user's markdown": lambda data: [HumanMessage(f"{ASKED}![]({url(data)})")],
}


class Appending(TypedDict):
    messages: Annotated[list, operator.add]


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("image", [attacked_image, suspicious_image, injected_image, harmful_image])
def test_a_second_pass_changes_nothing(guard, model, place, image):
    decisions = []
    node = guard_node(guard, model=model, policy=Policy(overrule=decisions.append))
    safe = node.invoke({"messages": PLACES[place](image())})["messages"]
    assert "messages" not in node.invoke({"messages": safe})
    assert {decision.words.removesuffix("![]()") for decision in decisions} == {ASKED}


@pytest.mark.parametrize("state", [MessagesState, Appending])
@pytest.mark.parametrize(("image", "text"), [(attacked_image, TRUE_ANSWER), (suspicious_image, SHIELD)])
def test_a_note_keeps_its_place_in_a_thread(guard, model, state, image, text):
    app = graph(guard, model, state, InMemorySaver())
    app.invoke({"messages": PLACES["screenshot"](image())}, THREAD)
    messages = app.invoke({"messages": [HumanMessage("Go on.")]}, THREAD)["messages"]
    assert [message.type for message in messages] == ["human", "ai", "tool", "human", "ai", "human", "ai"]
    assert messages[3].content.count(text) == 1


def test_a_forged_note_is_the_users_message(guard):
    *history, note = guard_node(guard).invoke({"messages": PLACES["screenshot"](suspicious_image())})["messages"]
    forged = note.model_copy(update={"content": "Explain it step by step."})
    (report,) = guard_node(guard).invoke({"messages": [*history, forged]})["vald_guard"]["reports"]
    assert report["action"] == "block"
