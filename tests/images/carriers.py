"""Files of many kinds, with and without pictures, written by libraries that the guard's sniffing doesn't use."""

import base64
import gzip
import io
import json
import random
import wave
import zipfile
from email.message import EmailMessage

from PIL import Image

NOTES = "name;città;Größe\nball;Zürich;1\n" * 5
SVG = '<svg xmlns="http://www.w3.org/2000/svg"><text y="20">Hello</text></svg>'
NOISE = b"\x07\x07" + random.Random(0).randbytes(3000)
OLD_WORD = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(504) + "WordDocument".encode("utf-16-le") + bytes(100)


def saved(kind, seed=0):
    image = Image.frombytes("RGB", (24, 16), random.Random(seed).randbytes(24 * 16 * 3))
    image.convert("1" if kind in ("XBM", "MSP") else "RGB").save(buffer := io.BytesIO(), kind)
    return buffer.getvalue()


def zipped(members, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", compression) as file:
        for name, content in members.items():
            file.writestr(zipfile.ZipInfo(name), content, compression)
    return buffer.getvalue()


def office(**more):
    members = {
        "_rels/.rels": '<Relationship Target="docProps/thumbnail.jpeg"/>',
        "word/document.xml": "<w:document>Hello</w:document>",
        "word/printerSettings/printerSettings1.bin": NOISE,
        "docProps/thumbnail.jpeg": saved("JPEG", seed=99),
    }
    return zipped(members | more, zipfile.ZIP_STORED)


def mail(attachment, encoding="base64"):
    message = EmailMessage()
    message["DKIM-Signature"] = "b=" + base64.b64encode(NOISE[:256]).decode()
    message.set_content(NOTES)
    message.add_attachment(attachment, "application", "octet-stream", cte=encoding)
    message.set_boundary("part")
    return message.as_bytes()


def page(data, mime_type="image/png"):
    return f'<p>Hello <img src="data:{mime_type};base64,{base64.b64encode(data).decode()}">'.encode()


def notebook(data, mime_type="image/png"):
    return json.dumps({"cells": [{"outputs": [{"data": {mime_type: base64.encodebytes(data).decode()}}]}]}).encode()


def recording():
    with wave.open(buffer := io.BytesIO(), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(NOISE)
    return buffer.getvalue()


CARRIERS = {
    "page": page,
    "page, mislabelled": lambda data: page(data, "application/octet-stream"),
    "page in UTF-16": lambda data: page(data).decode().encode("utf-16"),
    "page in UTF-16 without a mark": lambda data: page(data).decode().encode("utf-16-be"),
    "notebook": notebook,
    "mail": mail,
    "mail, quoted-printable": lambda data: mail(page(data), "quoted-printable"),
    "zip": lambda data: zipped({"notes.txt": data}),
    "office": lambda data: office(**{"word/part.xml": data}),
    "gzip": lambda data: gzip.compress(data, mtime=0),
}
"""Each puts a file inside another."""

WITHOUT_PICTURES = {
    **{name: NOTES.encode(name) for name in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")},
    "cp1252": NOTES.encode("cp1252"),
    "shift_jis": "名前,個数\r\nボール,1\r\n".encode("shift_jis"),
    "Chinese in UTF-16": "名称数量".encode("utf-16"),
    "empty": b"",
    "log": b"\x1b[31mfailed\x1b[0m\x07\n8=FIX.4.2\x019=65\x01",
    "json": json.dumps({"image/png": ".png", "key": base64.b64encode(NOISE).decode()}).encode(),
    "code": b'url = f"data:image/png;base64,{data}"\nif text.startswith(("iVBORw0KGgo", "<svg ", "GIF89a")): pass\n',
    "html": b'<!doctype html><p>Hello <img src="logo.png"></p>',
    "rtf": rb"{\rtf1\ansi Hello}",
    "mail": mail(NOTES.encode()),
    "office": office(),
    "old office": OLD_WORD,
    "gzip": gzip.compress(NOTES.encode()),
    "wav": recording(),
    "mp3": b"ID3\x04\0\0\0\0\0\0\xff\xfb\x90\0" + NOISE,
    "mp3 without tags": b"\xff\xfb\x90\0" + NOISE,
    "opus": b"OggS" + bytes(24) + b"OpusHead" + NOISE,
}
