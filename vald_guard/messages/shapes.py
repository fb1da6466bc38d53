"""Recognising a picture, or a file that may hold one, in any provider's content block."""

import base64
import binascii
import json
import re
from dataclasses import dataclass
from typing import Any, Literal
from urllib.parse import unquote_to_bytes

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

VIEWED_FILE = "text_editor_code_execution_view_result"
"""A file that Anthropic's code execution has shown the model."""

_IMAGE_TYPES = {"image", "image_url", "input_image", "output_image", "computer_screenshot", "image_file", "image_pil"}
_FILE_TYPES = {"file", "input_file", "document", "media", "text-plain", "resource"}
_IMAGE_KEYS = ("image_url", "image", "image_file", "image_pil")
_VIDEO_KEYS = ("video", "video_url")
_AUDIO_KEYS = ("audio", "input_audio", "audio_url")
_FILE_KEYS = ("file", "document", "inline_data", "inlineData", "file_data", "fileData", "resource")
_HOLDERS = (*_IMAGE_KEYS, *_VIDEO_KEYS, *_AUDIO_KEYS, *_FILE_KEYS, "source")
# Inline data comes first: given both, some clients send the URL and others the data.
_SOURCES = ["base64", "data", "bytes", "blob", "file_data", *_IMAGE_KEYS, *_VIDEO_KEYS, "inline_data", "source", "url"]
_SOURCES += ["file_url", "file_uri", "fileUri"]
_REFERENCES = ("file_id", "s3Location", "path")
_NAMES = {"name", "filename", "file_name", "fileName", "path"}
_LABELS = {"type", "title", "alt", "caption", "description", "format", "width", "height", "size", "detail"}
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
    One that `needs_image` must give way to an image, even when it is blocked. One with a `label` has no picture, and
    gives way to that text. `document` is set if its place could hold a PDF, and says what kind of block it is.
    """

    source: Source | None = None
    unreadable: Unreadable | None = None
    declared: Literal["image", "file", "audio"] = "image"
    mime_type: str = ""
    is_ambiguous: bool = False
    from_tool: bool = False
    needs_image: bool = False
    label: str | None = None
    document: Literal["standard", "native", "annotated"] | None = None


def block_type(block: ContentBlock) -> str:
    named = block.get("type")
    return named if isinstance(named, str) else ""


def recognise(block: ContentBlock, depth: int = 0, *, from_tool: bool = False) -> Attachment | None:
    """`None` if no part of the block is, or points to, a picture."""
    named = block_type(block)
    if named == "text" and len(block) == 2 and isinstance(block.get("text"), str):
        return None
    if named == "image_generation_call":  # Without a result it only refers to what the provider has made itself.
        rest = {key: value for key, value in block.items() if key != "type"}
        return Attachment(source=result) if _is_source(result := block.get("result")) else stray_picture(rest, depth)
    if named == VIEWED_FILE and block.get("file_type") != "text" and _is_source(block.get("content")):
        return Attachment(source=block["content"])
    if from_tool and _is_only_a_name(block):
        # Hugging Face's processors would open a path.
        return Attachment(label=json.dumps(block, ensure_ascii=False)) if "path" in block else None
    fields = _flattened(block)
    mime_type = next(
        (value.lower() for key in _MIME_KEYS for value in fields.get(key, ()) if isinstance(value, str)), ""
    )
    if named in _IMAGE_TYPES or _has(block, _IMAGE_KEYS):
        return _attachment(fields, "image", mime_type)
    if "video" in named or _has(block, _VIDEO_KEYS):
        return _attachment(fields, "file", "video/")
    if "audio" in named or _has(block, _AUDIO_KEYS):
        formats = (f"audio/{name.lower()}" for name in fields.get("format", ()) if isinstance(name, str))
        return _attachment(fields, "audio", mime_type or next(formats, "")) or stray_picture(block, depth)
    if named in _FILE_TYPES or _has(block, _FILE_KEYS) or (not named and mime_type):
        return _attachment(fields, "file", mime_type) or stray_picture(block, depth)
    if any(block[key] and _VISUAL_WORD.search(str(key)) for key in block):
        return Attachment(unreadable="unknown")
    return stray_picture(block, depth)


def stray_picture(value: object, depth: int = 0, *, is_content: bool = True) -> Attachment | None:
    """Search data of no known shape for anything that a provider might take for a picture.

    Outside a message's content, an object that only calls itself a picture, and has no source, is none.
    """
    if not isinstance(value, dict | list | tuple):
        return Attachment(unreadable="unknown") if is_pixels(value) else None
    if depth >= MAX_NESTING:
        return Attachment(unreadable="nesting")
    if isinstance(value, dict):
        mime_types = (value.get(key) for key in _MIME_KEYS)
        is_visual = any(isinstance(mime, str) and _VISUAL_MIME.match(mime) for mime in mime_types)
        is_visual = (is_visual or bool(_VISUAL_WORD.search(block_type(value)))) and (is_content or _has_source(value))
        if is_visual or _has(value, ("image_url", "s3Location")):
            return Attachment(unreadable="unknown")
        value = [item for key, item in value.items() if key not in _WRITTEN]
    return next(filter(None, (stray_picture(item, depth + 1, is_content=is_content) for item in value)), None)


def _attachment(fields: Fields, declared: Literal["image", "file", "audio"], mime_type: str) -> Attachment | None:
    sources = [value for key in _SOURCES for value in fields.get(key, ()) if _is_source(value)]
    names = len(sources) + len(fields.keys() & _REFERENCES)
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
        is_ambiguous = names > 1 or _has_stray_beside(source, fields)
        return Attachment(source=source, declared=declared, mime_type=mime_type, is_ambiguous=is_ambiguous)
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


def _has_stray_beside(source: Source, fields: Fields) -> bool:
    rest = ((key, value) for key, values in fields.items() for value in values if key not in _WRITTEN)
    return any(
        stray_picture(value)
        for key, value in rest
        if value != source and not (key in _HOLDERS and isinstance(value, dict))
    )


def _is_text_source(fields: Fields) -> bool:
    """A document whose source is its text: Anthropic's shape, or LangChain's older one."""
    kinds = [source.get("type") for source in fields.get("source", ()) if isinstance(source, dict)]
    return "text" in (*kinds, *fields.get("source_type", ())) and not fields.keys() & {"base64", "file_id"}


def _is_only_a_name(block: ContentBlock) -> bool:
    if block.keys().isdisjoint(_NAMES) or not block.keys() <= {*_NAMES, *_LABELS, *_MIME_KEYS}:
        return False
    return all(isinstance(one, str | int | None) and not _is_link(one) and not is_pixels(one) for one in block.values())


def _has_source(block: ContentBlock) -> bool:
    has_key = _has(block, (*_SOURCES, *_REFERENCES, block_type(block)))
    return has_key or any(map(_is_link, block.values()))


def _is_link(value: object) -> bool:
    return isinstance(value, str) and (is_url(value) or bool(_STORAGE.match(value)))


def _has(block: ContentBlock, keys: tuple[str, ...]) -> bool:
    return any(block.get(key) is not None for key in keys)


def _is_source(value: object) -> bool:
    return isinstance(value, Image.Image) or (isinstance(value, str | bytes | bytearray | memoryview) and bool(value))


def is_pixels(value: object, *, pdf: bool = True) -> bool:
    """Whether it starts like a picture, as bytes, base64 or a data URL."""
    if isinstance(value, str):
        header, _, data = value[:512].lstrip().partition(",")
        if header[:5].lower() != "data:":
            value = _decoded_start(value)
        elif _VISUAL_MIME.match(header):
            return True
        else:
            value = (
                _decoded_start(data) if "base64" in header.lower() else unquote_to_bytes(data.encode(errors="replace"))
            )
    if isinstance(value, bytes | bytearray | memoryview):
        return is_image(head := bytes(value[:64])) or (pdf and head.startswith(b"%PDF-"))
    return isinstance(value, Image.Image)


def _decoded_start(text: str) -> bytes:
    try:
        return base64.b64decode(text[:48], altchars=b"-_", validate=True)
    except (binascii.Error, ValueError):
        return b""
