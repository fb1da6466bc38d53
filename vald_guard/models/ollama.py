"""The ways in which an Ollama server fails, some of them silently."""

from typing import Any

import httpx
import ollama
from langchain_core.messages import AIMessage
from langchain_ollama import ChatOllama

from vald_guard.errors import ModelError


def _client(model: ChatOllama) -> ollama.Client:
    """The model's own client, which has its address and credentials."""
    return model._client


class _WholePromptClient(ollama.Client):
    """Adds the request field `truncate`, which the library has no argument for."""

    def __init__(self, client: ollama.Client) -> None:
        self._client = client._client

    def _request(self, *args: Any, **kwargs: Any) -> Any:
        kwargs["json"]["truncate"] = False
        return super()._request(*args, **kwargs)


def with_whole_prompts(model: ChatOllama) -> ChatOllama:
    """A copy that refuses a prompt too long for the context. Ollama would drop its first turns and leave no trace."""
    copy = model.model_copy()
    copy._client = _WholePromptClient(_client(model))
    return copy


def served_models(seconds: float) -> list[str]:
    """The models on the server that OLLAMA_HOST names."""
    client = ollama.Client(timeout=seconds)
    try:
        return [str(entry.model) for entry in client.list().models]
    except Exception as error:  # Whatever else listens there can fail in any way.
        raise ModelError(_no_server(client)) from error


def explain(model: ChatOllama, error: Exception) -> str | None:
    """One sentence with the way out, for the client's errors that have one."""
    if isinstance(error, ConnectionError | httpx.ConnectError | httpx.ConnectTimeout):
        return _no_server(_client(model))
    if isinstance(error, ollama.ResponseError) and error.status_code == 404:
        return f"The Ollama server has no model '{model.model}'. Run `ollama pull {model.model}`."
    if isinstance(error, ollama.ResponseError) and "exceeds the context length" in error.error:
        return _too_long(model)
    return None


def check_model(model: ChatOllama, *, vision: bool) -> None:
    """Check from its metadata that the model exists and, if it must, can see: a text model ignores images."""
    capabilities = _client(model).show(model.model).capabilities
    if vision and capabilities is not None and "vision" not in capabilities:
        raise ModelError(f"The Ollama model '{model.model}' is text-only and can't see images. Name a vision model.")


def check_reply(model: ChatOllama, reply: AIMessage) -> None:
    """Notice what Ollama doesn't report: an answer that broke off, and a prompt that an older server cut."""
    if reply.response_metadata.get("done") is not True:
        raise ModelError("The Ollama server stopped in the middle of its answer. Check its log, and try again.")
    read = reply.usage_metadata["input_tokens"] if reply.usage_metadata else 0
    if read < (model.num_ctx or 2048):  # No default context is shorter.
        return
    name = model.model if ":" in model.model else f"{model.model}:latest"
    loaded = {entry.model: entry.context_length for entry in _client(model).ps().models}
    context = loaded.get(name) or model.num_ctx
    if context and read >= context:
        raise ModelError(_too_long(model))


def _no_server(client: ollama.Client) -> str:
    address = client._client.base_url.copy_with(userinfo=b"")
    return f"No Ollama server answers at {address}: start one with `ollama serve`, or set OLLAMA_HOST."


def _too_long(model: ChatOllama) -> str:
    return (
        f"The prompt is too long for the context that Ollama gives '{model.model}': "
        "shorten it, or raise `num_ctx` or OLLAMA_CONTEXT_LENGTH."
    )
