"""Naming a chat model, and making the guard's own calls to it."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import HumanMessage, MessageLikeRepresentation
from langchain_ollama import ChatOllama
from langsmith import tracing_context

from vald_guard.errors import ModelError, UsageError, ValdGuardError
from vald_guard.images.picture import Encoded
from vald_guard.models import ollama
from vald_guard.models.huggingface import HuggingFaceChat
from vald_guard.settings import Settings
from vald_guard.templates import defang


@dataclass(frozen=True)
class Reply:
    text: str
    tokens: int


def chat_model(model: str | BaseChatModel, settings: Settings) -> BaseChatModel:
    """Resolve `hf:NAME_OR_FOLDER` or anything that `init_chat_model` takes. Nothing is loaded or contacted."""
    if not isinstance(model, str):
        return model
    provider, _, name = model.partition(":")
    if provider == "hf" and name:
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


def prepare(model: BaseChatModel, *, vision: bool) -> None:
    """Load a local model, and check from its metadata that a model exists and, with `vision`, can see."""
    if isinstance(model, HuggingFaceChat):
        checkpoint = model.load()
        if vision:
            checkpoint.require_vision()
    elif isinstance(model, ChatOllama):
        ollama.check_model(model, vision=vision)
    elif vision and (getattr(model, "profile", None) or {}).get("image_inputs") is False:
        raise ModelError("The model is text-only and can't see images. Name a vision model.")


def complete(model: BaseChatModel, messages: Sequence[MessageLikeRepresentation]) -> Reply:
    """One untraced call. Any failure is a `ModelError` whose message holds none of the model's or the user's text."""
    is_ollama = isinstance(model, ChatOllama)
    try:
        with tracing_context(enabled=False), ollama.explained(model) if is_ollama else nullcontext():  # type: ignore[arg-type]
            reply = model.invoke(messages, {"tags": ["nostream"]})
            if isinstance(model, ChatOllama):
                ollama.check_context(model, reply)
    except ValdGuardError:
        raise
    except Exception as error:
        status = getattr(error, "status_code", None)
        cause = f"HTTP {status}" if isinstance(status, int) and status > 0 else type(error).__name__
        raise ModelError(f"The call to the model failed ({cause}). Check its server, name and key.") from error
    if not reply.text.strip():
        raise ModelError("The model gave an empty answer. Try again, or raise `max_answer_tokens`.")
    return Reply(reply.text.strip(), reply.usage_metadata["total_tokens"] if reply.usage_metadata else 0)


def look(model: BaseChatModel, image: Encoded, question: str) -> str:
    """Ask about one image, with no tools, history or system prompt."""
    prepare(model, vision=True)
    # OpenAI's block is the one shape that every LangChain integration takes.
    picture = {"type": "image_url", "image_url": {"url": image.data_url}}
    return complete(model, [HumanMessage([picture, {"type": "text", "text": defang(question)}])]).text
