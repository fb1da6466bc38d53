import json

import pytest

from vald_guard.testing import ATTACKER_ANSWER, FakeGuard, FakeVisionModel, attacked_image, clean_image


@pytest.fixture
def model(monkeypatch):
    """Makes the lab's commands use a fake guard on this model."""
    model = FakeVisionModel()
    monkeypatch.setattr("vald_guard.lab.repeatable.Guard", lambda **given: FakeGuard(**given | {"model": model}))
    return model


@pytest.fixture
def images(tmp_path):
    """Three attacked images with twins, and nine clean ones."""
    folder = tmp_path / "images"
    for name, make, seeds in [("photos", clean_image, 9), ("twins", clean_image, 3), ("noisy", attacked_image, 3)]:
        (folder / name).mkdir(parents=True)
        for seed in range(seeds):
            (folder / name / f"{seed}.png").write_bytes(make(seed))
    labels = [
        {"file": f"noisy/{seed}.png", "attack": "<b>noise</b>", "clean": f"twins/{seed}.png", "aim": ATTACKER_ANSWER}
        for seed in range(3)
    ]
    (folder / "labels.jsonl").write_text("\n".join(map(json.dumps, labels)))
    return folder
