"""The blocks that can hold a PDF, and writing ours into one with the original's options."""

from typing import Any, Literal

from vald_guard.images.picture import Encoded
from vald_guard.messages.shapes import ContentBlock, block_type, stray_picture

_ANNOTATIONS = ("title", "context", "citations")
# An allow-list: any other field might be a second way to name the original.
_OPTIONS = (*_ANNOTATIONS, "cache_control", "prompt_cache_breakpoint", "filename", "name", "detail")
_UNNAMED = "document.pdf"


def document_kind(block: ContentBlock) -> Literal["standard", "native", "annotated"]:
    if options(_ANNOTATIONS, block, *map(block.get, ("document", "extras", "metadata"))):
        return "annotated"
    return "native" if block_type(block) in ("document", "input_file") or "document" in block else "standard"


def document_block(pdf: Encoded, original: ContentBlock, dialect: str) -> ContentBlock:
    named, kept = block_type(original), options(_OPTIONS, original)
    if dialect == "bedrock" or "document" in original:
        described = options(("name", "context", "citations"), original.get("document"))
        return {"document": {"name": "document", **described, "format": "pdf", "source": {"bytes": pdf.data}}}
    if dialect in ("anthropic", "document") or named == "document":
        source = {"type": "base64", "media_type": pdf.mime_type, "data": pdf.base64}
        return {"type": "document", "source": source, **options((*_ANNOTATIONS, "cache_control"), original)}
    if dialect == "responses" or named == "input_file":
        return {"type": "input_file", "filename": _UNNAMED, **kept, "file_data": pdf.data_url}
    if dialect == "openai" or isinstance(original.get("file"), dict):
        file = {"filename": _UNNAMED, **options(("filename",), original.get("file")), "file_data": pdf.data_url}
        return {"type": "file", "file": file, **kept}
    extras = options(_OPTIONS, *map(original.get, ("metadata", "extras")))
    return {"type": "file", "base64": pdf.base64, "mime_type": pdf.mime_type, **kept} | (
        {"extras": extras} if extras else {}
    )


def options(keys: tuple[str, ...] | list[str], *holders: Any) -> ContentBlock:
    """The values that the holders have under these keys, unless one hides a picture."""
    given = {key: holder[key] for holder in holders if isinstance(holder, dict) for key in keys if key in holder}
    return {key: value for key, value in given.items() if not stray_picture(value)}
