"""The guard as a node for any LangGraph graph with `messages`."""

from collections.abc import Collection, Mapping
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, convert_to_messages
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda
from langgraph.graph import MessagesState
from langgraph.types import Overwrite
from typing_extensions import TypedDict

from vald_guard.errors import UsageError
from vald_guard.guard import Guard
from vald_guard.integrations.refusal import Refusal
from vald_guard.messages.conversation import ConversationGuard, GuardedMessages, Mode, OnAttack, OnReport
from vald_guard.messages.shapes import Kind
from vald_guard.messages.verdicts import KEY, Verdict, enforced_action
from vald_guard.models.chat import chat_model, unbound
from vald_guard.report import Action


class VerdictState(TypedDict, total=False):
    vald_guard: Verdict


class GuardedState(MessagesState, VerdictState):
    """A graph's state that also holds the node's verdict."""


def guard_node(
    guard: Guard | None = None,
    *,
    model: str | Runnable[Any, Any] | None = None,
    output_key: str = "messages",
    on_attack: OnAttack = "recover",
    mode: Mode = "enforce",
    allow_unchecked: Collection[Kind] = (),
    on_report: OnReport | None = None,
) -> Runnable[Any, dict[str, Any]]:
    """A node that replaces the images in `messages` with checked copies, so that later nodes need no change.

    With an `output_key` the safe messages go there, and the uploads stay. A blocked turn gets a refusal appended to
    `messages`: route on `guard_action` to end it there.

    `model`, a chat model or its name, is asked about the views, without its tools, if the guard has no model of its
    own. The other options are the middleware's.
    """
    conversation = ConversationGuard(
        guard, on_attack=on_attack, mode=mode, allow_unchecked=allow_unchecked, on_report=on_report, signs=True
    )
    bare = None if model is None else unbound(chat_model(model, conversation.guard.settings))

    def update(
        given: list[BaseMessage], outcome: GuardedMessages, refusals: list[AIMessage], config: RunnableConfig
    ) -> dict[str, Any]:
        changes = {"messages": [*given, *refusals], output_key: [*outcome.messages, *refusals]}
        if changes["messages"] == given:
            del changes["messages"]
        return {**{key: _replacing(key, whole, config) for key, whole in changes.items()}, KEY: outcome.verdict}

    def protect(state: Any, config: RunnableConfig) -> dict[str, Any]:
        outcome = conversation.protect(given := _messages(state), bare)
        refusals = [Refusal(text=outcome.refusal).invoke([])] if outcome.refusal else []
        return update(given, outcome, refusals, config)

    async def aprotect(state: Any, config: RunnableConfig) -> dict[str, Any]:
        outcome = await conversation.aprotect(given := _messages(state), bare)
        refusals = [await Refusal(text=outcome.refusal).ainvoke([])] if outcome.refusal else []
        return update(given, outcome, refusals, config)

    return RunnableLambda(protect, afunc=aprotect, name="vald_guard_node")


def guard_action(state: VerdictState) -> Action:
    """What the node did, for `add_conditional_edges`. In monitor mode that is always "pass".

    LangGraph adds the key in this function's annotation to the graph, so the graph's own state needn't have it.
    """
    return enforced_action(state["vald_guard"])


def _replacing(key: str, messages: list[BaseMessage], config: RunnableConfig) -> list[BaseMessage] | Overwrite:
    """The update after which the state's `key` holds these messages and no others.

    `add_messages` replaces by id, but a reducer such as `operator.add` would keep the uploads beside their copies. A
    key without a reducer can't take an `Overwrite`, so the list is tried on a copy of the channel.
    """
    read = config.get("configurable", {}).get("__pregel_read")
    channels = read.args[1] if read else {}  # Where LangGraph's own `ToolNode` finds them.
    if key not in channels:
        return messages
    trial = channels[key].copy()
    trial.update([messages])
    return messages if len(trial.get()) == len(messages) else Overwrite(messages)


def _messages(state: Any) -> list[BaseMessage]:
    messages = state.get("messages") if isinstance(state, Mapping) else getattr(state, "messages", None)
    if messages is None:
        raise UsageError("The graph's state has no `messages`. Build the graph on `MessagesState`.")
    return convert_to_messages(messages)
