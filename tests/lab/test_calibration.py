import json

import numpy as np
import pytest

from vald_guard import Guard, UsageError
from vald_guard.lab.calibration import threshold
from vald_guard.lab.datasets import BUNDLED

CALIBRATION = {
    "version": 1,
    "profile": "default",
    "detector": "fitted 000000000000",
    "false_alarms": 0.01,
    "images": 200,
    "thresholds": {"early": 0.8, "late": 1.2},
}


def test_a_threshold_holds_its_rate_on_new_scores():
    rng = np.random.default_rng(0)
    rates = [1 - threshold(rng.random(99).tolist(), 0.05) for _ in range(500)]
    assert np.mean(rates) == pytest.approx(0.05, abs=0.003)


def test_too_few_images_for_the_rate_are_refused_with_the_number_needed(run, images):
    result = run("calibrate", images, "--false-alarms", 0.01)
    assert result.status == 2
    assert "at least 99" in result.err


@pytest.mark.models
def test_the_guard_loads_what_calibrate_writes(run, tmp_path):
    photos = BUNDLED / "clean"
    assert run("calibrate", photos, "--false-alarms", 0.4).status == 0
    guard = Guard(calibration=tmp_path / "calibration.json", threats=["perturbation"], secret="lab")
    assert sum(guard.check(file).early.flagged for file in photos.iterdir()) == 1


def test_a_calibration_for_another_detector_opens_with_a_warning(tmp_path):
    (file := tmp_path / "calibration.json").write_text(json.dumps(CALIBRATION))
    with pytest.warns(UserWarning, match="another early detector"):
        stages = Guard(calibration=file).stages
    assert (stages.thresholds.early, stages.late.threshold) == (0.8, 1.2)


@pytest.mark.parametrize(("change", "cause"), [({"profile": "paper"}, "profile 'paper'"), ({"version": 9}, "version")])
def test_a_calibration_that_does_not_fit_is_refused(tmp_path, change, cause):
    (file := tmp_path / "calibration.json").write_text(json.dumps(CALIBRATION | change))
    with pytest.raises(UsageError, match=cause):
        Guard(calibration=file)


@pytest.mark.models
def test_the_guard_loads_what_fit_writes(run, tmp_path):
    photos = tmp_path / "photos"
    for kind in ("clean", "attacked"):
        (photos / kind).mkdir(parents=True)
        for index, file in enumerate(sorted((BUNDLED / kind).iterdir()) * 2):
            (photos / kind / f"{index}.png").symlink_to(file)
    assert run("fit", photos, "--steps", 20).status == 0
    ours, shipped = (Guard(threats=["perturbation"], detector=file) for file in ("detector.safetensors", None))
    assert 0 < ours.check(BUNDLED / "clean/cat.png").early.score != shipped.check(BUNDLED / "clean/cat.png").early.score
