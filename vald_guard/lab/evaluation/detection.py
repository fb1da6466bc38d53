"""How often the early stage flags each kind of image."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from pydantic import BaseModel

from vald_guard.guard import Guard
from vald_guard.images.picture import Picture
from vald_guard.images.transforms import scaled
from vald_guard.lab.datasets import Sample
from vald_guard.lab.estimates import Estimate, mean, rate
from vald_guard.lab.handling import EDITS, WEAR, Handling
from vald_guard.lab.repeatable import setup_of
from vald_guard.lab.store import Store
from vald_guard.report import Score

AS_IT_IS = "as it is"
ALL_CLEAN = "all clean"
WORN_SIDE = 1024


class Timed(BaseModel):
    early: Score
    seconds: float


class Detection(Timed):
    profile: str
    group: str
    handling: str
    attacked: bool


class DetectionRow(BaseModel):
    """`errors` are misses for an attack, and false alarms for clean images."""

    profile: str
    group: str
    handling: str
    attacked: bool
    errors: Estimate | None
    milliseconds: Estimate | None


def detect(guard: Guard, sample: Sample, picture: Picture, store: Store, *, handled: bool) -> Iterator[Detection]:
    """Score the picture and, if `handled`, its edited or worn copies."""
    if (detector := guard.stages.early) is None:
        return

    def score(handling: Handling | None) -> Timed:
        given = picture
        if handling:
            image = scaled(picture.pixels, min(1, WORN_SIDE / max(picture.pixels.size)))
            given = Picture(handling(image, np.random.default_rng(int(picture.digest, 16))))
        _ = given.digest  # Intake's work, not the detector's.
        started = time.perf_counter()
        early = guard.stages.thresholds.early_score(detector.measure(given), guard.policy.sensitivity)
        return Timed(early=early, seconds=time.perf_counter() - started)

    others = (EDITS if sample.attack else WEAR) if handled else {}
    for name, handling in {AS_IT_IS: None, **others}.items():
        timed = store.fetch([setup_of(guard), picture.digest, name], Timed, partial(score, handling))
        group = sample.group if sample.attack or not handling else ALL_CLEAN
        yield Detection(
            **dict(timed), profile=guard.settings.profile, group=group, handling=name, attacked=bool(sample.attack)
        )


def detection_rows(detections: Sequence[Detection]) -> list[DetectionRow]:
    groups: dict[tuple[str, bool, str, str], list[Detection]] = defaultdict(list)
    for found in detections:
        for group in {found.group, found.group if found.attacked else ALL_CLEAN}:
            groups[found.profile, found.attacked, group, found.handling].append(found)
    return [
        DetectionRow(
            profile=profile,
            group=group,
            handling=handling,
            attacked=attacked,
            errors=rate([found.early.flagged != attacked for found in members]),
            milliseconds=mean([1000 * found.seconds for found in members]),
        )
        for (profile, attacked, group, handling), members in sorted(groups.items(), key=lambda item: item[0][:3])
    ]
