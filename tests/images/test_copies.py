"""What we forward keeps the image's size and geometry."""

import cv2
import numpy as np
import pytest
from PIL import Image, ImageDraw

from vald_guard.images.cleaning import denoise, halve, rerender
from vald_guard.images.transforms import warp
from vald_guard.images.views import paper_views, strong_view
from vald_guard.stages.noise.measurement import Measurement
from vald_guard.testing import FakeGuard

COPIES = {
    "rerender": lambda image, rng: rerender(image, rng).decode(),
    "denoise": lambda image, rng: denoise(image, rng).decode(),
    "halve": lambda image, rng: halve(image, rng).decode(),
    "strong view": strong_view,
}


def dots(size, step=60):
    image = Image.new("RGB", size, "white")
    places = [(x, y) for x in range(30, size[0] - 20, step) for y in range(30, size[1] - 20, step)]
    for place in places:
        ImageDraw.Draw(image).circle(place, 7, "black")
    return image, np.array(places)


@pytest.mark.parametrize("copy", COPIES.values(), ids=COPIES)
@pytest.mark.parametrize("size", [(1, 1), (257, 27), (3, 2000), (640, 480)])
def test_a_copy_keeps_the_size(copy, size):
    assert copy(Image.new("RGB", size, "teal"), np.random.default_rng(0)).size == size


@pytest.mark.parametrize("copy", COPIES.values(), ids=COPIES)
@pytest.mark.parametrize("size", [(400, 300), (1300, 1100)])
def test_no_point_moves_by_over_two_pixels(copy, size):
    image, places = dots(size)
    dark = np.asarray(copy(image, np.random.default_rng(1)).convert("L")) < 128
    centres = cv2.connectedComponentsWithStats(dark.astype(np.uint8))[3][1:]
    assert len(centres) == len(places)
    assert np.linalg.norm(centres[:, None] - places, axis=2).min(axis=1).max() <= 2


def test_the_warp_has_no_seams_between_its_tiles(monkeypatch):
    image = Image.effect_noise((1200, 700), 60).convert("RGB")
    tiled = np.asarray(warp(image, np.random.default_rng(2)), dtype=int)
    monkeypatch.setattr("vald_guard.images.transforms._WARP_TILE", 4096)
    assert np.abs(tiled - np.asarray(warp(image, np.random.default_rng(2)))).mean() < 0.1


def test_a_strong_view_drops_faint_noise():
    noise = np.random.default_rng(0).choice([-16, 16], (400, 400, 3))
    view = strong_view(Image.fromarray((128 + noise).astype(np.uint8)), np.random.default_rng(0))
    assert np.asarray(view).std() < noise.std() / 3


@pytest.mark.parametrize(("level", "least", "most"), [(2, 0.5, 1.2), (16, 0, 0.35)])
def test_a_passed_image_keeps_faint_detail_but_loses_heavy_noise(level, least, most):
    noise = np.random.default_rng(0).choice([-level, level], (400, 400, 3))
    ripple = level * np.sin(np.arange(400) * 1.6)[:, None, None]
    image = Image.fromarray((128 + noise + ripple).astype(np.uint8))
    guard = FakeGuard()
    guard.stages.early.measure = lambda picture: Measurement(0)
    protected = guard.protect(image)
    kept = np.asarray(protected.image.decode()).std() / np.asarray(image).std()
    assert ("half of its fine detail" in str(protected.report.reasons)) == (level == 16)
    assert least < kept < most


def test_the_paper_has_ten_views_of_four_kinds():
    names = [view.name for view in paper_views(dots((200, 200))[0], np.random.default_rng(0))]
    assert len(names) == 10
    assert {name.split()[0] for name in names} == {"crop", "mask", "blur", "jpeg"}
