"""Naming a chat model, and making the guard's own calls to it."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage, MessageLikeRepresentation
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_ollama import ChatOllama
from langsmith import tracing_context

from vald_guard.errors import ModelError, UsageError, ValdGuardError
from vald_guard.images.picture import Encoded
from vald_guard.models import ollama
from vald_guard.models.huggingface import HuggingFaceChat
from vald_guard.models.options import LIMITS, stripped
from vald_guard.models.replies import THINKING_TOKENS, Reply, ReplyText, answer_so_far, without_thinking
from vald_guard.models.routes import Route, routes
from vald_guard.runtime.cache import Cache
from vald_guard.runtime.templates import defang
from vald_guard.settings import Settings

OnPiece = Callable[[str], object]
"""Is given each piece of an answer as it is written."""

_THINKERS: Cache[bool] = Cache(256)
"""The models that have run out of tokens while thinking, and now get room from the start."""


def chat_model(model: str | Runnable[Any, Any], settings: Settings) -> BaseChatModel:
    """Resolve `hf:NAME_OR_FOLDER` or anything that `init_chat_model` takes. Nothing is loaded or contacted."""
    if isinstance(model, Runnable):
        first, *fallbacks = (route.bound for route in routes(model))
        return cast(BaseChatModel, first.with_fallbacks(fallbacks)) if fallbacks else first
    if not isinstance(model, str):
        raise UsageError(
            f"A {type(model).__name__} is not a model. Pass a LangChain chat model, or a name such as `hf:FOLDER`."
        )
    provider, _, name = model.partition(":")
    if provider == "hf" and name:
        name = os.path.expanduser(name)  # noqa: PTH111  `Path` would respell a name on the hub on Windows.
        return HuggingFaceChat(model=name, max_tokens=settings.max_answer_tokens, tile_images=settings.tile_images)
    if provider == "ollama" and name:
        return ChatOllama(
            model=name,
            temperature=0,
            # Thinking is slow. A model that does it regardless, as qwen3-vl does, gets room in `complete`.
            reasoning=False,
            num_predict=settings.max_answer_tokens,
            client_kwargs={"timeout": settings.timeout},
        )
    from langchain.chat_models import init_chat_model

    try:
        return init_chat_model(model)
    except Exception as error:  # Each provider has its own error for a missing package or key.
        raise UsageError(
            f"The model '{model}' can't be used. Write `hf:NAME`, `ollama:NAME` or `PROVIDER:NAME`, "
            f"or mend this: {' '.join(str(error).split())[:200]}"
        ) from error


def is_same_model(one: BaseChatModel, other: BaseChatModel) -> bool:
    """Whether they are one object, or have one name and so the same weights, whatever is bound to them."""
    try:
        ours, theirs = routes(one)[0], routes(other)[0]
    except UsageError:  # An agent's model may be any runnable.
        return one is other
    return ours.name == theirs.name and (ours.model is theirs.model or isinstance(ours.name, str))


class ModelKey:
    """A model in a cache's key, however often it is bound anew. Holding it keeps any other from taking its `id`."""

    def __init__(self, model: BaseChatModel | None) -> None:
        self._routes = [] if model is None else routes(model)
        self._identity = [(id(route.model), route.options) for route in self._routes]

    def __hash__(self) -> int:
        return hash(tuple(id(route.model) for route in self._routes))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ModelKey) and other._identity == self._identity


def prepare(model: BaseChatModel, *, vision: bool) -> None:
    """Load a local model, and check from its metadata that a model exists and, with `vision`, can see."""
    model = routes(model)[0].model
    if isinstance(model, HuggingFaceChat):
        checkpoint = model.load()
        if vision:
            checkpoint.require_vision()
    elif isinstance(model, ChatOllama):
        with _explained(model):
            ollama.check_model(model, vision=vision)
    elif vision and (getattr(model, "profile", None) or {}).get("image_inputs") is False:
        raise ModelError("The model is text-only and can't see images. Name a vision model.")


def complete(
    model: BaseChatModel,
    messages: Sequence[MessageLikeRepresentation],
    on_piece: OnPiece | None = None,
    *,
    vision: bool = False,
) -> Reply:
    """One untraced call, with no tools, history or system prompt of the app's.

    Any failure is a `ModelError` whose message holds none of the model's or the user's text.
    """
    call, (*earlier, last) = _Call(messages, on_piece, vision), routes(model)
    with tracing_context(enabled=False):
        for route in earlier:
            try:
                return call.reply(route)
            except ModelError:
                if call.shown:
                    raise
        return call.reply(last)


