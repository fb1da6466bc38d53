"""A failure lets nothing by, and what it shaped is done again at the next turn."""

import pytest
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import MessagesState, StateGraph

from tests.integrations.blocks import NOTICE, SHIELD, files_in, pictures_in, tool_turn, user
from tests.integrations.node_runs import OK, Unfooled, fail, run_node
from tests.integrations.test_node import THREAD, graph
from vald_guard import GuardFailure, guard_node
from vald_guard.messages.conversation import ConversationGuard
from vald_guard.testing import (
    TRUE_ANSWER,
    FakeGuard,
    attacked_image,
    clean_image,
    image_block,
    injected_image,
    is_attacked,
    suspicious_image,
)


def test_a_failure_withholds_an_image_in_a_graphs_history_for_that_turn_alone(guard, model, monkeypatch):
    app = graph(guard, model, checkpointer=InMemorySaver())
    app.invoke({"messages": [user(suspicious_image(), clean_image())]}, THREAD)
    with monkeypatch.context() as patch:
        patch.setattr(guard.stages.text, "is_pointing", fail)
        app.invoke({"messages": ["Well?"]}, THREAD)
    app.invoke({"messages": ["And now?"]}, THREAD)
    before, during, after = model.calls
    assert len(during.images) == 1 and NOTICE in during.text
    assert after.messages[0].content == before.messages[0].content and len(guard.readings) == 2


def test_a_tools_image_that_timed_out_is_checked_again_at_the_next_turn(guard, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(guard.stages.early, "measure", fail)
        withheld, _ = run_node(guard, *tool_turn([image_block(attacked_image())]))
    assert not files_in(withheld) and image_block(attacked_image())["image_url"]["url"][-200:] not in repr(withheld)
    messages, verdict = run_node(guard, *withheld, OK, HumanMessage("Well?"))
    assert verdict["action"] == "recover" and not is_attacked(*pictures_in(messages)) and NOTICE not in str(messages)


def test_a_kept_original_is_not_put_back_into_another_message(guard, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(guard.stages.early, "measure", fail)
        (withheld, _), _ = run_node(guard, user(clean_image(), text="Words that the app then removed."))
    redacted = withheld.model_copy(update={"content": "Hello."})
    assert run_node(guard, redacted)[0][0].content == "Hello."
    assert not files_in(run_node(FakeGuard(secret="another"), withheld)[0])


@pytest.mark.parametrize("signs", [False, True])
def test_the_consolidator_is_asked_again_after_an_outage_but_the_views_are_not(model, signs, monkeypatch):
    conversation = ConversationGuard(FakeGuard(consolidator=Unfooled()), signs=signs)
    history = [user(attacked_image())]
    with monkeypatch.context() as patch:
        patch.setattr(Unfooled, "_call", fail)
        during = conversation.protect(history, model)
    after = conversation.protect([*(during.messages if signs else history), OK, HumanMessage("Well?")], model)
    assert [one.verdict["reports"][0]["consolidation"]["source"] for one in (during, after)] == ["central view", "llm"]
    assert len(model.guard_calls) == 3 and after.messages[0].text.count(TRUE_ANSWER) == 1


@pytest.mark.parametrize("signs", [False, True])
@pytest.mark.parametrize("image", [suspicious_image, injected_image])
def test_the_judge_is_asked_again_after_an_outage(image, signs, monkeypatch):
    conversation = ConversationGuard(FakeGuard(judge=Unfooled(responses=["HARMLESS"])), signs=signs)
    with monkeypatch.context() as patch:
        patch.setattr(Unfooled, "_call", fail)
        during = conversation.protect([user(image())])
    after = conversation.protect(during.messages if signs else [user(image())])
    assert during.verdict["action"] != "pass" == after.verdict["action"]
    assert len(files_in(after.messages)) == 1 and SHIELD not in after.messages[0].text


def test_the_node_fails_closed_if_langgraph_hides_its_channels(guard):
    node = guard_node(guard)

    def without_channels(state, config):
        assert callable(config["configurable"]["__pregel_read"])
        return node.invoke(state, config | {"configurable": config["configurable"] | {"__pregel_read": lambda *_: {}}})

    app = StateGraph(MessagesState).add_node(without_channels).set_entry_point("without_channels").compile()
    with pytest.raises(GuardFailure, match="release of LangGraph"):
        app.invoke({"messages": [user(attacked_image())]})


def test_a_judges_non_answer_is_not_kept():
    guard = FakeGuard(judge=Unfooled(responses=["Service busy.", "HARMLESS"]))
    assert [guard.check(injected_image()).action for _ in range(2)] == ["block", "pass"]
