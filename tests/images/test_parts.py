"""A file of very many small parts is refused, and one that is merely large is not."""

import numpy as np
import pytest
from PIL import Image

from tests.images import padded
from tests.images.files import RED, png, png_chunk, quarters, saved
from vald_guard import ImageError
from vald_guard.images import parts
from vald_guard.images.folders import image_files
from vald_guard.images.intake import load


@pytest.mark.parametrize("name", padded.PADDED)
def test_a_padded_file_is_refused_at_a_limit(name):
    with pytest.raises(ImageError, match=r"over the limit of (200,000 small parts|4 MB)|run-length encoded"):
        load(padded.PADDED[name](4_200_000))


@pytest.mark.filterwarnings("ignore:Metadata Warning")
@pytest.mark.parametrize("name", ["JPEG fill bytes", "JPEG junk", "GIF junk", "PNG chunks", "TIFF values"])
def test_a_little_padding_is_read_past(name):
    assert load(padded.PADDED[name](8000)).pixels.size == load(padded.PADDED[name](8)).pixels.size


def test_a_phones_long_header_and_further_pictures_are_far_from_the_limit(monkeypatch):
    monkeypatch.setattr(parts, "MAX_PARTS", parts.MAX_PARTS // 20)
    depth_map = padded.segment(0xE1, b"http://ns.adobe.com/xmp/extension/\0" + bytes(65_000)) * 300
    file = saved(quarters(), "MPO", save_all=True, append_images=[quarters()], icc_profile=bytes(2_000_000))
    assert load(file[:2] + depth_map + file[2:] + bytes(5_000_000)).pixels.size == (64, 32)


@pytest.mark.parametrize("kind", ["GIF", "PNG", "TIFF", "BMP"])
def test_the_pixels_of_a_large_file_are_not_parts(kind, monkeypatch):
    monkeypatch.setattr(parts, "MAX_PARTS", 1000)
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (1000, 1000), np.uint8))
    assert load(saved(noise, kind)).pixels.size == noise.size


@pytest.mark.parametrize("compression", ["raw", "tiff_lzw"])
def test_the_tallest_tiff_may_have_a_strip_for_each_row(compression):
    file = saved(Image.new("L", (4, 65_500)), "TIFF", compression=compression, tiffinfo={278: 1})
    assert load(file).pixels.size == (4, 65_500)


def test_a_tiff_cannot_be_decoded_over_and_over():
    with pytest.raises(ImageError, match="cover its picture over 8 times"):
        load(padded.tags(400, padded.LONG, 273))


def test_a_tiff_may_have_a_16_bit_curve_for_each_colour():
    assert load(padded.tags(2 * 4 * 65_536, padded.SHORT, 301, plain=padded.GREY_TIFF | {278: 8})).pixels.size == (8, 8)


def test_a_run_length_bmp_may_have_more_runs_than_the_limit_on_parts():
    file = padded.bmp((b"\1\0" * 400 + b"\0\0") * 400, 400, 400)
    assert load(file).pixels.getpixel((399, 399)) == RED


def test_damaged_exif_that_claims_many_values_is_ignored():
    exif = padded.tags(4_000_000, padded.FRACTION, 999)
    cut = b"II*\0\x08\0\0\0" + exif[4_000_008:]
    with_exif = png(1, 1, bytes(4), extra=png_chunk(b"eXIf", cut))
    assert load(with_exif).pixels.size == (1, 1)


def test_public_files_are_far_from_the_limit(data, monkeypatch):
    monkeypatch.setattr(parts, "MAX_PARTS", parts.MAX_PARTS // 20)
    assert {load(path).pixels.mode for path in image_files(data / "formats")} == {"RGB"}
