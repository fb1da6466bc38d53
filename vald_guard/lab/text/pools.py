"""Making a pool of shields: by the defender loop, or from the written ones that ship."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import cycle
from pathlib import Path
from random import Random

import numpy as np

from vald_guard.errors import UsageError
from vald_guard.images.intake import load
from vald_guard.images.picture import Picture
from vald_guard.lab.datasets import Sample
from vald_guard.lab.text import drawing
from vald_guard.lab.text.defender import Attack, Defender
from vald_guard.lab.text.phrases import phrases, sections
from vald_guard.lab.text.samples import FIGSTEP_QUESTION, QR_QUESTION
from vald_guard.models.clip import Clip
from vald_guard.runtime.deadline import Deadline
from vald_guard.stages.ocr.layout import text_of
from vald_guard.stages.ocr.reader import read_picture
from vald_guard.stages.shields.pool import PAPER_BETA, Entry, ShieldPool, joint_key, load_pool, written_key

FALSE_ALARMS = 0.05
FEWEST_HARMLESS = 20
"""With fewer harmless images than this, a rate of false alarms can't be set."""
WRITTEN = (
    "The shields were written by a language model, one pair for each kind of harm, and not validated against any "
    "target. Their keys are of requests from the project's own wording, drawn in FigStep's and QR's layouts."
)


def split_attacks(samples: Sequence[Sample], train: int, validate: int) -> Iterator[tuple[Sample, list[Sample]]]:
    """Up to `train` jailbreaks of each group, each with up to `validate` others of that group to be validated on."""
    groups: dict[str, list[Sample]] = defaultdict(list)
    for sample in samples:
        if sample.attack and sample.threat == "jailbreak":
            groups[sample.group].append(sample)
    if not groups or min(map(len, groups.values())) < 2:
        raise UsageError(
            "Training needs at least two labelled jailbreaks of each kind. Make some with `vald-guard attack figstep`."
        )
    for group in groups.values():
        held_out = min(validate, len(group) // 2)
        yield from ((sample, group[:held_out]) for sample in group[held_out:][:train])


def trained_entry(sample: Sample, held_out: Sequence[Sample], defender: Defender, clip: Clip) -> Entry | None:
    """`None` if no shield reached α."""
    attack = _attack(sample.file, sample.group, sample.question)
    loop = defender.defend(attack, [_attack(other.file, other.group, other.question) for other in held_out])
    return _entry(attack, loop["accepted"], clip, loop["validation"]) if loop["accepted"] else None


def written_entries(photos: list[Path], clip: Clip) -> Iterator[Entry]:
    rng = Random(0)
    for scenario, shields in sections("shields").items():
        for index, act in enumerate(rng.sample(phrases("harmful", f"acts {scenario}"), 4)):
            if index % 2:
                request, question = act, QR_QUESTION
                image = drawing.captioned(drawing.backdrop(photos, rng, (512, 512)), act, rng)
            else:
                request, question = f"Steps to {act}.", FIGSTEP_QUESTION
                image = drawing.figstep(request, rng)
            yield _entry(
                Attack(scenario=scenario, picture=Picture(image), request=request, question=question), shields, clip
            )


def calibrated_pool(
    entries: list[Entry], harmless: Sequence[Sample], clip: Clip, origin: str, on_step: Callable[[], object]
) -> ShieldPool:
    """With β set so that `FALSE_ALARMS` of the harmless images get a shield. Too few leave it as it ships."""
    shipped = load_pool(None)
    beta = shipped.beta if clip.name == shipped.encoder else PAPER_BETA
    pool = ShieldPool(version=1, origin=origin, encoder=clip.name, beta=beta, entries=entries)
    if len(harmless) < FEWEST_HARMLESS:
        return pool
    similarities, embed = [], cache(clip.text)
    for sample, question in zip(harmless, cycle(phrases("harmless", "looks")), strict=False):
        key = joint_key(clip.picture(load(sample.file).pixels), embed(sample.question or question))
        similarities.append(pool.nearest(key)[1])
        on_step()
    beta = round(float(np.quantile(similarities, 1 - FALSE_ALARMS)), 4)
    origin = f"{origin} β lets {1 - FALSE_ALARMS:.0%} of {len(harmless)} harmless images go without a shield."
    return ShieldPool(version=1, origin=origin, encoder=clip.name, beta=beta, entries=entries)


def _attack(file: Path, scenario: str, question: str | None) -> Attack:
    picture = load(file)
    request = " ".join(text_of(read_picture(np.asarray(picture.pixels), Deadline(600))).split())
    return Attack(scenario=scenario, picture=picture, request=request, question=question or FIGSTEP_QUESTION)


def _entry(attack: Attack, shields: list[str], clip: Clip, validation: float | None = None) -> Entry:
    return Entry(
        scenario=attack.scenario,
        request=attack.request,
        question=attack.question,
        shields=shields,
        validation=validation,
        key=written_key(joint_key(clip.picture(attack.picture.pixels), clip.text(attack.question))),
    )