def look(model: BaseChatModel, image: Encoded, question: str, on_piece: OnPiece | None = None) -> ReplyText:
    """Ask about one image."""
    return look_at_all(model, [image], question, on_piece)


def look_at_all(
    model: BaseChatModel, parts: Sequence[Encoded | str], question: str, on_piece: OnPiece | None = None
) -> ReplyText:
    """Ask about pictures and the texts that go with them."""
    blocks: list[Any] = [
        {"type": "text", "text": defang(part)}
        if isinstance(part, str)
        # OpenAI's block is the one shape that every LangChain integration takes.
        else {"type": "image_url", "image_url": {"url": part.data_url}}
        for part in (*parts, question)
    ]
    return ReplyText.of(complete(model, [HumanMessage(blocks)], on_piece, vision=True))


class _Call:
    """`shown` is how much of an answer `on_piece` has had. After any, no other answer can take its place."""

    def __init__(self, messages: Sequence[MessageLikeRepresentation], on_piece: OnPiece | None, vision: bool) -> None:
        self._messages, self._on_piece, self._vision, self.shown = messages, on_piece, vision, 0

    def reply(self, route: Route) -> Reply:
        if self._vision:
            prepare(route.model, vision=True)
        key, room = ModelKey(route.model), _room_to_think(route)
        with _explained(route.model):
            has_room = bool(_THINKERS.get(key))
            reply = Reply.of(message := self._send(route, room if has_room else {}))
            if room and not has_room and reply.ending == "cut" and _has_thought(route.model, message):
                _THINKERS.put(key, True)
                reply = reply if self.shown else Reply.of(self._send(route, room))
        if not reply.text:
            raise ModelError(reply.shortcoming)
        return reply

    def _send(self, route: Route, limits: dict[str, int]) -> AIMessage:
        model = ollama.with_whole_prompts(route.model) if isinstance(route.model, ChatOllama) else route.model
        model, options = stripped(model, route.options), route.options
        if limits.keys() & options.keys():
            options = options | limits
        elif limits:
            model = model.model_copy(update=limits)
        config: RunnableConfig = {"tags": ["nostream"]}
        if self._on_piece:
            message = self._relay(model.stream(self._messages, config, **options), self._on_piece)
        else:
            message = model.invoke(self._messages, config, **options)
        if isinstance(route.model, ChatOllama):
            ollama.check_reply(route.model, message)
        return message

    def _relay(self, stream: Iterator[AIMessageChunk], on_piece: OnPiece) -> AIMessage:
        pieces, text = [], ""
        for piece in stream:
            pieces.append(piece)
            text += piece.text
            if new := answer_so_far(text)[self.shown :]:
                self.shown += len(new)
                on_piece(new)
        return pieces[0] + pieces[1:] if len(pieces) > 1 else pieces[0]


def _room_to_think(route: Route) -> dict[str, int]:
    """The limit on an answer's length, raised, if there is one."""
    for source in (route.options, dict(route.model)):
        for name in LIMITS:
            if isinstance(limit := source.get(name), int) and limit > 0:
                return {name: limit + THINKING_TOKENS}
    return {}


def _has_thought(model: BaseChatModel, message: AIMessage) -> bool:
    """A server may keep the thinking back, and then the text is too short for its tokens, which are 3 to 5 bytes."""
    written = message.usage_metadata["output_tokens"] if message.usage_metadata else 0
    is_hidden = len(message.text.strip().encode(errors="replace")) <= 2 * written
    return without_thinking(message.text) != message.text or (is_hidden and not isinstance(model, HuggingFaceChat))


@contextmanager
def _explained(model: BaseChatModel) -> Iterator[None]:
    try:
        yield
    except ValdGuardError:
        raise
    except Exception as error:
        status = getattr(error, "status_code", None)
        cause = f"HTTP {status}" if isinstance(status, int) and status > 0 else type(error).__name__
        known = ollama.explain(model, error) if isinstance(model, ChatOllama) else None
        raise ModelError(known or f"The call to the model failed ({cause}). Check its server, name and key.") from error
