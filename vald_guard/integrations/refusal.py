"""The message that ends a blocked turn."""

from collections.abc import Iterator
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult

FINISH_REASON = "content_filter"


class Refusal(BaseChatModel):
    """Says `text` whatever it is asked. As a model, it reaches even the interfaces that show only a model's tokens."""

    text: str
    cache: bool | None = False

    @property
    def _llm_type(self) -> str:
        return "vald-guard-refusal"

    def _generate(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> ChatResult:
        message = AIMessage(self.text, response_metadata={"finish_reason": FINISH_REASON})
        return ChatResult(generations=[ChatGeneration(message=message)])

    def _stream(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> Iterator[ChatGenerationChunk]:
        ending = {"finish_reason": FINISH_REASON}
        chunk = AIMessageChunk(content=self.text, response_metadata=ending, chunk_position="last")
        yield ChatGenerationChunk(message=chunk)
