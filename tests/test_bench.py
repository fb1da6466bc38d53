"""`vald-guard bench`."""

from itertools import islice

import pytest
from typer.testing import CliRunner

from vald_guard import GuardFailure
from vald_guard.apps.cli import bench_tables
from vald_guard.apps.cli.commands.bench import app
from vald_guard.apps.cli.terminal import out
from vald_guard.images.intake import load
from vald_guard.lab.bench import commands, run, workloads
from vald_guard.testing import FakeGuard, FakeVisionModel, clean_image


@pytest.fixture(scope="module")
def standard():
    return workloads.standard()


def test_the_standard_images_have_their_sizes(standard):
    assert [workload.pixels.size for workload in standard] == [
        (160, 120),
        (640, 480),
        (4000, 3000),
        (1920, 1080),
        (1654, 2339),
    ]


def test_no_two_timed_files_have_the_same_pixels(standard):
    assert len({load(file.data).digest for file in islice(standard[0].files(), 600)}) == 600


def test_a_command_that_fails_is_not_timed(standard, tmp_path):
    with pytest.raises(GuardFailure, match="A setting is wrong"):
        commands.time_first_check(standard[0], tmp_path / "images", ["--threats=noise"])


def test_every_interface_is_timed_on_the_users_file(tmp_path, monkeypatch):
    model = FakeVisionModel()
    monkeypatch.setattr("vald_guard.guard.Guard", lambda *_, **settings: FakeGuard(model, **settings))
    monkeypatch.setattr(run, "SECONDS_PER_IMAGE", 0)
    monkeypatch.setattr(commands, "SCANNED_PER_CORE", 32)
    monkeypatch.setattr(commands, "usable_cores", lambda: 1)
    (tmp_path / "mine.png").write_bytes(clean_image())
    arguments = [str(tmp_path / "mine.png"), "--rounds=3", "--threats=[]", "--json"]
    results = run.Results.model_validate_json(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout)
    (image,) = results.images
    assert (image.name, image.size, image.action, image.rounds) == ("mine.png", (192, 144), "pass", 3)
    assert (len(model.guard_calls), results.scan.images) == (run.ANSWERS, 32)
    assert min(image.first_check.peak_mb, results.gateway.peak_mb, results.scan.peak_mb) > 20
    with out.capture() as shown:
        bench_tables.show(results)
    assert f"{image.check_ms:,.1f} ms" in shown.get()
