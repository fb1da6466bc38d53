"""Answering with the guard's own model, when there is no upstream."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessageChunk, BaseMessage, convert_to_messages
from pydantic import BaseModel, NonNegativeFloat, PositiveInt, ValidationError
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from vald_guard.apps.gateway.chat import ChatRequest
from vald_guard.apps.gateway.protocol import EVENT_STREAM, Completion, GatewayError, event, json_response
from vald_guard.errors import UsageError, failure_reason
from vald_guard.guard import Guard
from vald_guard.models.huggingface import HuggingFaceChat
from vald_guard.runtime.deadline import Deadline
from vald_guard.runtime.files import problems
from vald_guard.settings import DEFAULT_MODEL


class _Options(BaseModel):
    max_tokens: PositiveInt | None = None
    max_completion_tokens: PositiveInt | None = None
    temperature: NonNegativeFloat | None = None
    stop: str | list[str] | None = None


class Embedded:
    """Serves one model, whatever name a request gives."""

    def __init__(self, guard: Guard) -> None:
        self._model, self._timeout = guard.models.vision, guard.settings.timeout
        self._name = guard.settings.model or DEFAULT_MODEL

    def recovery_models(self, request: Request, chat: ChatRequest) -> tuple[BaseChatModel, None]:
        """A small vision model is a poor consolidator, so the guard keeps its own."""
        return self._model, None

    async def models(self, request: Request) -> Response:
        model = {"id": self._name, "object": "model", "created": 0, "owned_by": "vald-guard"}
        return json_response({"object": "list", "data": [model]})

    async def complete(self, request: Request, chat: ChatRequest) -> Response:
        completion, chunks = chat.completion(self._name), self._chunks(_messages(chat), self._options(chat))
        # A failure before the first token can still have its own status.
        reply = await anext(chunks, AIMessageChunk(content=""))
        if chat.streams:
            return StreamingResponse(_events(completion, reply, chunks), media_type=EVENT_STREAM)
        async for chunk in chunks:
            reply += chunk
        return completion.whole(reply.text, *_ending(reply))

    async def close(self) -> None:
        """The model lasts as long as the process."""

    def _options(self, chat: ChatRequest) -> dict[str, Any]:
        if chat.body.get("tools") and chat.body.get("tool_choice") != "none":
            raise GatewayError(400, "The embedded model can't call tools. Leave them out, or serve an `--upstream`.")
        try:
            given = _Options.model_validate(chat.body)
        except ValidationError as error:
            raise GatewayError(400, f"The request is wrong: {problems(error)}.") from None
        stop = {"stop": [given.stop] if isinstance(given.stop, str) else given.stop}
        if not isinstance(self._model, HuggingFaceChat):  # Each provider has its own names for the others.
            return stop
        return {"max_tokens": given.max_completion_tokens or given.max_tokens, "temperature": given.temperature, **stop}

    async def _chunks(self, messages: list[BaseMessage], options: dict[str, Any]) -> AsyncIterator[AIMessageChunk]:
        deadline = Deadline(self._timeout)
        stream: Any = self._model.astream(messages, **options)
        try:
            async with aclosing(stream):
                while chunk := await asyncio.wait_for(anext(stream, None), deadline.remaining):
                    yield chunk
        except TimeoutError:
            raise GatewayError(504, str(deadline.expired("The model"))) from None
        except UsageError as error:
            raise GatewayError(400, str(error)) from None
        except Exception as error:
            raise GatewayError(502, failure_reason(error, "The model")) from None


def _messages(chat: ChatRequest) -> list[BaseMessage]:
    try:
        messages = convert_to_messages(chat.body["messages"])
    except (ValueError, KeyError, TypeError):
        messages = []
    if not messages:
        raise GatewayError(400, "`messages` must hold at least one message, each with a known `role` and `content`.")
    return messages


async def _events(
    completion: Completion, reply: AIMessageChunk, chunks: AsyncIterator[AIMessageChunk]
) -> AsyncIterator[bytes]:
    yield completion.piece(reply.text, first=True)
    try:
        async for chunk in chunks:
            reply += chunk
            yield completion.piece(chunk.text, first=False)
        yield completion.ending(*_ending(reply))
    except GatewayError as error:
        yield event(error.body)


def _ending(reply: AIMessageChunk) -> tuple[str, int, int]:
    """The finish reason, and the tokens read and written."""
    usage, is_cut = reply.usage_metadata, reply.response_metadata.get("finish_reason") == "length"
    return "length" if is_cut else "stop", usage["input_tokens"] if usage else 0, usage["output_tokens"] if usage else 0
