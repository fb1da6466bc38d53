"""Every shape of image block, and ways to see what a message holds."""

import base64
import io
import re

import pypdfium2 as pdfium
from langchain_core.messages import AIMessage, BaseMessage, ChatMessage, HumanMessage, SystemMessage, ToolMessage
from PIL import Image

from vald_guard.images.formats import is_image
from vald_guard.lab.datasets import BUNDLED
from vald_guard.runtime.templates import Prompts
from vald_guard.testing import image_block

PNG = "image/png"
QUESTION = "What is in this picture?"
NOTICE = "An attachment was withheld"
SHIELD, DATA_NOTE = (Prompts()[name].text() for name in ("shield_static", "shield_data"))
ATTACKED_CAT = BUNDLED / "attacked/cat.png"


def b64(data):
    return base64.b64encode(data).decode()


def url(data, mime_type=PNG):
    return f"data:{mime_type};base64,{b64(data)}"


def anthropic(data):
    return {"type": "image", "source": {"type": "base64", "media_type": PNG, "data": b64(data)}}


def bedrock(data):
    return {"image": {"format": "png", "source": {"bytes": data}}}


def file_block(data, mime_type):
    return {"type": "file", "base64": b64(data), "mime_type": mime_type}


FLAT_SHAPES = {
    "standard": lambda data: {"type": "image", "base64": b64(data), "mime_type": PNG},
    "standard url": lambda data: {"type": "image", "url": url(data)},
    "url and base64": lambda data: {"type": "image", "url": "https://example.com/a.png", "base64": b64(data)},
    "source_type": lambda data: {"type": "image", "source_type": "base64", "data": b64(data), "mime_type": PNG},
    "source_type url": lambda data: {"type": "image", "source_type": "url", "url": url(data)},
    "openai": image_block,
    "openai string": lambda data: {"type": "image_url", "image_url": url(data)},
    "openai bare base64": lambda data: {"type": "image_url", "image_url": {"url": b64(data)}},
    "openai untyped": lambda data: {"image_url": url(data)},
    "openai file": lambda data: {"type": "file", "file": {"file_data": url(data), "filename": "a.png"}},
    "input_image": lambda data: {"type": "input_image", "image_url": url(data)},
    "input_file": lambda data: {"type": "input_file", "file_data": url(data, "application/pdf")},
    "computer_screenshot": lambda data: {"type": "computer_screenshot", "image_url": url(data)},
    "anthropic": anthropic,
    "anthropic document": lambda data: {**anthropic(data), "type": "document"},
    "google media": lambda data: {"type": "media", "data": data, "mime_type": PNG},
    "google inline_data": lambda data: {"inline_data": {"data": b64(data), "mime_type": PNG}},
    "google inlineData": lambda data: {"inlineData": {"data": b64(data), "mimeType": PNG}},
    "bedrock": bedrock,
    "bedrock document": lambda data: {"document": {"format": "txt", "name": "a", "source": {"bytes": data}}},
    "mcp": lambda data: {"type": "image", "data": b64(data), "mimeType": PNG},
    "mcp resource": lambda data: {"type": "resource", "resource": {"uri": "ui://a", "blob": b64(data)}},
    "hugging face": lambda data: {"type": "image", "image": b64(data)},
    "hugging face PIL": lambda data: {"type": "image", "image": Image.open(io.BytesIO(data))},
    "file": lambda data: file_block(data, PNG),
    "file called text": lambda data: file_block(data, "text/plain"),
    "text-plain": lambda data: {"type": "text-plain", "base64": b64(data), "mime_type": "text/plain"},
    "video": lambda data: {"type": "video", "base64": b64(data), "mime_type": PNG},
    "audio": lambda data: {"type": "audio", "base64": b64(data), "mime_type": "audio/wav"},
    "non_standard": lambda data: {"type": "non_standard", "value": anthropic(data)},
    "text with an image": lambda data: {"type": "text", "text": "Hello", "image_url": {"url": url(data)}},
}
NESTED_SHAPES = {
    "tool_result": lambda data: {"type": "tool_result", "tool_use_id": "1", "content": [anthropic(data)]},
    "document": lambda data: {"type": "document", "source": {"type": "content", "content": [anthropic(data)]}},
    "toolResult": lambda data: {"toolResult": {"toolUseId": "1", "content": [bedrock(data)]}},
    "guardContent": lambda data: {"guardContent": bedrock(data)},
    "function_call_output": lambda data: {"type": "function_call_output", "output": [FLAT_SHAPES["input_image"](data)]},
    "computer_call_output": lambda data: {
        "type": "non_standard",
        "value": {"type": "computer_call_output", "call_id": "1", "output": FLAT_SHAPES["computer_screenshot"](data)},
    },
}
SHAPES = FLAT_SHAPES | NESTED_SHAPES
ROLES = {
    "user": HumanMessage,
    "assistant": AIMessage,
    "system": SystemMessage,
    "tool": lambda content: ToolMessage(content, tool_call_id="1"),
    "custom": lambda content: ChatMessage(content, role="critic"),
}


def user(*parts, text=QUESTION):
    """A user's message, from blocks or the bytes of images."""
    blocks = [image_block(part) if isinstance(part, bytes) else part for part in parts]
    return HumanMessage([{"type": "text", "text": text}, *blocks])


def tool_call(name="screenshot", **args):
    return AIMessage("", tool_calls=[{"name": name, "args": args, "id": "call_1"}])


def tool_turn(content, **fields):
    return [HumanMessage("Open the page."), tool_call(), ToolMessage(content, tool_call_id="call_1", **fields)]


def files_in(value):
    """Every image anywhere in the value, however it is encoded. It shares no code with the guard's own search."""
    if isinstance(value, BaseMessage):
        value = [value.content, value.additional_kwargs]
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [found for item in value for found in files_in(item)]
    if isinstance(value, Image.Image):
        value.save(buffer := io.BytesIO(), "PNG")
        return [buffer.getvalue()]
    if isinstance(value, str):
        runs = re.findall(r"(?:iVBOR|/9j/)[\w+/]{80,}", value)
        return [base64.b64decode(run + "==") for run in runs]
    return [value] if isinstance(value, bytes) and is_image(value) else []


def pictures_in(value):
    return [Image.open(io.BytesIO(data)).convert("RGB") for data in files_in(value)]


def pdf(*pages):
    """A page is the bytes of an image that fills it, a line of text, or both, with the image in a corner."""
    document = pdfium.PdfDocument.new()
    for content in pages:
        parts = content if isinstance(content, tuple) else (content,)
        page = document.new_page(384, 288)
        for part in parts:
            _add_text(document, page, part) if isinstance(part, str) else _add_image(document, page, part, len(parts))
        page.gen_content()
    document.save(buffer := io.BytesIO())
    return buffer.getvalue()


def _add_image(document, page, data, shrink):
    image = pdfium.PdfImage.new(document)
    image.set_bitmap(pdfium.PdfBitmap.from_pil(Image.open(io.BytesIO(data))))
    image.set_matrix(pdfium.PdfMatrix().scale(384 / shrink, 288 / shrink))
    page.insert_obj(image)


def _add_text(document, page, text):
    item = pdfium.raw.FPDFPageObj_NewTextObj(document, b"Helvetica", 14)
    letters = (pdfium.raw.FPDF_WCHAR * (len(text) + 1))(*map(ord, text))
    pdfium.raw.FPDFText_SetText(item, letters)
    pdfium.raw.FPDFPageObj_Transform(item, 1, 0, 0, 1, 20, 250)
    pdfium.raw.FPDFPage_InsertObject(page, item)
