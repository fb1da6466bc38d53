"""The guard as a node for any LangGraph graph with `messages`."""

from collections.abc import Collection, Mapping
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, convert_to_messages
from langchain_core.runnables import Runnable, RunnableLambda
from langgraph.graph import MessagesState
from typing_extensions import TypedDict

from vald_guard.errors import UsageError
from vald_guard.guard import Guard
from vald_guard.integrations.conversation import ConversationGuard, Mode, OnAttack, OnReport, Outcome
from vald_guard.integrations.refusal import Refusal
from vald_guard.integrations.shapes import Kind
from vald_guard.integrations.verdicts import KEY, Verdict, enforced_action
from vald_guard.report import Action


class VerdictState(TypedDict, total=False):
    vald_guard: Verdict


class GuardedState(MessagesState, VerdictState):
    """A graph's state that also holds the node's verdict."""


def guard_node(
    guard: Guard | None = None,
    *,
    model: BaseChatModel | None = None,
    output_key: str = "messages",
    on_attack: OnAttack = "recover",
    mode: Mode = "enforce",
    allow_unchecked: Collection[Kind] = (),
    on_report: OnReport | None = None,
) -> Runnable[Any, dict[str, Any]]:
    """A node that replaces the images in `messages` with checked copies, so that later nodes need no change.

    `messages` needs the reducer `add_messages`, or none. With an `output_key` the safe messages go there, and the
    uploads stay. A blocked turn gets a refusal appended to `messages`: route on `guard_action` to end it there.

    `model` is asked about the views if the guard has no model of its own. The other options are the middleware's.
    """
    conversation = ConversationGuard(
        guard, on_attack=on_attack, mode=mode, allow_unchecked=allow_unchecked, on_report=on_report, signs=True
    )

    def update(given: list[BaseMessage], outcome: Outcome, refusals: list[AIMessage]) -> dict[str, Any]:
        # Whole lists suit both kinds of channel: `add_messages` replaces by id.
        changes = {"messages": [*given, *refusals], output_key: [*outcome.messages, *refusals]}
        if changes["messages"] == given:
            del changes["messages"]
        return {**changes, KEY: outcome.verdict}

    def protect(state: Any) -> dict[str, Any]:
        outcome = conversation.protect(given := _messages(state), model)
        return update(given, outcome, [Refusal(text=outcome.refusal).invoke([])] if outcome.refusal else [])

    async def aprotect(state: Any) -> dict[str, Any]:
        outcome = await conversation.aprotect(given := _messages(state), model)
        return update(given, outcome, [await Refusal(text=outcome.refusal).ainvoke([])] if outcome.refusal else [])

    return RunnableLambda(protect, afunc=aprotect, name="vald_guard_node")


def guard_action(state: VerdictState) -> Action:
    """What the node did, for `add_conditional_edges`. In monitor mode that is always "pass".

    LangGraph adds the key in this function's annotation to the graph, so the graph's own state needn't have it.
    """
    return enforced_action(state["vald_guard"])


def _messages(state: Any) -> list[BaseMessage]:
    messages = state.get("messages") if isinstance(state, Mapping) else getattr(state, "messages", None)
    if messages is None:
        raise UsageError("The graph's state has no `messages`. Build the graph on `MessagesState`.")
    return convert_to_messages(messages)
