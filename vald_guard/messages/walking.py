"""Walking a message's raw content, to find its attachments or to replace them.

`message.content_blocks` would be shorter, but it misses many of the shapes that providers take.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.messages import BaseMessage

from vald_guard.images.picture import Encoded
from vald_guard.messages.containers import Container, container_of, listed, role, text_of
from vald_guard.messages.dialects import Dialect, Part, text_block, write
from vald_guard.messages.documents import document_kind
from vald_guard.messages.markup import may_hold_pictures, with_pictures_replaced
from vald_guard.messages.own_items import is_own_item
from vald_guard.messages.shapes import MAX_NESTING, Attachment, ContentBlock, recognise, stray_picture

Replace = Callable[[Attachment], Sequence[Part] | None]
"""Gives what takes an attachment's place, or `None` to leave it."""

LISTS = ("images", "experimental_attachments")
"""Where Ollama and Vercel's AI SDK put a message's files, beside its content."""
SEPARATOR = "\n\n"
"""Between what we add to content that is a string, and stays one."""


@dataclass(frozen=True)
class _Place:
    dialect: Dialect
    from_tool: bool
    depth: int = 0


def attachments(message: BaseMessage) -> list[Attachment]:
    """In the order in which `rewritten` meets them."""
    found: list[Attachment] = []
    if message.additional_kwargs or not isinstance(message.content, str) or may_hold_pictures(message.content):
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
    """A copy with its attachments replaced, the texts in `add` put in, and those in `drop` left out.

    If that changes nothing, it is the message itself.
    """
    content: Any = message.content
    extra, speaker = message.additional_kwargs, role(message)
    if extra.get("type") == "computer_call_output":
        dialect = "screenshot"
        content = [{"type": "input_image", "image_url": content}] if isinstance(content, str) else content
    for text in drop if isinstance(content, str) else ():
        content = content.replace(SEPARATOR + text, "")
    place, walk = _Place(dialect, speaker == "tool"), _Walk(replacement, drop)
    blocks = walk.items(listed(content), place)
    lists, beside = walk.lists(extra, place)
    if blocks is None and not lists and not add:
        return message
    blocks = [
        text_block(item) if isinstance(item, str) else item for item in (listed(content) if blocks is None else blocks)
    ]
    blocks = _with_texts([*blocks, *write(beside, {}, "openai")], add, speaker)
    if not isinstance(content, list) and all(
        isinstance(one, dict) and one.keys() == {"type", "text"} for one in blocks
    ):
        content = SEPARATOR.join(str(block["text"]) for block in blocks)
    else:
        content = blocks
    return message.model_copy(update={"content": content, "additional_kwargs": extra | lists})


def _with_texts(blocks: list[Any], texts: Sequence[str], speaker: str) -> list[Any]:
    """A provider takes no text among the results of tools, nor between a call and its result."""
    if texts and speaker in ("tool", "assistant"):
        for index, block in reversed(list(enumerate(blocks))):
            found: list[Attachment] = []
            _Walk(found.append).items([block], _Place("langchain", speaker == "tool"))
            if found and speaker == "assistant":
                return [*blocks[: index + 1], *map(text_block, texts), *blocks[index + 1 :]]
            if found and (result := _result_with_texts(block, texts)):
                return [*blocks[:index], result, *blocks[index + 1 :]]
    return [*blocks, *map(text_block, texts)]


def _result_with_texts(block: Any, texts: Sequence[str], depth: int = 0) -> ContentBlock | None:
    """`None` if the block is no tool's result that can hold text."""
    if depth >= MAX_NESTING or (container := container_of(block)) is None:
        return None
    held = container.held(block)
    if container.dialect is None:
        return (inner := _result_with_texts(held, texts, depth + 1)) and container.holding(block, inner)
    if not container.from_tool or not isinstance(held, list):
        return None
    return container.holding(block, [*held, *(text_block(text, container.dialect) for text in texts)])


