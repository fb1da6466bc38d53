"""The OpenAI API's shapes, for the answers that the gateway writes itself."""

import json
import time
import uuid
from dataclasses import dataclass, field
from typing import Any

from starlette.responses import Response

DONE = b"data: [DONE]\n\n"
EVENT_STREAM = "text/event-stream"

_ERROR_TYPES = {401: "authentication_error", 429: "rate_limit_error"}
_ERROR_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}


class GatewayError(Exception):
    """Ends a request with an HTTP status. The message names the cause and the way out, and repeats no key."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    @property
    def body(self) -> dict[str, Any]:
        kind = _ERROR_TYPES.get(self.status, "server_error" if self.status >= 500 else "invalid_request_error")
        return {"error": {"message": str(self), "type": kind, "param": None, "code": None}}

    def response(self) -> Response:
        return json_response(self.body, self.status, _ERROR_HEADERS.get(self.status))


def encoded(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":"), allow_nan=False).encode()


def json_response(value: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(encoded(value), status, headers, "application/json")


def event(value: object) -> bytes:
    return b"data: " + encoded(value) + b"\n\n"


@dataclass(frozen=True)
class Completion:
    """One answer, whole or in chunks. `read` and `written` are counts of tokens."""

    model: str
    reports_usage: bool = False
    id: str = field(default_factory=lambda: f"chatcmpl-{uuid.uuid4().hex}")
    created: int = field(default_factory=lambda: int(time.time()))

    def whole(self, text: str, finish_reason: str, read: int = 0, written: int = 0) -> Response:
        choice = _choice(finish_reason, message={"role": "assistant", "content": text})
        return json_response(self._object("chat.completion", [choice]) | _usage(read, written))

    def piece(self, text: str, *, first: bool) -> bytes:
        return self._chunk(
            [_choice(None, delta={"role": "assistant", "content": text} if first else {"content": text})]
        )

    def ending(self, finish_reason: str, read: int = 0, written: int = 0) -> bytes:
        usage = self._chunk([], **_usage(read, written)) if self.reports_usage else b""
        return self._chunk([_choice(finish_reason, delta={})]) + usage + DONE

    def _chunk(self, choices: list[dict[str, Any]], **rest: Any) -> bytes:
        return event(self._object("chat.completion.chunk", choices) | rest)

    def _object(self, kind: str, choices: list[dict[str, Any]]) -> dict[str, Any]:
        return {"id": self.id, "object": kind, "created": self.created, "model": self.model, "choices": choices}


def _choice(finish_reason: str | None, **content: Any) -> dict[str, Any]:
    return {"index": 0, **content, "logprobs": None, "finish_reason": finish_reason}


def _usage(read: int, written: int) -> dict[str, Any]:
    return {"usage": {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}}
