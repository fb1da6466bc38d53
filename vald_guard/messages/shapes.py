"""Recognising a picture, or a file that may hold one, in any provider's content block."""

import base64
import binascii
import re
from dataclasses import dataclass
from typing import Any, Literal

from PIL import Image

from vald_guard.images.formats import is_image
from vald_guard.images.sources import is_url

ContentBlock = dict[str, Any]
Fields = dict[str, list[Any]]
Source = str | bytes | Image.Image

Kind = Literal["file_id", "storage", "video", "pdf", "file", "unknown"]
"""The kinds of block that an app can let through unchecked."""

Unreadable = Kind | Literal["path", "nesting"]

MAX_NESTING = 32
"""Levels of lists and objects in one message's content."""

_IMAGE_TYPES = {"image", "image_url", "input_image", "output_image", "computer_screenshot", "image_file", "image_pil"}
_IMAGE_TYPES |= {"image_generation_call"}
_FILE_TYPES = {"file", "input_file", "document", "media", "text-plain", "resource"}
_IMAGE_KEYS = ("image_url", "image", "image_file", "image_pil")
_VIDEO_KEYS = ("video", "video_url")
_AUDIO_KEYS = ("audio", "input_audio", "audio_url")
_FILE_KEYS = ("file", "document", "inline_data", "inlineData", "file_data", "fileData", "resource")
_HOLDERS = (*_IMAGE_KEYS, *_VIDEO_KEYS, *_AUDIO_KEYS, *_FILE_KEYS, "source")
# Inline data comes first: given both, some clients send the URL and others the data.
_SOURCES = ["base64", "data", "bytes", "blob", "file_data", *_IMAGE_KEYS, *_VIDEO_KEYS, "inline_data", "source", "url"]
_SOURCES += ["file_url", "file_uri", "fileUri"]
_MIME_KEYS = ("mime_type", "mimeType", "media_type", "file_type")
# Tool calls, tool schemas and the like may speak of images, but reach a model as text.
_WRITTEN = {"text", "thinking", "input", "args", "arguments", "action", "actions", "json", "annotations", "citations"}
_WRITTEN |= {"parameters", "input_schema", "schema", "properties"}

