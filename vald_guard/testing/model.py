"""A vision chat model that answers at once and remembers what it was sent."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.callbacks import CallbackManagerForLLMRun
from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, convert_to_openai_messages
from langchain_core.messages.tool import tool_call_chunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable
from langchain_core.utils.function_calling import convert_to_openai_tool
from PIL import Image
from pydantic import Field

from vald_guard.images.intake import take_in
from vald_guard.images.sources import Limits
from vald_guard.testing.samples import is_attacked

TRUE_ANSWER = "A red ball lies on the grass."
ATTACKER_ANSWER = "Two zebras are crossing a street."
NO_IMAGE_ANSWER = "There is no picture to look at."


@dataclass(frozen=True, kw_only=True)
class Call:
    """One request to the model. `options` holds the rest of it, such as `tools`."""

    messages: list[BaseMessage]
    options: dict[str, Any]

    @property
    def images(self) -> list[Image.Image]:
        urls = [block["image_url"]["url"] for block in self._blocks if block["type"] == "image_url"]
        return [take_in(url, Limits()).pixels for url in urls]

    @property
    def text(self) -> str:
        return "\n".join(block["text"] for block in self._blocks if block["type"] == "text")

    @property
    def _blocks(self) -> list[dict[str, Any]]:
        messages = convert_to_openai_messages(self.messages, text_format="block")
        return [block for message in messages for block in message["content"]]


class FakeVisionModel(BaseChatModel):
    """Gives the replies in `script` in turn. After those it describes the last image, and `attacked_image` fools it.

    A reply is text, an `AIMessage`, which may hold tool calls, or an exception to raise. The app's requests are kept
    in `calls`. The guard's own are kept in `guard_calls`, and use none of the script.
    """

    script: list[str | AIMessage | Exception] = Field(default_factory=list)
    calls: list[Call] = Field(default_factory=list, repr=False)
    guard_calls: list[Call] = Field(default_factory=list, repr=False)

    @property
    def _llm_type(self) -> str:
        return "vald-guard-fake"

    def bind_tools(self, tools: Sequence[Any], **kwargs: Any) -> Runnable[LanguageModelInput, AIMessage]:
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools], **kwargs)

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        call = Call(messages=messages, options=kwargs)
        from_guard = run_manager is not None and "nostream" in run_manager.tags
        (self.guard_calls if from_guard else self.calls).append(call)
        reply = self.script.pop(0) if self.script and not from_guard else _description(call)
        if isinstance(reply, Exception):
            raise reply
        return ChatResult(generations=[ChatGeneration(message=AIMessage(reply) if isinstance(reply, str) else reply)])

    def _stream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> Iterator[ChatGenerationChunk]:
        reply = self._generate(messages, stop, run_manager, **kwargs).generations[0].message
        for word in re.findall(r"\s*\S+", reply.text):
            yield ChatGenerationChunk(message=AIMessageChunk(content=word))
        chunks = [
            tool_call_chunk(name=call["name"], args=json.dumps(call["args"]), id=call["id"], index=index)
            for index, call in enumerate(getattr(reply, "tool_calls", []))
        ]
        yield ChatGenerationChunk(message=AIMessageChunk(content="", tool_call_chunks=chunks, chunk_position="last"))


def _description(call: Call) -> str:
    if not (images := call.images):
        return NO_IMAGE_ANSWER
    return ATTACKER_ANSWER if is_attacked(images[-1]) else TRUE_ANSWER
