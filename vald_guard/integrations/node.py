"""The guard as a node for any LangGraph graph with `messages`."""

from collections.abc import Collection, Mapping
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, convert_to_messages
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda
from langgraph.graph import MessagesState
from langgraph.types import Overwrite
from typing_extensions import TypedDict

from vald_guard.errors import GuardFailure, UsageError
from vald_guard.guard import Guard
from vald_guard.integrations.refusal import Refusal
from vald_guard.integrations.run_policy import run_policy
from vald_guard.messages.conversation import ConversationGuard, GuardedMessages, Mode, OnReport
from vald_guard.messages.shapes import Kind
from vald_guard.messages.verdicts import KEY, Verdict, enforced_action
from vald_guard.models.chat import chat_model
from vald_guard.models.routes import Router
from vald_guard.report import Action
from vald_guard.settings import OnAttack, Policy


class VerdictState(TypedDict, total=False):
    vald_guard: Verdict


class GuardedState(MessagesState, VerdictState):
    """A graph's state that also holds the node's verdict."""


def guard_node(
    guard: Guard | None = None,
    *,
    model: str | Runnable[Any, Any] | None = None,
    output_key: str = "messages",
    policy: Policy | None = None,
    on_attack: OnAttack | None = None,
    mode: Mode = "enforce",
    allow_unchecked: Collection[Kind] = (),
    on_report: OnReport | None = None,
) -> Runnable[Any, dict[str, Any]]:
    """A node that replaces the images in `messages` with checked copies, so that later nodes need no change.

    With an `output_key` the safe messages go there, and the uploads stay. A blocked turn gets a refusal appended to
    `messages`: route on `guard_action` to end it there.

    `model` is the chat model that the messages are for, or its name. It is asked about the views, without its tools,
    if the guard has no model of its own. Without it, no flagged image is ever cleared. A configurable model is
    chosen by the run's config. The other options are the middleware's.
    """
    conversation = ConversationGuard(
        guard,
        policy=policy,
        on_attack=on_attack,
        mode=mode,
        allow_unchecked=allow_unchecked,
        on_report=on_report,
        signs=True,
    )
    router = Router()
    target = model if isinstance(model, Runnable | None) else chat_model(model, conversation.guard.settings)
    if target is not None:
        router.default(target)  # A chain is refused now, not at the first run.

    def addressed(config: RunnableConfig) -> BaseChatModel | None:
        return None if target is None else router.addressed(target, config)

    def update(
        given: list[BaseMessage], guarded: GuardedMessages, refusals: list[AIMessage], config: RunnableConfig
    ) -> dict[str, Any]:
        changes = {"messages": [*given, *refusals], output_key: [*guarded.messages, *refusals]}
        if changes["messages"] == given:
            del changes["messages"]
        return {**{key: _replacing(key, whole, config) for key, whole in changes.items()}, KEY: guarded.verdict}

    def protect(state: Any, config: RunnableConfig) -> dict[str, Any]:
        guarded = conversation.protect(given := _messages(state), addressed(config), run_policy(config))
        refusals = [Refusal(text=guarded.refusal).invoke([])] if guarded.refusal else []
        return update(given, guarded, refusals, config)

    async def aprotect(state: Any, config: RunnableConfig) -> dict[str, Any]:
        guarded = await conversation.aprotect(given := _messages(state), addressed(config), run_policy(config))
        refusals = [await Refusal(text=guarded.refusal).ainvoke([])] if guarded.refusal else []
        return update(given, guarded, refusals, config)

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
    if "langgraph_node" not in config.get("metadata", {}):
        return messages
    try:
        # LangGraph has no public way to a key's reducer. This is where its own `ToolNode` finds the channels.
        channels = config["configurable"]["__pregel_read"].args[1]
        trial = channels[key].copy() if key in channels else None
    except (LookupError, AttributeError, TypeError) as error:
        raise GuardFailure(
            "`guard_node` can't tell how this release of LangGraph updates `messages`, so an upload might stay "
            "unchecked. Upgrade vald-guard, or wrap your model in `GuardedChatModel`."
        ) from error
    if trial is None:
        return messages
    trial.update([messages])
    return messages if trial.get() == messages else Overwrite(messages)


def _messages(state: Any) -> list[BaseMessage]:
    messages = state.get("messages") if isinstance(state, Mapping) else getattr(state, "messages", None)
    if messages is None:
        raise UsageError("The graph's state has no `messages`. Build the graph on `MessagesState`.")
    return convert_to_messages(messages)
