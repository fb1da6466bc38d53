"""What is past a limit is refused before it is decoded, and any input gives a picture or our own error."""

import base64
import io
import struct
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageFile

from tests.images.files import RED, png, quarters, saved
from vald_guard import ImageError
from vald_guard.images import intake
from vald_guard.images.intake import load, take_in
from vald_guard.images.picture import Encoded
from vald_guard.images.sources import Limits, is_url

MARK = b"only-in-the-original"
FILES = [
    saved(quarters((32, 32)).convert(mode), kind, comment=MARK, xmp=MARK, **options) + MARK
    for kind, mode, options in [
        ("JPEG", "RGB", {"progressive": True}),
        ("JPEG", "CMYK", {}),
        ("PNG", "RGBA", {"save_all": True, "append_images": [Image.new("RGBA", (32, 32))]}),
        ("PNG", "P", {"transparency": 0}),
        ("GIF", "P", {}),
        ("WEBP", "RGB", {}),
        ("AVIF", "RGB", {}),
        ("TIFF", "RGB", {}),
        ("BMP", "P", {}),
        ("ICO", "RGBA", {"bitmap_format": "bmp"}),
    ]
]


def claiming(kind, layout, side):
    """A small file whose header gives a larger size."""
    file = saved(Image.new("RGB", (77, 77)), kind)
    assert struct.pack(layout, 77, 77) in file
    return file.replace(struct.pack(layout, 77, 77), struct.pack(layout, side, side))


def icon_around(file):
    return struct.pack("<3H4B2H2I", 0, 1, 1, 16, 16, 0, 0, 1, 32, len(file), 22) + file


@pytest.fixture
def no_decoding(monkeypatch):
    monkeypatch.setattr(ImageFile.ImageFile, "load", lambda _: pytest.fail("Pixels were decoded."))


BOMBS = {
    "PNG": png(50_000, 50_000),
    "thin PNG": png(1, 100_000),
    "JPEG": claiming("JPEG", ">HH", 60_000),
    "GIF": claiming("GIF", "<HH", 60_000),
    "BMP": claiming("BMP", "<II", 60_000),
    "WebP": claiming("WEBP", "<HH", 16_383),
    "ICO": icon_around(png(50_000, 50_000)),
}


@pytest.mark.parametrize("name", BOMBS)
def test_too_many_pixels_are_refused_before_decoding(name, no_decoding):
    with pytest.raises(ImageError, match="over the limit"):
        load(BOMBS[name])


def test_an_icon_cannot_hide_its_size_from_a_lower_limit(no_decoding):
    with pytest.raises(ImageError, match=r"2000×2000, over the limit of 1 megapixels.*`max_pixels`"):
        load(icon_around(png(2000, 2000)), Limits(max_pixels=1_000_000))


def gif_with_frame(side):
    return b"GIF89a" + struct.pack("<2H3B", 8, 8, 0, 0, 0) + b"," + struct.pack("<4HB", 0, 0, side, side, 0) + b"\2"


def tiff_with_tile(side):
    # Size, depth, Deflate, grey, and one tile's size, offset and length.
    tags = {256: 8, 257: 8, 258: 8, 259: 8, 262: 1, 322: side, 323: side, 324: 8, 325: 1}
    entries = b"".join(struct.pack("<2H2I", tag, 4, 1, value) for tag, value in tags.items())
    return b"II*\0" + struct.pack("<IH", 8, len(tags)) + entries + bytes(4)


@pytest.mark.parametrize(
    "file",
    [gif_with_frame(2048), tiff_with_tile(2048), icon_around(claiming("DIB", "<II", 2048))],
    ids=["GIF frame", "TIFF tile", "ICO bitmap"],
)
def test_pillows_readers_apply_our_limit_to_sizes_that_only_they_see(file):
    with pytest.raises(ImageError, match="2048×2048, over the limit of 1 megapixels"):
        load(file, Limits(max_pixels=1_000_000))


@pytest.mark.parametrize("check", [lambda size, **options: None, lambda width, height: None])
def test_nothing_is_opened_if_pillow_no_longer_calls_our_check(check, monkeypatch):
    monkeypatch.setattr(Image, "_decompression_bomb_check", check)
    monkeypatch.setattr(intake, "open_image", lambda _: pytest.fail("The file was opened."))
    for source in (FILES[0], quarters()):
        with pytest.raises(ImageError, match=r"Pillow .* doesn't apply the guard's `max_pixels`"):
            load(source)


