"""The guard as middleware for `create_agent`."""

from collections.abc import Awaitable, Callable, Collection
from typing import Annotated, Any, NotRequired

from langchain.agents.middleware import AgentMiddleware, AgentState, ExtendedModelResponse, ModelRequest, ModelResponse
from langchain.agents.middleware.types import OmitFromInput, TracePolicy, hook_config, omit_payload
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langgraph.runtime import Runtime
from langgraph.types import Command

from vald_guard.errors import UsageError
from vald_guard.guard import Guard
from vald_guard.integrations.refusal import Refusal
from vald_guard.integrations.run_policy import run_policy
from vald_guard.messages.conversation import ConversationGuard, GuardedMessages, Mode, OnReport
from vald_guard.messages.shapes import Kind
from vald_guard.messages.verdicts import KEY, Verdict, enforced_action
from vald_guard.models.routes import Router
from vald_guard.settings import OnAttack, Policy


class GuardedAgentState(AgentState[Any]):
    vald_guard: NotRequired[Annotated[Verdict, OmitFromInput]]


class ValdGuardMiddleware(AgentMiddleware[GuardedAgentState, Any, Any]):
    """Checks every image on its way to the agent's model. The agent's own messages stay as they are.

    List it first, so that no other middleware sends a model an unchecked image. It doesn't screen text.

    `policy` and `on_attack` change the guard's own policy, and a run's config may change it further. With
    `mode="monitor"` it reports and changes nothing. `allow_unchecked` names the kinds of block that go on although
    they can't be checked. `on_report` is called with each new image's report, and the result's `"vald_guard"` holds
    the verdict on the last model call.
    """

    state_schema = GuardedAgentState
    trace_policy = TracePolicy(process_inputs=omit_payload)

    def __init__(
        self,
        guard: Guard | None = None,
        *,
        policy: Policy | None = None,
        on_attack: OnAttack | None = None,
        mode: Mode = "enforce",
        allow_unchecked: Collection[Kind] = (),
        on_report: OnReport | None = None,
    ) -> None:
        super().__init__()
        self._conversation = ConversationGuard(
            guard, policy=policy, on_attack=on_attack, mode=mode, allow_unchecked=allow_unchecked, on_report=on_report
        )
        self.guard, self._router = self._conversation.guard, Router()

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any] | ExtendedModelResponse[Any]:
        guarded = self._conversation.protect(_messages(request), self._model(request), run_policy())
        if guarded.refusal:
            return _ended(Refusal(text=guarded.refusal).invoke([]), guarded)
        return _reported(handler(_safe(request, guarded)), request, guarded)

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ModelResponse[Any] | ExtendedModelResponse[Any]:
        guarded = await self._conversation.aprotect(_messages(request), self._model(request), run_policy())
        if guarded.refusal:
            return _ended(await Refusal(text=guarded.refusal).ainvoke([]), guarded)
        return _reported(await handler(_safe(request, guarded)), request, guarded)

    @hook_config(can_jump_to=["end"])
    def after_model(self, state: GuardedAgentState, runtime: Runtime[Any]) -> dict[str, Any] | None:
        """Repeat a block's jump, which lasts one step and so is lost if another middleware has this hook."""
        verdict = state.get("vald_guard")
        return {"jump_to": "end"} if verdict and enforced_action(verdict) == "block" else None

    @hook_config(can_jump_to=["end"])
    async def aafter_model(self, state: GuardedAgentState, runtime: Runtime[Any]) -> dict[str, Any] | None:
        return self.after_model(state, runtime)

    def _model(self, request: ModelRequest[Any]) -> BaseChatModel | None:
        """`None` if the agent's model is no chat model that the guard could ask."""
        try:
            return self._router.addressed(request.model, None, request.model_settings)
        except UsageError:
            return None


def _messages(request: ModelRequest[Any]) -> list[BaseMessage]:
    return [request.system_message, *request.messages] if request.system_message else [*request.messages]


def _safe(request: ModelRequest[Any], guarded: GuardedMessages) -> ModelRequest[Any]:
    messages: list[Any] = guarded.messages
    if all(safe is given for safe, given in zip(messages, _messages(request), strict=True)):
        return request
    if request.system_message:
        return request.override(system_message=messages[0], messages=messages[1:])
    return request.override(messages=messages)


def _ended(refusal: AIMessage, guarded: GuardedMessages) -> ExtendedModelResponse[Any]:
    # Without the jump, an agent with a `response_format` would ask again for ever.
    return ExtendedModelResponse(ModelResponse([refusal]), Command(update={KEY: guarded.verdict, "jump_to": "end"}))


def _reported(
    response: ModelResponse[Any], request: ModelRequest[Any], guarded: GuardedMessages
) -> ModelResponse[Any] | ExtendedModelResponse[Any]:
    if not guarded.verdict["reports"] and KEY not in (request.state or {}):
        return response
    return ExtendedModelResponse(response, Command(update={KEY: guarded.verdict}))
