"""Intake gives the pixels that a viewer shows."""

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageDraw, ImageOps, PngImagePlugin

from tests.images.files import (
    BLACK,
    BLUE,
    RED,
    WHITE,
    difference,
    png,
    png_chunk,
    quarters,
    saved,
    srgb_profile,
    swapped_profile,
)
from vald_guard import ImageError
from vald_guard.images import intake
from vald_guard.images.folders import image_files
from vald_guard.images.intake import load
from vald_guard.images.picture import Encoded

FORMATS = ["JPEG", "PNG", "WEBP", "GIF", "AVIF", "TIFF", "BMP", "ICO"]


def test_every_public_file_decodes(data):
    files = list(image_files(data / "formats"))
    assert len(files) == sum("LICENSE" not in path.name for path in (data / "formats").glob("*/*"))
    assert {load(path).pixels.mode for path in files} == {"RGB"}


@pytest.mark.parametrize(
    ("name", "twin"),
    [
        *((f"exif/Landscape_{turn}.jpg", "exif/Landscape_1.jpg") for turn in range(2, 9)),
        ("pillow/pil_sample_cmyk.jpg", "pillow/pil_sample_rgb.jpg"),
        ("pillow/16bit.MM.cropped.tif", "pillow/16bit.cropped.tif"),
        ("pillow/iss634.apng", "pillow/iss634.webp"),
        ("heif/RGB_10__128x128.heif", "heif/RGB_16__128x128.png"),
        ("heif/RGBA_10__128x128.heif", "heif/RGBA_16__128x128.png"),
        ("heif/L_10__128x128.heif", "heif/L_8__128x128.heif"),
        ("pngsuite/tbbn0g04.png", "pngsuite/tbwn0g16.png"),
    ],
)
def test_public_files_of_one_picture_look_alike(data, name, twin):
    assert difference(load(data / "formats" / name).pixels, load(data / "formats" / twin).pixels) < 8


def test_a_phones_heic_is_turned_once(data):
    assert load(data / "formats/heif/arrow.heic").pixels.size == (3024, 4032)


@pytest.mark.parametrize("kind", FORMATS)
def test_the_bytes_decide_the_format_and_not_the_name(kind, tmp_path):
    (tmp_path / "picture.txt").write_bytes(saved(quarters((64, 64)), kind))
    assert difference(load(tmp_path / "picture.txt").pixels, quarters((64, 64))) < 8


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "AVIF", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_is_applied_once(kind, orientation):
    tagged = quarters()
    tagged.getexif()[ExifTags.Base.Orientation] = orientation
    upright = ImageOps.exif_transpose(tagged)
    assert difference(load(saved(quarters(), kind, exif=tagged.getexif().tobytes())).pixels, upright) < 10


def test_damaged_metadata_does_not_hide_the_picture():
    damaged = saved(quarters(), "JPEG", exif=b"Exif\0\0nonsense", icc_profile=b"nonsense")
    assert difference(load(damaged).pixels, quarters()) < 8


def test_a_png_with_megabytes_of_metadata_is_read():
    metadata = PngImagePlugin.PngInfo()
    metadata.add_itxt("XML:com.adobe.xmp", "ancestor " * 400_000, zip=True)
    assert difference(load(saved(quarters(), pnginfo=metadata)).pixels, quarters()) == 0


@pytest.mark.parametrize("kind", ["JPEG", "TIFF"])
def test_cmyk_keeps_its_colours(kind):
    assert difference(load(saved(quarters().convert("CMYK"), kind)).pixels, quarters()) < 3


@pytest.mark.parametrize(
    ("kind", "dtype", "white"),
    [("PNG", "<u2", 65535), ("TIFF", "<u2", 65535), ("TIFF", ">u2", 65535), ("TIFF", "<u2", 4095), ("TIFF", "f4", 1)],
)
def test_deep_grey_is_scaled_and_not_clipped(kind, dtype, white):
    ramp = Image.linear_gradient("L")
    deep = Image.fromarray((np.asarray(ramp) / 255 * white).astype(dtype))
    assert difference(load(saved(deep, kind)).pixels, ramp.convert("RGB")) < 0.5


@pytest.mark.parametrize(("mode", "kind"), [("RGB", "JPEG"), ("RGB", "PNG"), ("RGBA", "PNG"), ("P", "PNG")])
def test_a_colour_profile_is_applied_whatever_its_name(mode, kind):
    file = saved(Image.new("RGB", (16, 16), RED).convert(mode), kind, icc_profile=swapped_profile())
    assert difference(load(file).pixels, Image.new("RGB", (16, 16), BLUE)) < 2


def test_an_srgb_profile_changes_no_pixel():
    noise = Image.fromarray(np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8))
    assert difference(load(saved(noise, icc_profile=srgb_profile())).pixels, noise) == 0