def test_a_pillow_without_its_private_check_imports_and_refuses_images():
    program = """
from PIL import Image
del Image._decompression_bomb_check
from vald_guard.images.intake import load
load(Image.new("RGB", (8, 8)))
"""
    errors = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    assert "ImageError: No image can be read safely" in errors


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "GIF", "TIFF", "BMP"])
def test_the_apps_limit_for_pillow_is_neither_used_nor_changed(kind, monkeypatch):
    file = saved(quarters(), kind)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert load(file).pixels.size == (64, 32)
    with pytest.raises(Image.DecompressionBombError):
        Image.open(io.BytesIO(file))


def test_an_avif_past_its_decoders_limit_is_not_called_damaged(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    with pytest.raises(ImageError, match="AVIF is over the limit"):
        load(saved(quarters(), "AVIF"))


def test_a_jpeg_of_endless_scans_is_refused(no_decoding):
    file = FILES[0].removesuffix(b"\xff\xd9" + MARK)
    with pytest.raises(ImageError, match="100 progressive scans"):
        load(file + file[file.rindex(b"\xff\xda") :] * 100 + b"\xff\xd9")


@pytest.mark.parametrize("form", ["bytes", "path", "file", "base64"])
def test_the_byte_limit_is_exact_in_every_form(form, tmp_path):
    file, path = saved(quarters()), tmp_path / "picture.png"
    path.write_bytes(file)
    with path.open("rb") as opened:
        source = {"bytes": file, "path": path, "file": opened, "base64": base64.b64encode(file).decode()}[form]
        assert load(source, Limits(max_bytes=len(file))).pixels.size == (64, 32)
        with pytest.raises(ImageError, match="`max_bytes`"):
            load(source, Limits(max_bytes=len(file) - 1))


def test_frames_after_the_first_are_never_decoded():
    file = saved(Image.new("RGB", (8, 8), RED), "GIF")
    frame_without_pixels = b"," + struct.pack("<4HB", 0, 0, 8, 8, 0) + b"\x08\x01\xff\0"
    assert load(file[:-1] + frame_without_pixels * 100_000 + b";").pixels.getpixel((0, 0)) == RED


def test_running_out_of_memory_is_explained(monkeypatch):
    def exhaust(_):
        raise MemoryError

    monkeypatch.setattr(ImageFile.ImageFile, "load", exhaust)
    with pytest.raises(ImageError, match="memory"):
        load(FILES[0])


@st.composite
def damaged_files(draw):
    file = bytearray(draw(st.sampled_from(FILES)))
    for _ in range(draw(st.integers(0, 3))):
        start = draw(st.integers(0, 120) | st.integers(0, len(file)))
        file[start : start + draw(st.sampled_from([0, 1, 1, 4, 10_000]))] = draw(st.binary(max_size=4))
    return bytes(file)


def data_urls(content):
    return content.map(lambda file: f"data:image/png;base64,{base64.b64encode(file).decode()}")


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=600)
@given(
    damaged_files()
    | data_urls(damaged_files())
    | st.binary()
    | st.text(st.characters()).filter(lambda text: not is_url(text))
    | st.text().map("data:".__add__)
    | st.sampled_from([None, 1, [], {}])
)
def test_any_input_gives_bare_pixels_or_our_own_error(source):
    try:
        pixels = take_in(source, Limits(max_pixels=1_000_000)).pixels
    except ImageError as error:
        assert str(error).endswith(".")
        assert MARK.decode() not in str(error)
    else:
        assert (type(pixels), pixels.mode, pixels.info) == (Image.Image, "RGB", {})
        assert MARK not in Encoded.png(pixels).data + Encoded.jpeg(pixels, 85).data


@given(st.sampled_from(Image.MODES), st.integers(1, 40), st.integers(1, 40))
def test_any_pillow_mode_and_size_is_taken_in(mode, width, height):
    pixels = load(Image.new(mode, (width, height))).pixels
    assert (pixels.mode, pixels.size) == ("RGB", (width, height))
