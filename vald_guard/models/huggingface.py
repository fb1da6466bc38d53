"""A local Hugging Face model, vision or text, as a LangChain chat model."""

import threading
from collections.abc import Callable, Iterator
from typing import Any

from langchain_core.callbacks import CallbackManagerForLLMRun
from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.chat_models import generate_from_stream
from langchain_core.messages import AIMessageChunk, BaseMessage, convert_to_openai_messages
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from PIL import Image

from vald_guard.errors import UsageError
from vald_guard.images.intake import take_in
from vald_guard.images.sources import Limits
from vald_guard.models.hub import once

Conversation = list[dict[str, Any]]


@once
def _checkpoint(name: str) -> Any:
    from vald_guard.models.checkpoint import Checkpoint

    return Checkpoint(name)


class HuggingFaceChat(BaseChatModel):
    """`model` is a name on the hub or a folder. It loads on first use, once per process, and has no tool calling."""

    model: str
    max_tokens: int = 256
    temperature: float = 0.0
    tile_images: bool = False

    @property
    def _llm_type(self) -> str:
        return "vald-guard-huggingface"

    @property
    def _identifying_params(self) -> dict[str, Any]:
        return {"model": self.model, "max_tokens": self.max_tokens, "tile_images": self.tile_images}

    def load(self) -> Any:
        """The loaded `Checkpoint`."""
        return _checkpoint(self.model)

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        return generate_from_stream(self._stream(messages, stop, **kwargs))

    def _stream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> Iterator[ChatGenerationChunk]:
        conversation, images = _conversation(messages)
        limit = kwargs.get("max_tokens") or self.max_tokens
        abandoned = threading.Event()
        generation = self.load().generate(
            conversation,
            images,
            max_tokens=limit,
            temperature=kwargs.get("temperature") or self.temperature,
            stop=stop,
            tile_images=self.tile_images,
            abandoned=abandoned,
        )
        try:
            for piece in generation.pieces():
                yield ChatGenerationChunk(message=AIMessageChunk(content=piece))
        finally:
            abandoned.set()
        read, written = generation.tokens()
        yield ChatGenerationChunk(
            message=AIMessageChunk(
                content="",
                usage_metadata={"input_tokens": read, "output_tokens": written, "total_tokens": read + written},
                response_metadata={"model_name": self.model, "finish_reason": "length" if written >= limit else "stop"},
            )
        )


def _conversation(messages: list[BaseMessage]) -> tuple[Conversation, list[Image.Image]]:
    """The messages in the form that chat templates take, and their images in order."""
    images: list[Image.Image] = []

    def image_part(block: dict[str, Any]) -> dict[str, str]:
        images.append(take_in(block["image_url"]["url"], Limits()).pixels)
        return {"type": "image"}

    parts: dict[str, Callable[[dict[str, Any]], dict[str, str]]] = {
        "text": lambda block: {"type": "text", "text": block["text"]},
        "image_url": image_part,
    }
    conversation = []
    for message in convert_to_openai_messages(messages, text_format="block"):
        if any(block["type"] not in parts for block in message["content"]):
            raise UsageError("A local Hugging Face model takes only text and images. Remove the other content.")
        content = [parts[block["type"]](block) for block in message["content"]]
        conversation.append({"role": message["role"].replace("developer", "system"), "content": content})
    return conversation, images