@dataclass(frozen=True)
class _Walk:
    """Each method gives `None` for content that stays as it is."""

    replacement: Replace
    drop: Collection[str] = ()

    def items(self, items: Sequence[Any], place: _Place) -> list[Any] | None:
        results = [self._item(item, place) for item in items]
        if all(result is None for result in results):
            return None
        return [
            new for old, result in zip(items, results, strict=True) for new in ([old] if result is None else result)
        ]

    def lists(self, extra: dict[str, Any], place: _Place) -> tuple[dict[str, list[Any]], list[Part]]:
        """The lists beside the content that have changed, and the text that they have no room for."""
        changed, beside = {}, list[Part]()
        for name in LISTS:
            kept = []
            for entry in listed(extra.get(name)):
                if (parts := self._parts_for(_listed_file(entry, name), place)) is None:
                    kept.append(entry)
                    continue
                changed[name] = kept
                beside += [part for part in parts if isinstance(part, str)]
                kept += [_list_entry(part, entry, name) for part in parts if isinstance(part, Encoded)]
        # With `output_version="v0"`, ChatOpenAI keeps the model's own items here, and sends them again.
        if (items := self.items(listed(extra.get("tool_outputs")), place)) is not None:
            beside += [text for item in items if (text := text_of(item))]
            changed["tool_outputs"] = [item for item in items if not text_of(item)]
        return changed, beside

    def _item(self, item: object, place: _Place) -> list[Any] | None:
        if self.drop and text_of(item) in self.drop:
            return []
        if isinstance(item, str):
            return self._text(item, place)
        if not isinstance(item, dict):
            return self._replaced(stray_picture(item, place.depth), {}, place)
        if place.depth >= MAX_NESTING:
            return self._replaced(Attachment(unreadable="nesting"), {}, place)
        if container := container_of(item):
            stray = stray_picture(container.holding(item, None), place.depth)
            return self._replaced(stray, {}, place) if stray else self._inside(item, container, place)
        if attachment := recognise(item, place.depth, from_tool=place.from_tool):
            return self._replaced(attachment, item, place)
        if isinstance(text := item.get("text"), str) and (results := self._text(text, place)):
            return [item | {"text": results[0]}, *results[1:]]
        return None

    def _text(self, text: str, place: _Place) -> list[Any] | None:
        """The text with our copies in its markup, and then blocks for what else is written about them."""
        after: list[Part] = []

        def url(picture: Attachment) -> str | None:
            if not (parts := self._parts_for(picture, place)):
                return None
            after.extend(parts[isinstance(parts[0], Encoded) :])
            return parts[0].data_url if isinstance(parts[0], Encoded) else ""

        new = with_pictures_replaced(text, url)
        return None if new is None else [new, *write(after, {}, place.dialect)]

    def _inside(self, block: ContentBlock, container: Container, place: _Place) -> list[Any] | None:
        held = container.held(block)
        depth = place.depth + len(container.path) + isinstance(held, list)
        inner = _Place(container.dialect or place.dialect, container.from_tool or place.from_tool, depth)
        if (results := self.items(listed(held), inner)) is None:
            return None
        if isinstance(held, str) and len(results) == 1:
            return [container.holding(block, results[0])]
        if isinstance(held, list | str):
            blocks = [
                text_block(one, inner.dialect) if isinstance(held, str) and one is results[0] else one
                for one in results
            ]
            return [container.holding(block, blocks)]
        if container.dialect is None:  # A wrapper is needed only around what LangChain has no block for.
            return [container.holding(block, one) if container_of(one) or _is_native(one) else one for one in results]
        return [one if text_of(one) else container.holding(block, one) for one in results]

    def _replaced(self, attachment: Attachment | None, block: ContentBlock, place: _Place) -> list[ContentBlock] | None:
        if attachment and (place.dialect == "screenshot" or is_own_item(block)):
            attachment = replace(attachment, needs_image=True)
        elif attachment and attachment.declared == "file" and place.dialect not in ("interpreter", "viewed file"):
            attachment = replace(attachment, document=document_kind(block))
        parts = self._parts_for(attachment, place)
        return None if parts is None else write(parts, block, place.dialect)

    def _parts_for(self, attachment: Attachment | None, place: _Place) -> Sequence[Part] | None:
        if attachment is None:
            return None
        return self.replacement(replace(attachment, from_tool=True) if place.from_tool else attachment)


def _is_native(block: object) -> bool:
    return isinstance(block, dict) and is_own_item(block) and block.get("type") != "image"


def _listed_file(entry: object, name: str) -> Attachment | None:
    if not isinstance(entry, dict):
        return recognise({"type": "image", "image": entry})
    if name == "images":
        return recognise(entry)
    return recognise({"type": "file", "mime_type": entry.get("contentType")} | entry)


def _list_entry(copy: Encoded, original: object, name: str) -> object:
    if name == "images":
        return write([copy], original, "openai")[0] if isinstance(original, dict) else copy.base64
    label = original.get("name") if isinstance(original, dict) else None
    named = {"name": label} if isinstance(label, str) and not stray_picture(label) else {}
    return {**named, "contentType": copy.mime_type, "url": copy.data_url}
