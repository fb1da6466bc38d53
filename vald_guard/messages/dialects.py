"""Writing our own images and text as the content blocks that their place in a message takes."""

import textwrap
from collections.abc import Sequence
from typing import Literal

from PIL import Image, ImageDraw

from vald_guard.images.pdf_writing import PDF
from vald_guard.images.picture import Encoded
from vald_guard.messages.documents import document_block, options
from vald_guard.messages.own_items import is_own_item, own_item
from vald_guard.messages.shapes import VIEWED_FILE, ContentBlock, block_type

Dialect = Literal[
    "langchain", "openai", "responses", "screenshot", "interpreter", "anthropic", "document", "viewed file", "bedrock"
]
"""LangChain translates a message's own blocks for each provider, but hands on nested ones as they are.

"interpreter" is for the outputs of OpenAI's code interpreter. "document" and "viewed file" are for the one thing that
Anthropic's web fetch or code execution found.
"""

# An allow-list: any other field might be a second way to name the original.
_OPTIONS = ("detail", "cache_control", "prompt_cache_breakpoint", "media_resolution", "min_pixels", "max_pixels")


Part = Encoded | str


def write(parts: Sequence[Part], original: ContentBlock, dialect: Dialect) -> list[ContentBlock]:
    """The blocks that take the place of `original`, whose options the images keep."""
    if parts and isinstance(parts[0], Encoded) and parts[0].mime_type == PDF:
        # What Anthropic's web fetch found is one document, so the notes on it go beside the result.
        return [document_block(parts[0], original, dialect), *(text_block(str(note), dialect) for note in parts[1:])]
    if parts and dialect == "document":
        return [_document(parts, original)]
    if parts and dialect == "viewed file":
        return _viewed_file(parts)
    last = max((index for index, part in enumerate(parts) if isinstance(part, Encoded)), default=None)
    blocks = []
    for index, part in enumerate(parts):
        if isinstance(part, str):
            blocks.append(text_block(part, dialect))
        elif index == 0 and dialect in ("langchain", "openai") and is_own_item(original):
            blocks.append(own_item(part, original))
        else:
            # Providers allow only a few cache breakpoints, so a PDF's goes on its last page alone.
            keys = [key for key in _OPTIONS if index == last or "cache" not in key]
            blocks.append(_image_block(part, original, dialect, keys))
    return blocks


def text_block(text: str, dialect: Dialect = "langchain") -> ContentBlock:
    if dialect == "bedrock":
        return {"text": text}
    if dialect == "interpreter":
        return {"type": "logs", "logs": text}
    return {"type": "input_text" if dialect == "responses" else "text", "text": text}


def _document(parts: Sequence[Part], original: ContentBlock) -> ContentBlock:
    source: ContentBlock = {"type": "content", "content": write(parts, {}, "anthropic")}
    if all(isinstance(part, str) for part in parts):
        source = {"type": "text", "media_type": "text/plain", "data": "\n\n".join(map(str, parts))}
    return {
        "type": "document",
        "source": source,
        **options(("title", "context", "citations", "cache_control"), original),
    }


def _viewed_file(parts: Sequence[Part]) -> list[ContentBlock]:
    """It holds one image or text, so of several pages only their text is left."""
    copies, texts = [one for one in parts if isinstance(one, Encoded)], [one for one in parts if isinstance(one, str)]
    if len(copies) == 1:
        return [{"type": VIEWED_FILE, "file_type": "image", "content": copies[0].base64}, *map(text_block, texts)]
    return [{"type": VIEWED_FILE, "file_type": "text", "content": "\n\n".join(texts)}]


def _image_block(copy: Encoded, original: ContentBlock, dialect: Dialect, keys: list[str]) -> ContentBlock:
    named = block_type(original)
    outer, inner = options(keys, original), options(keys, *map(original.get, ("metadata", "extras", "image_url")))
    if dialect == "interpreter":
        return {"type": "image", "url": copy.data_url}
    if dialect == "bedrock":
        source = {"bytes": copy.data}
        return {"image": {"format": copy.mime_type.removeprefix("image/"), "source": source}}
    if dialect == "anthropic":
        caching = {key: value for key, value in (inner | outer).items() if key == "cache_control"}
        source_fields = {"type": "base64", "media_type": copy.mime_type, "data": copy.base64}
        return {"type": "image", "source": source_fields, **caching}
    if dialect in ("responses", "screenshot"):
        named = named if named == "computer_screenshot" else "input_image"
        return {"type": named, "image_url": copy.data_url, **inner, **outer}
    # Clients look for `detail` beside the source, and for the cache's options on the block.
    if "detail" in outer:
        inner["detail"] = outer.pop("detail")
    if dialect == "openai" or named == "image_url":
        return {"type": "image_url", "image_url": {"url": copy.data_url, **inner}, **outer}
    extras = {"extras": inner} if inner else {}
    return {"type": "image", "base64": copy.base64, "mime_type": copy.mime_type, **extras, **outer}


def lettered(text: str) -> Encoded:
    """A notice, for a place that can hold nothing but an image."""
    image = Image.new("RGB", (768, 384), "white")
    ImageDraw.Draw(image).multiline_text((24, 24), textwrap.fill(text, 64), fill="black", font_size=22)
    return Encoded.png(image)
