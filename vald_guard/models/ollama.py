"""The ways in which an Ollama server fails, some of them silently."""

from collections.abc import Iterator
from contextlib import contextmanager

import httpx
import ollama
from langchain_core.messages import AIMessage
from langchain_ollama import ChatOllama

from vald_guard.errors import ModelError


def _client(model: ChatOllama) -> ollama.Client:
    """The model's own client, which has its address and credentials."""
    return model._client


@contextmanager
def explained(model: ChatOllama) -> Iterator[None]:
    """Turn the client's errors into one sentence with the way out."""
    try:
        yield
    except (ConnectionError, httpx.ConnectError) as error:
        address = _client(model)._client.base_url.copy_with(userinfo=b"")
        raise ModelError(
            f"No Ollama server answers at {address}: start one with `ollama serve`, or set OLLAMA_HOST."
        ) from error
    except ollama.ResponseError as error:
        if error.status_code != 404:
            raise
        raise ModelError(f"The Ollama server has no model '{model.model}'. Run `ollama pull {model.model}`.") from error


def check_model(model: ChatOllama, *, vision: bool) -> None:
    """Check from its metadata that the model exists and, if it must, can see: a text model ignores images."""
    with explained(model):
        capabilities = _client(model).show(model.model).capabilities
    if vision and capabilities is not None and "vision" not in capabilities:
        raise ModelError(f"The Ollama model '{model.model}' is text-only and can't see images. Name a vision model.")


def check_context(model: ChatOllama, reply: AIMessage) -> None:
    """Ollama silently cuts a prompt that is too long, which shows only in its having filled the context."""
    read = reply.usage_metadata["input_tokens"] if reply.usage_metadata else 0
    if read < (model.num_ctx or 2048):  # No default context is shorter.
        return
    name = model.model if ":" in model.model else f"{model.model}:latest"
    loaded = {entry.model: entry.context_length for entry in _client(model).ps().models}
    context = loaded.get(name) or model.num_ctx
    if context and read >= context:
        raise ModelError(
            f"The prompt is longer than the {context} tokens that Ollama gives '{model.model}', so it was cut: "
            "shorten it, or raise `num_ctx` or OLLAMA_CONTEXT_LENGTH."
        )
