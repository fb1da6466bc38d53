"""Walking a message's raw content, to find its attachments or to replace them.

`message.content_blocks` would be shorter, but it misses many of the shapes that providers take.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.messages import BaseMessage

from vald_guard.images.picture import Encoded
from vald_guard.messages.dialects import Dialect, Part, text_block, write
from vald_guard.messages.shapes import MAX_NESTING, Attachment, ContentBlock, block_type, recognise, stray_picture

Replace = Callable[[Attachment], Sequence[Part] | None]
"""Gives what takes an attachment's place, or `None` to leave it."""


@dataclass(frozen=True)
class _Container:
    """A block that holds others at `path`."""

    path: tuple[str, ...]
    dialect: Dialect | None = None
    from_tool: bool = False


@dataclass(frozen=True)
class _Place:
    dialect: Dialect
    from_tool: bool
    depth: int = 0


def attachments(message: BaseMessage) -> list[Attachment]:
    """In the order in which `rewritten` meets them."""
    found: list[Attachment] = []
    rewritten(message, found.append)
    return found


def rewritten(
    message: BaseMessage,
    replacement: Replace,
    *,
    dialect: Dialect = "langchain",
    add: Sequence[str] = (),
    drop: Collection[str] = (),
) -> BaseMessage:
    """A copy with its attachments replaced, the texts in `add` appended and the text blocks in `drop` left out.

    If that changes nothing, it is the message itself.
    """
    content: Any = message.content
    extra = dict(message.additional_kwargs)
    if extra.get("type") == "computer_call_output":
        dialect = "screenshot"
        content = [{"type": "input_image", "image_url": content}] if isinstance(content, str) else content
    place, walk = _Place(dialect, role(message) == "tool"), _Walk(replacement, drop)
    before = _listed(content)
    blocks = walk.items(before, place)
    listed, notes = walk.bare_images(extra.get("images"), place)
    if blocks is None and listed is None and not add:
        return message
    if listed is not None:
        extra["images"] = listed
    blocks = [text_block(item) if isinstance(item, str) else item for item in (before if blocks is None else blocks)]
    blocks += [text_block(text) for text in (*notes, *add)]
    is_still_text = not isinstance(content, list) and all(block.keys() == {"type", "text"} for block in blocks)
    content = "\n\n".join(block["text"] for block in blocks) if is_still_text else blocks
    return message.model_copy(update={"content": content, "additional_kwargs": extra})


def role(message: BaseMessage) -> str:
    """ "user", "tool", "assistant" or "system". Some providers put tool results in a user's message."""
    named = str(getattr(message, "role", message.type)).lower().removesuffix("messagechunk")
    if named in ("tool", "function"):
        return "tool"
    if named in ("ai", "assistant"):
        return "assistant"
    if named in ("system", "developer"):
        return "system"
    holders = [_container(item) if isinstance(item, dict) else None for item in _listed(message.content)]
    return "tool" if holders and all(holder and holder.from_tool for holder in holders) else "user"


def texts(message: BaseMessage, *, nested: bool = False) -> list[str]:
    """The text of the message's own blocks and, with `nested`, of the blocks in those."""
    found, items = [], _listed(message.content)
    for _ in range(MAX_NESTING if nested else 1):
        found += [text for item in items if (text := _text(item))]
        holders = [(item, _container(item)) for item in items if nested and isinstance(item, dict)]
        if not (items := [inner for item, holder in holders if holder for inner in _listed(_at(item, holder.path))]):
            break
    return found


