"""A file is said to hold no picture only when that is known."""

import base64
import gzip
import json
import tracemalloc
import zipfile

import pytest

from tests.images.carriers import (
    CARRIERS,
    NOISE,
    OLD_WORD,
    SVG,
    WITHOUT_PICTURES,
    mail,
    office,
    recording,
    saved,
    zipped,
)
from vald_guard.errors import TimeLimitError
from vald_guard.images.sniffing import MAX_DEPTH, MAX_MEMBERS, sniff
from vald_guard.runtime.deadline import Deadline

PNG = saved("PNG")
UNREADABLE = {
    **{kind: saved(kind) for kind in ("TGA", "PCX", "PPM", "XBM", "SGI", "QOI", "DDS", "EPS", "JPEG2000")},
    "svg after a long comment": f"<!-- > {'a' * 9000} -->{SVG}".encode(),
    "svg in UTF-16": SVG.encode("utf-16"),
    "svg with a prefix": b'<s:svg xmlns:s="http://www.w3.org/2000/svg"/>',
    "svg in a page": f"<html><body>{SVG}</body></html>".encode(),
    "svg in a style sheet": b"p { background: url('data:image/svg+xml,%3Csvg%3E') }",
    "svg in a notebook": json.dumps({"data": {"image/svg+xml": [SVG]}}).encode(),
    "bare base64": json.dumps({"photo": base64.encodebytes(PNG).decode()}).replace("/", "\\/").encode(),
    "rtf": rb"{\rtf1{\pict\wmetafile8 0100}}",
    "after padding": b" " * 1100 + PNG,
    "after an archive": office() + PNG,
    "an office file that shows its preview": office(**{"word/_rels/a.rels": '<a b="../docProps/thumbnail.jpeg"/>'}),
    "called printer settings": office(**{"word/printerSettings/printerSettings2.bin": saved("TGA")}),
    "old spreadsheet": OLD_WORD + bytes.fromhex("7f002020090001000c4401000c000000") + NOISE,
    "old office": OLD_WORD + b"\x80\x7a\x1f\xf0" + NOISE,
}


@pytest.mark.parametrize("name", WITHOUT_PICTURES)
def test_an_ordinary_file_is_known_to_hold_no_picture(name):
    assert sniff(WITHOUT_PICTURES[name], "application/octet-stream") == "no picture"


@pytest.mark.parametrize("mime_type", ["", "text/plain", "audio/wav"])
@pytest.mark.parametrize("name", UNREADABLE)
def test_a_picture_that_we_cant_read_is_seen_whatever_it_is_called(name, mime_type):
    assert sniff(UNREADABLE[name], mime_type) == "unreadable picture"


@pytest.mark.parametrize("carrier", CARRIERS)
def test_a_picture_inside_another_file_is_seen(carrier):
    pictures = (PNG, saved("TGA"), saved("PDF"), SVG.encode() * 2)
    assert {sniff(CARRIERS[carrier](data)) for data in pictures} == {"unreadable picture"}


def test_what_we_read_and_video_are_told_apart():
    video = b"\0\0\0\x18ftypmp42" + NOISE
    assert [sniff(data) for data in (PNG, b" " * 1100 + saved("PDF"), video)] == ["image", "pdf", "video"]


@pytest.mark.parametrize(
    "data",
    [
        NOISE,
        saved("MSP"),
        mail(NOISE),
        zipped({"a": NOISE}),
        zipped({"a": "b"})[:-9],
        zipped({"a": "b"}, zipfile.ZIP_LZMA),
    ],
    ids=["noise", "a rare format", "in a mail", "in an archive", "a cut archive", "an archive that can't be bounded"],
)
def test_any_other_file_is_unknown(data):
    assert sniff(data) == "unknown"


def test_the_declared_type_settles_what_bytes_cant():
    assert sniff(NOISE, "audio/pcm") == "no picture" and sniff(NOISE, "image/jxl") == "unreadable picture"
    assert sniff(NOISE, "audio/wav") == "unknown"
    assert sniff(f"Hello {SVG}".encode(), "text/html") == "unreadable picture"
    assert sniff(recording() + PNG, "audio/wav") == "no picture" and sniff(recording() + PNG) == "unreadable picture"


@pytest.mark.parametrize("pack", [CARRIERS["zip"], CARRIERS["gzip"]], ids=["zip", "gzip"])
def test_a_bomb_is_not_expanded(pack):
    bomb = pack(b" " * 40_000_000)
    tracemalloc.start()
    kind, (_, peak) = sniff(bomb), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kind == "unknown" and peak < 30_000_000


def test_depth_and_members_have_limits():
    data = b"Hello"
    for _ in range(MAX_DEPTH):
        data = gzip.compress(data)
    assert sniff(data) == "no picture" and sniff(gzip.compress(data)) == "unknown"
    assert sniff(zipped(dict.fromkeys(map(str, range(MAX_MEMBERS + 1)), ""))) == "unknown"


def test_a_time_limit_stops_the_search():
    with pytest.raises(TimeLimitError):
        sniff(office(), deadline=Deadline(-1))
