"""The upstream's model as a chat model, for the guard's own calls."""

import asyncio
import re
from concurrent.futures import wait
from typing import Any

import httpx
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, convert_to_openai_messages
from langchain_core.outputs import ChatGeneration, ChatResult
from pydantic import Field

from vald_guard.apps.gateway.protocol import encoded
from vald_guard.errors import ModelError
from vald_guard.models.replies import THINKING_TOKENS
from vald_guard.runtime.deadline import CURRENT

POLL_SECONDS = 0.1
RETRY_SECONDS = (0.5, 1.0)
"""The pauses before the further tries at an upstream that is busy, unless it names its own."""
LONGEST_PAUSE = 20

_REASONING_MODEL = re.compile(r"(.*/)?(o\d|gpt-[5-9])")


class UpstreamModel(BaseChatModel):
    """Made on the gateway's event loop and called from the guard's threads.

    Its calls run on that loop, where they can be cancelled when the client leaves. `ChatOpenAI`'s can't be.
    """

    client: httpx.AsyncClient = Field(repr=False)
    url: httpx.URL = Field(repr=False)
    headers: tuple[tuple[bytes, bytes], ...] = Field(repr=False)
    model: str
    max_tokens: int
    loop: asyncio.AbstractEventLoop = Field(default_factory=asyncio.get_running_loop, repr=False)
    refused: set[str] = Field(default_factory=set)
    """The ways to limit an answer that the upstream has refused. Copies of the model share it."""

    @property
    def _llm_type(self) -> str:
        return "vald-guard-upstream"

    def _generate(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> ChatResult:
        body = {**kwargs.get("extra_body", {}), "model": self.model, "messages": convert_to_openai_messages(messages)}
        call = asyncio.run_coroutine_threadsafe(self._ask(body), self.loop)
        while not wait([call], POLL_SECONDS).done:
            if (deadline := CURRENT.get()) and not deadline.remaining:
                call.cancel()
                raise deadline.expired("The model")
        return ChatResult(generations=[ChatGeneration(message=_message(call.result()))])

    async def _ask(self, body: dict[str, Any]) -> dict[str, Any]:
        ways: dict[str, dict[str, int]] = {
            "usual": {"max_tokens": self.max_tokens, "temperature": 0},
            # OpenAI's reasoning models refuse both of those, and count their thinking.
            "reasoning": {"max_completion_tokens": self.max_tokens + THINKING_TOKENS},
            "none": {},
        }
        refused = self.refused | ({"usual"} if _REASONING_MODEL.match(self.model) else set())
        for way in [way for way in ways if way not in refused]:
            answer = await self._post(body | ways[way])
            if answer.status_code not in (400, 422):
                break
            refused.add(way)
        if not answer.is_success:
            raise ModelError(f"The call to the model failed (HTTP {answer.status_code}). Check its name and the key.")
        self.refused.update(refused)  # Only now is it known that the options were at fault, and not the image.
        return dict(answer.json())

    async def _post(self, body: dict[str, Any]) -> httpx.Response:
        request = httpx.Request("POST", self.url, headers=self.headers, content=encoded(body))
        request.headers["Content-Type"] = "application/json"
        for usual in RETRY_SECONDS:
            answer = await self.client.send(request)
            asked = answer.headers.get("Retry-After", "")
            pause = float(asked) if re.fullmatch(r"\d+(\.\d+)?", asked) else usual
            if answer.status_code not in (429, 503) or pause > LONGEST_PAUSE:
                return answer
            await asyncio.sleep(pause)
        return await self.client.send(request)


def _message(completion: dict[str, Any]) -> AIMessage:
    choice, usage = completion["choices"][0], completion.get("usage") or {}
    read, written = usage.get("prompt_tokens") or 0, usage.get("completion_tokens") or 0
    return AIMessage(
        choice["message"].get("content") or "",
        additional_kwargs={"refusal": choice["message"].get("refusal")},
        response_metadata={"finish_reason": choice.get("finish_reason")},
        usage_metadata={"input_tokens": read, "output_tokens": written, "total_tokens": read + written},
    )
