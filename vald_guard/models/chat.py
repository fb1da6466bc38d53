"""Naming a chat model, and making the guard's own calls to it."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, cast

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage, MessageLikeRepresentation
from langchain_core.runnables import Runnable, RunnableConfig, RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase
from langchain_ollama import ChatOllama
from langsmith import tracing_context

from vald_guard.errors import ModelError, UsageError, ValdGuardError
from vald_guard.images.picture import Encoded
from vald_guard.models import ollama
from vald_guard.models.huggingface import HuggingFaceChat
from vald_guard.runtime.templates import defang
from vald_guard.settings import Settings

OnPiece = Callable[[str], object]
"""Is given each piece of an answer as it is written."""


@dataclass(frozen=True)
class Reply:
    text: str
    tokens: int


def chat_model(model: str | Runnable[Any, Any], settings: Settings) -> BaseChatModel:
    """Resolve `hf:NAME_OR_FOLDER` or anything that `init_chat_model` takes. Nothing is loaded or contacted."""
    if isinstance(model, Runnable):
        return cast(BaseChatModel, model)  # A binding passes a chat model's methods on.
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
            # Thinking would use up the tokens before the answer starts.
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


def unbound(model: Runnable[Any, Any]) -> BaseChatModel:
    """The chat model without the tools, options and fallbacks that an app has bound to it."""
    if isinstance(model, RunnableBindingBase):
        return unbound(model.bound)
    if isinstance(model, RunnableWithFallbacks):
        return unbound(model.runnable)
    if not isinstance(model, BaseChatModel):
        raise UsageError(f"`model` is a {type(model).__name__}. Pass the chat model itself, not a chain around it.")
    return model


def is_same_model(one: BaseChatModel, other: BaseChatModel) -> bool:
    """Whether they are one object, or have one name and so the same weights."""

    def name(model: BaseChatModel) -> object:
        return getattr(model, "model", None) or getattr(model, "model_name", None)

    return one is other or (isinstance(name(one), str) and name(one) == name(other))


@dataclass(frozen=True, eq=False)
class ModelKey:
    """A model in a cache's key. Holding it keeps any other model from taking its `id`."""

    model: BaseChatModel | None

    def __hash__(self) -> int:
        return id(self.model)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ModelKey) and other.model is self.model


def prepare(model: BaseChatModel, *, vision: bool) -> None:
    """Load a local model, and check from its metadata that a model exists and, with `vision`, can see."""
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
    model: BaseChatModel, messages: Sequence[MessageLikeRepresentation], on_piece: OnPiece | None = None
) -> Reply:
    """One untraced call. Any failure is a `ModelError` whose message holds none of the model's or the user's text."""
    with tracing_context(enabled=False), _explained(model):
        if isinstance(model, ChatOllama):
            reply = _call(ollama.with_whole_prompts(model), messages, on_piece)
            ollama.check_reply(model, reply)
        else:
            reply = _call(model, messages, on_piece)
        text = reply.text.strip()
    if not text:
        raise ModelError("The model gave an empty answer. Try again, or raise `max_answer_tokens`.")
    # A lone surrogate from a garbled stream couldn't be printed, embedded or written as JSON.
    text = text.encode(errors="replace").decode()
    return Reply(text, reply.usage_metadata["total_tokens"] if reply.usage_metadata else 0)


def look(model: BaseChatModel, image: Encoded, question: str, on_piece: OnPiece | None = None) -> str:
    """Ask about one image, with no tools, history or system prompt."""
    prepare(model, vision=True)
    # OpenAI's block is the one shape that every LangChain integration takes.
    picture = {"type": "image_url", "image_url": {"url": image.data_url}}
    return complete(model, [HumanMessage([picture, {"type": "text", "text": defang(question)}])], on_piece).text


def look_at_all(model: BaseChatModel, parts: Sequence[Encoded | str], question: str, on_piece: OnPiece | None) -> str:
    """Ask about a document's pictures and texts together."""
    prepare(model, vision=True)
    blocks: list[Any] = [
        {"type": "text", "text": defang(part)}
        if isinstance(part, str)
        else {"type": "image_url", "image_url": {"url": part.data_url}}
        for part in (*parts, question)
    ]
    return complete(model, [HumanMessage(blocks)], on_piece).text


def _call(model: BaseChatModel, messages: Sequence[MessageLikeRepresentation], on_piece: OnPiece | None) -> AIMessage:
    config: RunnableConfig = {"tags": ["nostream"]}
    if getattr(model, "callbacks", None):  # One that prints tokens would show the user the attacker's answer.
        model = model.model_copy(update={"callbacks": None})
    if on_piece is None:
        return model.invoke(messages, config)
    pieces = []
    for piece in model.stream(messages, config):
        pieces.append(piece)
        if piece.text:
            on_piece(str(piece.text))
    return pieces[0] + pieces[1:] if len(pieces) > 1 else pieces[0]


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
