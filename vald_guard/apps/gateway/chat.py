"""A chat completion request: its messages for the guard, and everything else as it came."""

import json
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from langchain_core.messages import BaseMessage, ChatMessage
from starlette.responses import Response

from vald_guard.apps.gateway.protocol import EVENT_STREAM, Completion, GatewayError
from vald_guard.integrations.refusal import FINISH_REASON
from vald_guard.messages.shapes import stray_picture
from vald_guard.messages.walking import LISTS

_CHECKED_IN_MESSAGE = ("content", *LISTS)
# Fields in which some servers take pictures. Go's JSON reader, which Ollama uses, also ignores the case of a name.
_CARRIERS = {"messages", "content", "image", "images", "image_url", "image_data", "multimodal_data", "multi_modal_data"}
_CARRIERS |= set(LISTS)
_TEXT_ONLY = {"model", "role", "tools", "functions", "tool_calls", "tool_choice", "response_format", "stop"}


@dataclass(frozen=True)
class ChatRequest:
    body: dict[str, Any]

    @classmethod
    def parse(cls, raw: bytes) -> Self:
        """What goes upstream is written from this reading, so a key given twice can't mean something else there."""
        try:
            body = json.loads(raw, parse_float=_finite, parse_constant=_finite)
        except ValueError:
            raise GatewayError(400, "The body is not valid JSON.") from None
        messages = body.get("messages") if isinstance(body, dict) else None
        if not isinstance(messages, list) or not all(isinstance(message, dict) for message in messages):
            raise GatewayError(400, "The body must be an object whose `messages` is a list of objects.")
        _refuse_stray_pictures(body, ("messages",))
        for message in messages:
            _refuse_stray_pictures(message, _CHECKED_IN_MESSAGE)
        return cls(body)

    @property
    def model(self) -> str:
        return model if isinstance(model := self.body.get("model"), str) else ""

    @property
    def streams(self) -> bool:
        return bool(self.body.get("stream"))

    @cached_property
    def messages(self) -> list[BaseMessage]:
        """Unvalidated, since it is for the upstream to say what it takes."""
        return [
            ChatMessage.model_construct(
                role=str(message.get("role")),
                content=message.get("content"),
                additional_kwargs={name: message[name] for name in LISTS if name in message},
                response_metadata={},
                tool_call_id=message.get("tool_call_id"),
            )
            for message in self.body["messages"]
        ]

    def with_messages(self, safe: list[BaseMessage]) -> "ChatRequest":
        """The request with what the guard made of `messages`."""
        merged = [
            given if new is old else given | _checked_fields(new)
            for given, old, new in zip(self.body["messages"], self.messages, safe, strict=True)
        ]
        return ChatRequest(self.body | {"messages": merged})

    def completion(self, model: str | None = None) -> Completion:
        options = self.body.get("stream_options")
        return Completion(model or self.model, isinstance(options, dict) and bool(options.get("include_usage")))

    def refused(self, refusal: str) -> Response:
        completion = self.completion()
        if not self.streams:
            return completion.whole(refusal, FINISH_REASON)
        events = completion.piece(refusal, first=True) + completion.ending(FINISH_REASON)
        return Response(events, media_type=EVENT_STREAM)


def _checked_fields(message: BaseMessage) -> dict[str, Any]:
    return {"content": message.content} | message.additional_kwargs


def _refuse_stray_pictures(fields: dict[str, Any], checked: tuple[str, ...]) -> None:
    for name, value in fields.items():
        if name in checked or name in _TEXT_ONLY or not value:
            continue
        # The names in `metadata` are the app's own, and mean nothing to a server.
        searched = list(value.values()) if name == "metadata" and isinstance(value, dict) else value
        if name.casefold() in _CARRIERS or stray_picture(searched, is_content=False):
            raise GatewayError(
                400,
                f"The field {name[:40]!r} may carry a picture that the guard can't check. "
                "Put images in the `content` of `messages`, as `image_url` parts.",
            )


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError("JSON has no such number")
    return number
