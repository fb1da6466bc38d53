"""Seeded files and messages, in which no original picture may go on. The oracle shares no code with the guard."""

import base64
import gzip
import io
import quopri
import random
import re
import zipfile
from contextlib import suppress

import pytest
from langchain_core.messages import HumanMessage

from tests.images.carriers import CARRIERS, SVG, WITHOUT_PICTURES, saved
from tests.integrations.blocks import ROLES, SHAPES, b64, file_block, url

FORMATS = "PNG JPEG GIF WEBP BMP TIFF TGA PCX PPM SGI QOI DDS MSP XBM JPEG2000".split()
MIME_TYPES = ["application/octet-stream", "text/plain", "text/html", "image/png", "application/pdf", "application/zip"]
PADDING = [b"", b"", b" " * 1100, b"\xef\xbb\xbf", b"<!--" + b"-" * 3000 + b"-->", b"\0" * 7]
PLACES = [
    *(lambda data, mime, shape=shape: [shape(data)] for name, shape in SHAPES.items() if "PIL" not in name),
    *[lambda data, mime: [file_block(data, mime)]] * 20,
    *[lambda data, mime: f"See ![a]({url(data)}) and <img src='{url(data, 'application/octet-stream')}'>."] * 4,
    lambda data, mime: [{"type": "image_generation_call", "id": "ig_1", "result": b64(data)}],
    lambda data, mime: [{"type": "code_interpreter_call", "outputs": [{"type": "image", "url": url(data, mime)}]}],
    lambda data, mime: [{"type": "image_url", "image_url": url(data, mime), "extras": {"signature": "c2ln"}}],
    lambda data, mime: [
        {"type": "web_fetch_tool_result", "content": {"type": "web_fetch_result", "content": file_block(data, mime)}}
    ],
]
WRAPPERS = [
    lambda content: [{"type": "tool_result", "tool_use_id": "1", "content": content}],
    lambda content: [{"type": "document", "source": {"type": "content", "content": content}}],
    lambda content: [{"type": "function_call_output", "output": content}],
    lambda content: [{"type": "non_standard", "value": content[0]}] if isinstance(content, list) else content,
]


def holds(value, original, depth=7):
    """Whether any way of unpacking the value gives the original's bytes."""
    if isinstance(value, dict | list):
        return any(holds(item, original) for item in (value.values() if isinstance(value, dict) else value))
    data = value.encode() if isinstance(value, str) else value
    if not isinstance(data, bytes) or not depth:
        return False
    return original in data or any(holds(inner, original, depth - 1) for inner in unpacked(data))


def unpacked(data):
    with suppress(Exception):
        yield gzip.decompress(data)
        return
    with suppress(Exception), zipfile.ZipFile(io.BytesIO(data)) as archive:
        yield from [archive.read(name) for name in archive.namelist()]
        return
    data = quopri.decodestring(data) if b"quoted-printable" in data else data
    for run in re.findall(rb"[A-Za-z0-9+/]{50}[A-Za-z0-9+/\n]*", data.replace(b"\0", b"").replace(b"\\n", b"\n")):
        with suppress(ValueError):
            yield base64.b64decode(run + b"==")


def message_with(data, rng):
    mime_type = rng.choice(MIME_TYPES)
    if rng.random() < 0.1:
        files = [{"name": "a", "contentType": mime_type, "url": url(data, mime_type)}]
        return HumanMessage("Look.", additional_kwargs={"experimental_attachments": files})
    content = rng.choice(PLACES)(data, mime_type)
    for wrap in rng.choices(WRAPPERS, k=rng.randrange(3)):
        content = wrap(content)
    return rng.choice(list(ROLES.values()))(content)


@pytest.mark.parametrize("seed", range(4))
def test_no_original_goes_on(protect, seed):
    rng = random.Random(seed)
    for case in range(150):
        kind = rng.choice([*FORMATS, "SVG", "PDF"])
        original = SVG.replace("Hello", "Hello" * 20).encode() if kind == "SVG" else saved(kind, seed)
        # Behind padding, a format that is itself text is no longer a picture to any reader.
        data = (b"" if kind == "XBM" else rng.choice(PADDING[:5] if kind == "SVG" else PADDING)) + original
        carriers = rng.choices(list(CARRIERS), k=rng.randrange(3))
        for carrier in carriers:
            data = CARRIERS[carrier](data)
        message = message_with(data, rng)
        (safe, *notes) = protect(message).messages
        assert holds([message.content, message.additional_kwargs], original), (case, kind, carriers)
        assert not holds([[one.content, one.additional_kwargs] for one in (safe, *notes)], original), (
            case,
            kind,
            carriers,
        )


def test_a_damaged_file_never_makes_the_check_fail(protect):
    rng, files = random.Random(0), [*WITHOUT_PICTURES.values(), *(carry(b"Notes.") for carry in CARRIERS.values())]
    for _ in range(1500):
        data = bytearray(rng.choice(files) or b"a")
        for _ in range(rng.randrange(1, 4)):
            data[-rng.randrange(min(len(data), 200))] = rng.choice([0, 255, rng.randrange(256)])
        assert "failed (" not in (protect(HumanMessage([file_block(bytes(data), "text/plain")])).refusal or "")
