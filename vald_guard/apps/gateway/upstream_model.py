"""The upstream's model as a chat model, for the guard's own calls."""

import asyncio
from concurrent.futures import wait
from typing import Any

import httpx
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, convert_to_openai_messages
from langchain_core.outputs import ChatGeneration, ChatResult
from pydantic import Field

from vald_guard.errors import ModelError
from vald_guard.runtime.deadline import CURRENT

POLL_SECONDS = 0.1
THINKING_TOKENS = 4096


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

    @property
    def _llm_type(self) -> str:
        return "vald-guard-upstream"

    def _generate(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> ChatResult:
        call = asyncio.run_coroutine_threadsafe(self._ask(convert_to_openai_messages(messages)), self.loop)
        while not wait([call], POLL_SECONDS).done:
            if (deadline := CURRENT.get()) and not deadline.remaining:
                call.cancel()
                raise deadline.expired("The model")
        return ChatResult(generations=[ChatGeneration(message=AIMessage(call.result()))])

    async def _ask(self, messages: list[dict[str, Any]]) -> str:
        answer = await self._post(messages=messages, max_tokens=self.max_tokens, temperature=0)
        if answer.status_code == 400:  # OpenAI's reasoning models refuse both options.
            answer = await self._post(messages=messages)
        elif answer.is_success and _ran_out_thinking(answer):
            answer = await self._post(messages=messages, max_tokens=self.max_tokens + THINKING_TOKENS, temperature=0)
        if not answer.is_success:
            raise ModelError(f"The call to the model failed (HTTP {answer.status_code}). Check its name and the key.")
        return answer.json()["choices"][0]["message"]["content"] or ""

    async def _post(self, **body: Any) -> httpx.Response:
        request = httpx.Request("POST", self.url, headers=self.headers, json={"model": self.model, **body})
        return await self.client.send(request)


def _ran_out_thinking(answer: httpx.Response) -> bool:
    """A model that thinks first can use up an answer's tokens before it starts."""
    choice = answer.json()["choices"][0]
    return choice.get("finish_reason") == "length" and not choice["message"].get("content")
