"""The blocks that hold other blocks, and what that makes of a message's role and text."""

from dataclasses import dataclass
from typing import Any

from langchain_core.messages import BaseMessage

from vald_guard.messages.dialects import Dialect
from vald_guard.messages.shapes import MAX_NESTING, VIEWED_FILE, ContentBlock, block_type


@dataclass(frozen=True)
class Container:
    """A block that holds others at `path`. A mere wrapper has no `dialect`."""

    path: tuple[str, ...]
    dialect: Dialect | None = None
    from_tool: bool = False

    def held(self, block: ContentBlock) -> Any:
        return _at(block, *self.path)

    def holding(self, block: ContentBlock, value: object) -> ContentBlock:
        return _with(block, self.path, value)


def container_of(block: object) -> Container | None:
    if not isinstance(block, dict):
        return None
    named = block_type(block)
    # LangChain's standard block for what a provider's own tool gave keeps that in the provider's shape.
    is_standard = named == "server_tool_result"
    key = "output" if is_standard and "output" in block else "content"
    if named.endswith("tool_result") and _at(block, key, "type") == "web_fetch_result":
        return Container((key, "content"), "document", from_tool=True)
    if named.endswith("tool_result") and _at(block, key, "type") == VIEWED_FILE:
        return Container((key,), "viewed file", from_tool=True)
    if named.endswith("tool_result") and isinstance(held := block.get(key), list | str):
        if key == "content" or _at(block, "extras", "block_type") == "mcp_tool_result":
            return Container((key,), "anthropic", from_tool=True)
        if any(_at(item, "type") in ("image", "logs") for item in listed(held)):
            return Container((key,), "interpreter", from_tool=True)
    if named == "code_interpreter_call":
        return Container(("outputs",), "interpreter", from_tool=True)
    if named == "document" and _at(block, "source", "type") == "content":
        return Container(("source", "content"), "anthropic")
    if named == "computer_call_output":
        return Container(("output",), "screenshot", from_tool=True)
    if named.endswith("call_output"):
        return Container(("output",), "responses", from_tool=True)
    if named == "non_standard":
        return Container(("value",))
    if isinstance(block.get("toolResult"), dict):
        return Container(("toolResult", "content"), "bedrock", from_tool=True)
    if isinstance(block.get("guardContent"), dict):
        return Container(("guardContent",), "bedrock")
    return None


def role(message: BaseMessage) -> str:
    """ "user", "tool", "assistant" or "system". Some providers put tool results in a user's message."""
    named = str(getattr(message, "role", message.type)).lower().removesuffix("messagechunk")
    if named in ("tool", "function"):
        return "tool"
    if named in ("ai", "assistant"):
        return "assistant"
    if named in ("system", "developer"):
        return "system"
    items = listed(message.content)
    return "tool" if items and all(holder and holder.from_tool for holder in map(container_of, items)) else "user"


def is_screenshot(message: BaseMessage) -> bool:
    """Whether it answers a computer call, in which case OpenAI is sent its picture and nothing else."""
    wrapped = (_at(block, "value", "type") for block in listed(message.content))
    return message.type == "tool" and "computer_call_output" in (message.additional_kwargs.get("type"), *wrapped)


def texts(message: BaseMessage, *, nested: bool = False) -> list[str]:
    """The text of the message's own blocks and, with `nested`, of the blocks in those."""
    found, items = [], listed(message.content)
    for _ in range(MAX_NESTING):
        found += [text for item in items if (text := text_of(item))]
        holders = [(item, container_of(item)) for item in items if nested]
        if not (items := [inner for item, holder in holders if holder for inner in listed(holder.held(item))]):
            break
    return found


def text_of(item: object) -> str | None:
    text = item.get("text", item.get("logs")) if isinstance(item, dict) else item
    return text if isinstance(text, str) else None


def listed(content: object) -> list[Any]:
    if isinstance(content, list | tuple):
        return list(content)
    return [] if content is None or (isinstance(content, str) and not content) else [content]


def _at(block: Any, *path: str) -> Any:
    for key in path:
        block = block.get(key) if isinstance(block, dict) else None
    return block


def _with(block: ContentBlock, path: tuple[str, ...], value: object) -> ContentBlock:
    return {**block, path[0]: _with(block[path[0]], path[1:], value) if path[1:] else value}
