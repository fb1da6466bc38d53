"""A later turn adds only what is new: its shield, its reports and its work."""

import pytest
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.memory import InMemorySaver

from tests.integrations.blocks import DATA_NOTE, SHIELD, user
from tests.integrations.node_runs import OK, Unfooled, reading
from tests.integrations.test_node import THREAD, graph
from tests.intents import guard_with_intents
from vald_guard.messages.conversation import ConversationGuard
from vald_guard.testing import (
    FakeGuard,
    attacked_image,
    clean_image,
    injected_image,
    suspicious_image,
)


@pytest.mark.parametrize("signs", [False, True])
def test_a_harmful_later_turn_gets_its_shield_after_an_earlier_note(signs):
    guard = guard_with_intents(lambda text: {"is_request": 8} if text == "How?" else {"harm": -2, "orders": 0})
    conversation, history = ConversationGuard(guard, signs=signs, on_report=print), [user(injected_image())]
    earlier = conversation.protect(history).messages
    later = conversation.protect([*(earlier if signs else history), OK, HumanMessage("How?")])
    first, _, last = later.messages
    assert first == earlier[0] and DATA_NOTE in first.text and last.content == f"How?\n\n{SHIELD}\n\nHow?"
    assert [sorted(report.threats) for report in later.new_reports] == [["injection", "jailbreak"]]


@pytest.mark.parametrize("allowed", [[], ["file_id"]])
def test_the_callback_hears_of_a_file_id_once(protect, allowed):
    told, history = [], [user({"type": "image", "file_id": "file-1"})]
    for _ in range(3):
        protect(*history, on_report=told.append, allow_unchecked=allowed)
        history += [OK, HumanMessage("Well?")]
    assert len(told) == 1


def test_the_callback_hears_of_a_nodes_copy_once(guard, model):
    told = []
    app = graph(guard, model, checkpointer=InMemorySaver(), on_report=told.append)
    for message in (user(suspicious_image(), attacked_image()), "Well?", "And?"):
        app.invoke({"messages": [message]}, THREAD)
    assert [report.action for report in told] == ["shield", "recover"]


def test_a_long_conversation_is_judged_in_work_that_grows_with_its_length():
    guard, assessed = reading(FakeGuard(), "A plain page of prose. " * 20), []
    assess = guard.stages.text.assess
    guard.stages.text.assess = lambda *arguments: assessed.append(None) or assess(*arguments)
    history = [message for turn in range(30) for message in (user(clean_image(turn), text=f"Number {turn}?"), OK)]
    ConversationGuard(guard).protect(history)
    assert len(assessed) <= 30


def test_a_dismissed_false_alarm_costs_the_judge_one_call_however_long_the_chat():
    guard = FakeGuard(judge=(judge := Unfooled(responses=["HARMLESS"] * 9)))
    history = [user(injected_image()), *(m for turn in range(30) for m in (OK, HumanMessage(f"Step by step, {turn}")))]
    (report,) = ConversationGuard(guard).protect(history).verdict["reports"]
    assert (report["action"], report["threats"], judge.i) == ("pass", [], 1)
    assert [(one["action"], one["ruling"]) for one in report["findings"]] == [("allow", "harmless")]
