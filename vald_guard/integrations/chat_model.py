"""The guard as a chat model, for any chain."""

from collections.abc import AsyncIterator, Collection, Iterator, Sequence
from typing import Any, Self, TypeVar

from langchain_core.language_models import BaseChatModel, LangSmithParams, LanguageModelInput, ModelProfile
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda, ensure_config
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.runnables.config import merge_configs
from pydantic import Field, PrivateAttr, SkipValidation, model_validator

from vald_guard.errors import ImageError
from vald_guard.guard import Guard
from vald_guard.integrations.refusal import Refusal
from vald_guard.integrations.run_policy import run_policy
from vald_guard.messages.conversation import ConversationGuard, GuardedMessages, Mode, OnReport
from vald_guard.messages.shapes import Kind
from vald_guard.messages.verdicts import KEY
from vald_guard.models.routes import Router
from vald_guard.settings import OnAttack, Policy

Reply = TypeVar("Reply", bound=BaseMessage)


class GuardedChatModel(BaseChatModel):
    """Checks every image, then hands the call to `model`. A blocked turn is answered with the reason.

    The call is `model`'s own run, so its tokens are streamed, counted and traced once, with the checked images. Set
    options such as `temperature`, a cache or a rate limiter on `model`. The other fields are the middleware's
    options, and a reply's `response_metadata["vald_guard"]` holds the verdict if the request had images.
    """

    model: Runnable[LanguageModelInput, AIMessage]
    guard: Guard | None = Field(default=None, exclude=True)
    policy: Policy | None = Field(default=None, exclude=True)
    on_attack: OnAttack | None = None
    mode: Mode = "enforce"
    allow_unchecked: SkipValidation[Collection[Kind]] = ()
    on_report: OnReport | None = Field(default=None, exclude=True)

    _conversation: ConversationGuard = PrivateAttr()
    _router: Router = PrivateAttr(default_factory=Router)

    @model_validator(mode="after")
    def _set_up(self) -> Self:
        # Pydantic validates a model again whenever a chain takes it in.
        if not hasattr(self, "_conversation"):
            self._router.default(self.model)  # A chain is refused now, not at the first call.
            self._conversation = ConversationGuard(
                self.guard,
                policy=self.policy,
                on_attack=self.on_attack,
                mode=self.mode,
                allow_unchecked=self.allow_unchecked,
                on_report=self.on_report,
            )
            self.guard = self._conversation.guard
        return self

    def invoke(self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any) -> AIMessage:
        guarded = self._protect(input, config, kwargs)
        return _reported(self._answerer(guarded).invoke(guarded.messages, self._config(config), **kwargs), guarded)

    async def ainvoke(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AIMessage:
        guarded = await self._aprotect(input, config, kwargs)
        reply = await self._answerer(guarded).ainvoke(guarded.messages, self._config(config), **kwargs)
        return _reported(reply, guarded)

    def stream(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Iterator[AIMessageChunk]:
        guarded = self._protect(input, config, kwargs)
        for index, chunk in enumerate(self._answerer(guarded).stream(guarded.messages, self._config(config), **kwargs)):
            yield chunk if index else _reported(chunk, guarded)

    async def astream(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[AIMessageChunk]:
        guarded, is_first = await self._aprotect(input, config, kwargs), True
        async for chunk in self._answerer(guarded).astream(guarded.messages, self._config(config), **kwargs):
            yield _reported(chunk, guarded) if is_first else chunk
            is_first = False

    def bind_tools(self, tools: Sequence[Any], **kwargs: Any) -> Runnable[LanguageModelInput, AIMessage]:
        """`model` puts the tools in its provider's form."""
        bound = self._inner.bind_tools(tools, **kwargs)
        if isinstance(bound, RunnableBindingBase) and bound.bound is self.model:
            return self.bind(**bound.kwargs)
        return self.model_copy(update={"model": bound}).bind()

    def with_structured_output(
        self, schema: Any = None, *, include_raw: bool = False, **kwargs: Any
    ) -> Runnable[LanguageModelInput, Any]:
        """A block has no structure, so it raises `ImageError`. With `include_raw`, that is the `parsing_error`."""
        structured = self._inner.with_structured_output(schema, include_raw=include_raw, **kwargs)

        def rest(guarded: GuardedMessages) -> Runnable[Any, Any]:
            if guarded.refusal is None:
                return RunnableLambda(lambda _: guarded.messages, name="checked_messages") | structured
            error = ImageError(guarded.refusal)
            if not include_raw:
                raise error
            return Refusal(text=guarded.refusal) | RunnableLambda(
                lambda raw: {"raw": _reported(raw, guarded), "parsed": None, "parsing_error": error}
            )

        async def arest(given: LanguageModelInput) -> Runnable[Any, Any]:
            return rest(await self._aprotect(given))

        return RunnableLambda(lambda given: rest(self._protect(given)), afunc=arest, name=self.get_name())

    def get_token_ids(self, text: str) -> list[int]:
        return self._router.addressed(self.model).get_token_ids(text)

    def get_num_tokens_from_messages(self, messages: list[BaseMessage], tools: Sequence[Any] | None = None) -> int:
        return self._router.addressed(self.model).get_num_tokens_from_messages(messages, tools)

    def _generate(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        """Reached only through `generate`, which has already told the callbacks of the run."""
        guarded = self._protect(messages, None, kwargs)
        reply = self._answerer(guarded).invoke(guarded.messages, {"callbacks": []}, stop=stop, **kwargs)
        return ChatResult(generations=[ChatGeneration(message=_reported(reply, guarded))])

    @property
    def _llm_type(self) -> str:
        return "vald-guard"

    @property
    def _identifying_params(self) -> dict[str, Any]:
        return {
            "model": default._get_llm_string() if (default := self._default) else None,
            "on_attack": self.on_attack,
            "policy": repr(self.policy),
            "mode": self.mode,
        }

    def _resolve_model_profile(self) -> ModelProfile | None:
        return default.profile if (default := self._default) else None

    def _get_ls_params(self, stop: list[str] | None = None, **kwargs: Any) -> LangSmithParams:
        if not (default := self._default):
            return super()._get_ls_params(stop, **kwargs)
        return LangSmithParams(ls_model_name=default.get_name()) | default._get_ls_params(stop, **kwargs)

    @property
    def _default(self) -> BaseChatModel | None:
        return self._router.default(self.model)

    @property
    def _inner(self) -> Any:
        """Bindings and fallbacks pass a chat model's methods on, though their types don't say so."""
        return self.model

    def _answerer(self, guarded: GuardedMessages) -> Any:
        return Refusal(text=guarded.refusal) if guarded.refusal else self.model

    def _protect(
        self, given: LanguageModelInput, config: RunnableConfig | None = None, options: dict[str, Any] | None = None
    ) -> GuardedMessages:
        model = self._router.addressed(self.model, config, options)
        return self._conversation.protect(self._convert_input(given).to_messages(), model, run_policy(config))

    async def _aprotect(
        self, given: LanguageModelInput, config: RunnableConfig | None = None, options: dict[str, Any] | None = None
    ) -> GuardedMessages:
        model = self._router.addressed(self.model, config, options)
        return await self._conversation.aprotect(self._convert_input(given).to_messages(), model, run_policy(config))

    def _config(self, config: RunnableConfig | None) -> RunnableConfig | None:
        if not (self.callbacks or self.tags or self.metadata):
            return config
        own = RunnableConfig(callbacks=self.callbacks or [], tags=self.tags or [], metadata=self.metadata or {})
        return merge_configs(own, ensure_config(config))


def _reported(reply: Reply, guarded: GuardedMessages) -> Reply:
    if not guarded.verdict["reports"]:
        return reply
    return reply.model_copy(update={"response_metadata": {**reply.response_metadata, KEY: guarded.verdict}})