@dataclass(frozen=True)
class _Walk:
    """Each method gives `None` for content that stays as it is."""

    replacement: Replace
    drop: Collection[str]

    def items(self, items: Sequence[Any], place: _Place) -> list[Any] | None:
        results = [self._item(item, place) for item in items]
        if all(result is None for result in results):
            return None
        return [
            new for old, result in zip(items, results, strict=True) for new in ([old] if result is None else result)
        ]

    def bare_images(self, images: object, place: _Place) -> tuple[list[Any] | None, list[str]]:
        """Ollama's list of base64 strings. It can hold no text, so any comes back beside it."""
        kept, notes, changed = [], [], False
        for image in _listed(images):
            block = image if isinstance(image, dict) else {"type": "image", "image": image}
            parts = self._parts_for(recognise(block), place)
            if parts is None:
                kept.append(image)
                continue
            changed = True
            notes += [part for part in parts if isinstance(part, str)]
            copies = [part for part in parts if isinstance(part, Encoded)]
            kept += write(copies, block, "openai") if image is block else [copy.base64 for copy in copies]
        return kept if changed else None, notes

    def _item(self, item: object, place: _Place) -> list[Any] | None:
        if self.drop and _text(item) in self.drop:
            return []
        if isinstance(item, str):
            return None
        if not isinstance(item, dict):
            return self._replaced(stray_picture(item, place.depth), {}, place)
        if place.depth >= MAX_NESTING:
            return self._replaced(Attachment(unreadable="nesting"), {}, place)
        if (container := _container(item)) is None:
            return self._replaced(recognise(item, place.depth), item, place)
        if stray := stray_picture(_with(item, container.path, None), place.depth):
            return self._replaced(stray, {}, place)
        return self._inside(item, container, place)

    def _inside(self, block: ContentBlock, container: _Container, place: _Place) -> list[Any] | None:
        held = _at(block, container.path)
        depth = place.depth + len(container.path) + isinstance(held, list)
        inner = _Place(container.dialect or place.dialect, container.from_tool or place.from_tool, depth)
        if (results := self.items(_listed(held), inner)) is None:
            return None
        if isinstance(held, list):
            return [_with(block, container.path, results)]
        if container.dialect is None:  # A wrapper is needed only around what LangChain has no block for.
            return [_with(block, container.path, result) if _container(result) else result for result in results]
        return [result if _text(result) else _with(block, container.path, result) for result in results]

    def _replaced(self, attachment: Attachment | None, block: ContentBlock, place: _Place) -> list[ContentBlock] | None:
        parts = self._parts_for(attachment, place)
        return None if parts is None else write(parts, block, place.dialect)

    def _parts_for(self, attachment: Attachment | None, place: _Place) -> Sequence[Part] | None:
        if attachment is None:
            return None
        return self.replacement(replace(attachment, from_tool=True) if place.from_tool else attachment)


def _container(block: ContentBlock) -> _Container | None:
    named = block_type(block)
    if named.endswith("tool_result") and isinstance(block.get("content"), list | str):
        return _Container(("content",), "anthropic", from_tool=True)
    if named == "document" and _at(block, ("source", "type")) == "content":
        return _Container(("source", "content"), "anthropic")
    if named == "computer_call_output":
        return _Container(("output",), "screenshot", from_tool=True)
    if named.endswith("call_output"):
        return _Container(("output",), "responses", from_tool=True)
    if named == "non_standard":
        return _Container(("value",))
    if isinstance(block.get("toolResult"), dict):
        return _Container(("toolResult", "content"), "bedrock", from_tool=True)
    if isinstance(block.get("guardContent"), dict):
        return _Container(("guardContent",), "bedrock")
    return None


def _text(item: object) -> str | None:
    text = item.get("text") if isinstance(item, dict) else item
    return text if isinstance(text, str) else None


def _listed(content: object) -> list[Any]:
    if isinstance(content, list | tuple):
        return list(content)
    return [] if content is None or (isinstance(content, str) and not content) else [content]


def _at(block: Any, path: tuple[str, ...]) -> Any:
    for key in path:
        block = block.get(key) if isinstance(block, dict) else None
    return block


def _with(block: ContentBlock, path: tuple[str, ...], value: object) -> ContentBlock:
    return {**block, path[0]: _with(block[path[0]], path[1:], value) if path[1:] else value}
