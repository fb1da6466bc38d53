"""The ways in which an Ollama server fails, some of them silently."""

import base64
import json
import os
import re
from collections.abc import Generator
from typing import Any

import httpx
import ollama
from cachetools import LRUCache, cached
from langchain_core.messages import AIMessage
from langchain_ollama import ChatOllama

from vald_guard.errors import ModelError
from vald_guard.runtime.locks import Lock


class _NoTruncation(httpx.Auth):
    """Adds the field `truncate`, which the library has no argument for. Only an `Auth` may replace a request."""

    def __init__(self, apps_auth: Any) -> None:
        self._auth = httpx.BasicAuth(*apps_auth) if isinstance(apps_auth, tuple) else apps_auth or httpx.Auth()

    def sync_auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response, None]:
        if request.url.path.endswith("/api/chat"):
            body = json.loads(request.content) | {"truncate": False}
            del request.headers["Content-Length"]
            request = httpx.Request(
                "POST", request.url, headers=request.headers, json=body, extensions=request.extensions
            )
        if isinstance(self._auth, httpx.Auth):
            yield from self._auth.sync_auth_flow(request)
        else:
            yield self._auth(request)


@cached(LRUCache(32), key=id, lock=Lock())
class _Connection:
    """Our own clients, with a model's address and credentials. They are kept, since each builds a TLS context."""

    def __init__(self, model: ChatOllama) -> None:
        self._model = model  # While it is held, no other model can have its id.
        host, options = _host(model), dict(model.client_kwargs or {})
        if host and (url := httpx.URL(host)).username:
            credentials = base64.b64encode(f"{url.username}:{url.password}".encode()).decode()
            options["headers"] = {**options.get("headers", {}), "Authorization": f"Basic {credentials}"}
        options |= model.sync_client_kwargs or {}
        self.client = ollama.Client(host, **options)
        options["auth"] = _NoTruncation(options.get("auth"))
        # Validating a ChatOllama builds its clients. Unlike the constructor, it suits any subclass.
        self.chat = model.model_validate(
            model.model_copy(update={"sync_client_kwargs": options, "validate_model_on_init": False})
        )


def with_whole_prompts(model: ChatOllama) -> ChatOllama:
    """A copy that refuses a prompt too long for the context. Ollama would drop its first turns and leave no trace."""
    return _Connection(model).chat.model_copy(update=dict(model))  # The app may have changed an option since.


def served_models(seconds: float) -> list[str]:
    """The models on the server that OLLAMA_HOST names."""
    try:
        return [str(entry.model) for entry in ollama.Client(timeout=seconds).list().models]
    except Exception as error:  # Whatever else listens there can fail in any way.
        raise ModelError(_no_server(None)) from error


def explain(model: ChatOllama, error: Exception) -> str | None:
    """One sentence with the way out, for the client's errors that have one."""
    if isinstance(error, ConnectionError | httpx.ConnectError | httpx.ConnectTimeout):
        return _no_server(_host(model))
    if isinstance(error, ollama.ResponseError) and error.status_code == 404:
        return f"The Ollama server has no model '{model.model}'. Run `ollama pull {model.model}`."
    if isinstance(error, ollama.ResponseError) and "exceeds the context length" in error.error:
        return _too_long(model)
    return None


def check_model(model: ChatOllama, *, vision: bool) -> None:
    """Check from its metadata that the model exists and, if it must, can see: a text model ignores images."""
    capabilities = _Connection(model).client.show(model.model).capabilities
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
    loaded = {entry.model: entry.context_length for entry in _Connection(model).client.ps().models}
    context = loaded.get(name) or model.num_ctx
    if context and read >= context:
        raise ModelError(_too_long(model))


def _host(model: ChatOllama) -> str | None:
    """`base_url` as ChatOllama reads it: the scheme may be left out, and a name with no port is ignored."""
    url = model.base_url or ""
    return url if "://" in url else f"http://{url}" if ":" in url else None


def _no_server(host: str | None) -> str:
    address = re.sub(r"^(\w+://)?.*@", r"\1", host or os.environ.get("OLLAMA_HOST") or "http://127.0.0.1:11434")
    return f"No Ollama server answers at {address}: start one with `ollama serve`, or set OLLAMA_HOST."


def _too_long(model: ChatOllama) -> str:
    return (
        f"The prompt is too long for the context that Ollama gives '{model.model}': "
        "shorten it, or raise `num_ctx` or OLLAMA_CONTEXT_LENGTH."
    )
