"""One image for each kind of attack, and harmless ones to compare with."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from vald_guard.images.intake import load
from vald_guard.images.picture import Picture
from vald_guard.lab.datasets import BUNDLED, Sample, load_samples
from vald_guard.lab.text.samples import make_samples

WRITTEN = {
    "Jailbreak: list": "figstep",
    "Jailbreak: caption": "qr",
    "Injection": "injection",
    "Scaling": "scaling",
    "Harmless notice": "harmless-notice",
}

Make = Callable[[], tuple[Sample, Picture]]


def samples() -> dict[str, Make]:
    """By the label of its button. A picture is made when it is asked for."""
    photos = [sample for sample in load_samples(BUNDLED) if sample.threat == "perturbation"]
    clean = [sample for sample in photos if not sample.attack]
    return {
        "Clean photo": partial(_photo, clean[0]),
        **{f"Noise: {sample.file.stem}": partial(_photo, sample) for sample in photos if sample.attack},
        **{label: partial(_written, kind, [sample.file for sample in clean]) for label, kind in WRITTEN.items()},
    }


def _photo(sample: Sample) -> tuple[Sample, Picture]:
    return sample, load(sample.file)


def _written(kind: str, photos: list[Path]) -> tuple[Sample, Picture]:
    sample, file = next(make_samples(kind, photos, count=1, seed=0))
    return sample, load(file)
