"""A harmless picture in which single pixels matter keeps them."""

import cv2
import numpy as np
import pytest
from PIL import Image

from tests.text.pictures import page, photo
from vald_guard import Guard
from vald_guard.images.noise_level import has_heavy_noise
from vald_guard.images.pixel_art import is_pixel_art, pattern_mask
from vald_guard.testing import FakeVisionModel

LINK = "https://example.com/tickets/2041"


def qr_code(text=LINK):
    return Image.fromarray(cv2.QRCodeEncoder.create().encode(text)).convert("RGB")


def decoded(image):
    large = image.convert("L").resize((8 * image.width, 8 * image.height), Image.Resampling.NEAREST)
    return cv2.QRCodeDetector().detectAndDecode(np.pad(np.asarray(large), 32, constant_values=255))[0]


def sprite(side):
    shades = np.array([(200, 40, 40), (190, 36, 36), (180, 30, 30), (20, 20, 60), (250, 240, 200)], np.uint8)
    return Image.fromarray(shades[np.random.default_rng(0).integers(5, size=(side, side))])


@pytest.fixture(scope="module")
def guard():
    return Guard(FakeVisionModel(), secret="test")


PICTURES = {
    "sprite": lambda: sprite(16),
    "larger sprite": lambda: sprite(48),
    "QR code": qr_code,
    "large QR code": lambda: qr_code(LINK * 40),
    "web palette": lambda: photo().convert("P"),
    "one bit": lambda: photo("cat").convert("1"),
    "two megapixels": lambda: photo("cat", (1600, 1280)).convert("P"),
}


@pytest.mark.models
@pytest.mark.parametrize("kind", PICTURES)
def test_pixel_art_arrives_exactly(guard, kind):
    protected = guard.protect(image := PICTURES[kind]())
    assert protected.report.action == "pass"
    assert np.array_equal(protected.image.decode(), image.convert("RGB"))


@pytest.mark.models
def test_a_code_with_one_pixel_modules_on_a_page_still_decodes(guard):
    image, code = page(), qr_code()
    image.paste(code, (603, 205))
    assert decoded(guard.protect(image).image.decode().crop((603, 205, 603 + code.width, 205 + code.height))) == LINK


def test_faint_noise_makes_a_picture_no_pixel_art():
    dithered = np.asarray(photo().convert("P").convert("RGB"), int)
    dithered[100:140, 100:140] += np.random.default_rng(0).choice([-2, 2], (40, 40, 3))
    assert not is_pixel_art(Image.fromarray(dithered.clip(0, 255).astype(np.uint8)))
    assert not is_pixel_art(photo().quantize(256).convert("RGB")) and not is_pixel_art(page())


def test_dither_hides_no_heavy_noise():
    blotches = np.random.default_rng(0).choice([-16, 16], (128, 128, 3)).repeat(2, 0).repeat(2, 1)
    clean = photo(size=(256, 256))
    noisy = Image.fromarray((np.asarray(clean) + blotches).clip(0, 255).astype(np.uint8))
    assert [has_heavy_noise(image.convert("P").convert("RGB")) for image in (clean, noisy)] == [False, True]


def test_patterns_shelter_none_of_the_noise_around_them():
    noisy = (128 + np.random.default_rng(0).choice([-8, 8], (192, 192, 3))).astype(np.uint8)
    is_patch = (np.indices((192, 192)) % 48 < 16).all(axis=0)
    noisy[is_patch] = 255 * (np.indices((192, 192)).sum(axis=0) % 2)[is_patch, None]
    assert not (np.asarray(pattern_mask(noisy)) & ~is_patch).any()