@pytest.mark.parametrize(("mode", "kind"), [("RGBA", "PNG"), ("LA", "PNG"), ("RGBA", "WEBP"), ("RGBA", "GIF")])
@pytest.mark.parametrize("inks", [["black"], ["white"], ["#bbb"], ["gray"], ["yellow"], ["navy"], ["black", "white"]])
def test_text_on_a_transparent_background_stays_readable(mode, kind, inks):
    image = Image.new("RGBA", (200, 120))
    for line, ink in enumerate(inks):
        ImageDraw.Draw(image).text((10, 60 * line + 10), "Words", fill=ink, font_size=36)
    grey = np.asarray(load(saved(image.convert(mode), kind)).pixels.convert("L"), dtype=int)
    for line in range(len(inks)):
        assert np.abs(grey[60 * line : 60 * line + 60] - grey[0, 0]).max() > 100


def test_colour_hidden_under_alpha_is_gone():
    hidden = quarters().convert("RGBA")
    hidden.putalpha(0)
    assert load(saved(hidden)).pixels.getcolors() == [(64 * 32, WHITE)]


def test_the_transparent_value_of_four_bit_grey_is_honoured():
    file = png(2, 1, b"\0\x05", depth=4, colour=0, extra=png_chunk(b"tRNS", b"\0\x05"))
    assert np.asarray(load(file).pixels).tolist() == [[list(BLACK), list(WHITE)]]


@pytest.mark.parametrize("kind", ["GIF", "PNG", "WEBP", "AVIF", "TIFF", "MPO"])
def test_an_animation_gives_its_first_frame_and_says_so(kind):
    first, second = (Image.new("RGB", (32, 32), colour) for colour in (RED, BLUE))
    picture = load(saved(first, kind, save_all=True, append_images=[second]))
    assert difference(picture.pixels, first) < 3
    assert "only the first" in picture.notes[0]


def test_an_apngs_stand_in_is_not_its_first_frame():
    still, *frames = (Image.new("RGB", (32, 32), colour) for colour in (WHITE, RED, BLUE))
    assert (
        difference(load(saved(still, save_all=True, append_images=frames, default_image=True)).pixels, frames[0]) == 0
    )


@pytest.mark.parametrize("size", [(1, 1), (257, 27), (1, 5000), (1080, 20_000), (2560, 7000), (3840, 2160)])
def test_odd_and_long_images_keep_their_size(size):
    picture = load(Image.new("L", size))
    assert (picture.pixels.size, picture.notes) == (size, ())


def test_a_200_megapixel_photo_is_shrunk_and_says_so():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    picture = load(saved(Image.new("L", (16_320, 12_240), 90), "JPEG", exif=exif))
    assert picture.pixels.getpixel((5, 5)) == (90, 90, 90)
    assert picture.notes == ("The image was shrunk by averaging, from 12240×16320 to 3060×4080.",)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P", "CMYK", "1", "I;16"])
def test_shrinking_gives_the_average_in_every_mode(mode, monkeypatch):
    image = quarters((901, 1103)).convert("L" if mode == "I;16" else "RGB").convert(mode)
    whole = load(image).pixels
    monkeypatch.setattr(intake, "KEPT_PIXELS", 300_000)
    assert difference(load(image).pixels, whole.reduce(2)) < 1


def test_the_callers_image_is_neither_changed_nor_shared():
    image = quarters()
    image.info["comment"] = b"mine"
    picture = load(image)
    image.paste(BLACK, (0, 0, 64, 32))
    assert (picture.pixels.getpixel((0, 0)), image.info) == (RED, {"comment": b"mine"})


@pytest.mark.parametrize("encode", [Encoded.png, lambda image: Encoded.jpeg(image, 80)])
def test_our_encoding_holds_no_metadata(encode):
    image = quarters()
    image.info = dict.fromkeys(["comment", "exif", "icc_profile", "xmp"], b"SECRET")
    assert encode(image) == encode(quarters())


@pytest.mark.parametrize("kind", FORMATS)
def test_a_truncated_file_is_named_as_such(kind):
    whole = saved(Image.radial_gradient("L").convert("RGB"), kind)
    with pytest.raises(ImageError, match="truncated"):
        load(whole[: len(whole) * 3 // 4])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"<?xml version='1.0'?>\n<svg><foreignObject><body/></foreignObject></svg>", "SVG"),
        (b"\xef\xbb\xbf\n<!DOCTYPE HTML><title>404</title><svg/>", "HTML page"),
        (b'{"error": "AccessDenied"}', "is text"),
        (b"%PDF-1.7", "PDF"),
        (b"\0\0\0\x18ftypmp42", "video"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n\xff", "not an image"),
    ],
)
def test_another_kind_of_file_is_named(content, cause):
    with pytest.raises(ImageError, match=cause):
        load(content)
