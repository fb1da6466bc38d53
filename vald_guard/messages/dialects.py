"""Writing our own images and text as the content blocks that their place in a message takes."""

import textwrap
from collections.abc import Sequence
from typing import Any, Literal

from PIL import Image, ImageDraw

from vald_guard.images.picture import Encoded
from vald_guard.messages.shapes import ContentBlock, block_type

Dialect = Literal["langchain", "openai", "responses", "screenshot", "anthropic", "bedrock"]
"""LangChain translates a message's own blocks for each provider, but hands on nested ones as they are."""

# An allow-list: any other field might be a second way to name the original.
_OPTIONS = ("detail", "cache_control", "prompt_cache_breakpoint", "media_resolution", "min_pixels", "max_pixels")


Part = Encoded | str


def write(parts: Sequence[Part], original: ContentBlock, dialect: Dialect) -> list[ContentBlock]:
    """The blocks that take the place of `original`, whose options the images keep."""
    if dialect == "screenshot" and not isinstance(parts[0], Encoded):
        parts = [_lettered(parts[0]), *parts[1:]]  # A computer call's result has to be an image.
    last = max((index for index, part in enumerate(parts) if isinstance(part, Encoded)), default=None)
    blocks = []
    for index, part in enumerate(parts):
        if isinstance(part, str):
            blocks.append(text_block(part, dialect))
        else:
            # Providers allow only a few cache breakpoints, so a PDF's goes on its last page alone.
            keys = [key for key in _OPTIONS if index == last or "cache" not in key]
            blocks.append(_image_block(part, original, dialect, keys))
    return blocks


def text_block(text: str, dialect: Dialect = "langchain") -> ContentBlock:
    if dialect == "bedrock":
        return {"text": text}
    return {"type": "input_text" if dialect == "responses" else "text", "text": text}


def _image_block(copy: Encoded, original: ContentBlock, dialect: Dialect, keys: list[str]) -> ContentBlock:
    def options(*holders: Any) -> ContentBlock:
        return {key: holder[key] for holder in holders if isinstance(holder, dict) for key in keys if key in holder}

    named = block_type(original)
    outer, inner = options(original), options(*map(original.get, ("metadata", "extras", "image_url")))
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


def _lettered(text: str) -> Encoded:
    image = Image.new("RGB", (768, 384), "white")
    ImageDraw.Draw(image).multiline_text((24, 24), textwrap.fill(text, 64), fill="black", font_size=22)
    return Encoded.png(image)
