"""A picture in one of the model's own earlier items, which its provider knows by an id or a signature."""

from typing import Any

from vald_guard.images.picture import Encoded
from vald_guard.messages.shapes import ContentBlock, block_type, stray_picture

_SIGNATURES = ("signature", "thought_signature", "thoughtSignature")
# An allow-list: any other field might be a second way to name the original.
_KEPT = (*_SIGNATURES, "id", "index", "status", "action", "background", "quality", "size", "revised_prompt")


def is_own_item(block: ContentBlock) -> bool:
    """OpenAI's generated image, in its own shape or in LangChain's, or a part that Gemini has signed."""
    if block_type(block) == "image_generation_call" or str(block.get("id")).startswith("ig_"):
        return True
    return any(key in _kept(holder) for holder in (block, block.get("extras")) for key in _SIGNATURES)


def own_item(copy: Encoded, original: ContentBlock) -> ContentBlock:
    """The item with the copy for its picture. Clients hand a signature on from some shapes only, so the shape stays."""
    named, data = block_type(original), {"data": copy.base64, "mime_type": copy.mime_type}
    shapes: dict[str, ContentBlock] = {
        "image_generation_call": {"type": named, "result": copy.base64},
        "image_url": {"type": named, "image_url": {"url": copy.data_url}},
        "media": {"type": named, **data},
        "inline_data": {"inline_data": data},
        "inlineData": {"inlineData": {"data": copy.base64, "mimeType": copy.mime_type}},
    }
    standard = {"type": "image", "base64": copy.base64, "mime_type": copy.mime_type}
    shape = shapes.get(named or next((key for key in shapes if key in original), ""), standard)

    def kept(holder: Any) -> ContentBlock:
        has_format = isinstance(holder, dict) and "output_format" in holder
        return _kept(holder) | ({"output_format": copy.mime_type.removeprefix("image/")} if has_format else {})

    extras = kept(original.get("extras"))
    return shape | kept(original) | ({"extras": extras} if extras else {})


def _kept(holder: object) -> ContentBlock:
    fields = holder if isinstance(holder, dict) else {}
    return {key: fields[key] for key in _KEPT if fields.get(key) is not None and not stray_picture(fields[key])}