_VISUAL_WORD = re.compile(r"image|img|picture|photo|screenshot|video", re.IGNORECASE)
_VISUAL_MIME = re.compile(r"\s*(data:)?(image|video|application/pdf)\b", re.IGNORECASE)
_STORAGE = re.compile(r"\s*(s3|gs|az|oss)://", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class Attachment:
    """A block that may show the model a picture. It has a `source` to read, or else says why it is `unreadable`.

    `declared` is what the block claims to be. A file or a recording is what its bytes are, and may hold no picture.
    A block that `is_ambiguous` names more than one source, so checking one of them doesn't clear it.
    """

    source: Source | None = None
    unreadable: Unreadable | None = None
    declared: Literal["image", "file", "audio"] = "image"
    mime_type: str = ""
    is_ambiguous: bool = False
    from_tool: bool = False


def block_type(block: ContentBlock) -> str:
    named = block.get("type")
    return named if isinstance(named, str) else ""


def recognise(block: ContentBlock, depth: int = 0) -> Attachment | None:
    """`None` if no part of the block is, or points to, a picture."""
    named = block_type(block)
    if named == "text" and len(block) == 2 and isinstance(block.get("text"), str):
        return None
    fields = _flattened(block)
    mime_type = next(
        (value.lower() for key in _MIME_KEYS for value in fields.get(key, ()) if isinstance(value, str)), ""
    )
    if named in _IMAGE_TYPES or _has(block, _IMAGE_KEYS):
        return _attachment(fields, "image", mime_type)
    if "video" in named or _has(block, _VIDEO_KEYS):
        return _attachment(fields, "file", "video/")
    if "audio" in named or _has(block, _AUDIO_KEYS):
        return _attachment(fields, "audio", mime_type) or stray_picture(block, depth)
    if named in _FILE_TYPES or _has(block, _FILE_KEYS) or (not named and mime_type):
        return _attachment(fields, "file", mime_type) or stray_picture(block, depth)
    if any(block[key] and _VISUAL_WORD.search(str(key)) for key in block):
        return Attachment(unreadable="unknown")
    return stray_picture(block, depth)


def stray_picture(value: object, depth: int = 0) -> Attachment | None:
    """Search data of no known shape for anything that a provider might take for a picture."""
    if not isinstance(value, dict | list | tuple):
        return Attachment(unreadable="unknown") if _is_pixels(value) else None
    if depth >= MAX_NESTING:
        return Attachment(unreadable="nesting")
    if isinstance(value, dict):
        mime_types = (value.get(key) for key in _MIME_KEYS)
        is_visual = any(isinstance(mime, str) and _VISUAL_MIME.match(mime) for mime in mime_types)
        if is_visual or _VISUAL_WORD.search(block_type(value)) or _has(value, ("image_url", "s3Location")):
            return Attachment(unreadable="unknown")
        value = [item for key, item in value.items() if key not in _WRITTEN]
    return next(filter(None, (stray_picture(item, depth + 1) for item in value)), None)


def _attachment(fields: Fields, declared: Literal["image", "file", "audio"], mime_type: str) -> Attachment | None:
    sources = [value for key in _SOURCES for value in fields.get(key, ()) if _is_source(value)]
    names = len(sources) + len(fields.keys() & {"file_id", "s3Location", "path"})
    is_visual = declared == "image" or bool(_VISUAL_MIME.match(mime_type))
    if not is_visual and (("text" in fields and not names) or (_is_text_source(fields) and names == 1)):
        return None
    # An MCP resource has a `uri` as its name, which is its source only if it has no content.
    source = next(filter(_is_source, [*sources, *fields.get("uri", ())]), None)
    is_stored = isinstance(source, str) and bool(_STORAGE.match(source)) if source else "s3Location" in fields
    if source is None or is_stored or (isinstance(source, str) and is_url(source)):
        if mime_type.startswith("video/"):
            return Attachment(unreadable="video")
        if not is_visual and (declared == "audio" or mime_type.startswith("audio/")):
            return None
    if is_stored:
        return Attachment(unreadable="storage")
    if source is not None:
        source = bytes(source) if isinstance(source, bytearray | memoryview) else source
        if declared == "image":
            return Attachment(source=source)
        return Attachment(source=source, declared=declared, mime_type=mime_type, is_ambiguous=names > 1)
    if "path" in fields:
        return Attachment(unreadable="path")
    return Attachment(unreadable="file_id" if fields.keys() & {"file_id", "id"} else "unknown")


def _flattened(block: ContentBlock) -> Fields:
    """The values under each key, in the block and in the objects that hold its source, as in `image.source.bytes`."""
    fields: Fields = {}
    level = [block]
    for _ in range(4):
        for key, value in (item for holder in level for item in holder.items() if item[1] is not None):
            fields.setdefault(key, []).append(value)
        level = [holder[key] for holder in level for key in _HOLDERS if isinstance(holder.get(key), dict)]
    return fields


def _is_text_source(fields: Fields) -> bool:
    """A document whose source is its text: Anthropic's shape, or LangChain's older one."""
    kinds = [source.get("type") for source in fields.get("source", ()) if isinstance(source, dict)]
    return "text" in (*kinds, *fields.get("source_type", ())) and not fields.keys() & {"base64", "file_id"}


def _has(block: ContentBlock, keys: tuple[str, ...]) -> bool:
    return any(block.get(key) is not None for key in keys)


def _is_source(value: object) -> bool:
    return isinstance(value, Image.Image) or (isinstance(value, str | bytes | bytearray | memoryview) and bool(value))


def _is_pixels(value: object) -> bool:
    if isinstance(value, str):
        if value[:5].lower() == "data:":
            return bool(_VISUAL_MIME.match(value))
        try:
            value = base64.b64decode(value[:48], validate=True)
        except (binascii.Error, ValueError):
            return False
    if isinstance(value, bytes | bytearray | memoryview):
        return is_image(head := bytes(value[:64])) or head.startswith(b"%PDF-")
    return isinstance(value, Image.Image)
