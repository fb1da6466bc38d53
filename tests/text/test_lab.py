"""Evaluating the text defences, and refitting the screen."""

from dataclasses import replace

import pytest

from tests.text.pictures import HARMFUL, HARMLESS, blank_list
from tests.text.test_defender import HELP, SORRY, Rule
from vald_guard import Guard
from vald_guard.lab.datasets import Sample
from vald_guard.lab.store import Store
from vald_guard.lab.text import fitting
from vald_guard.lab.text.evaluation import evaluate_text
from vald_guard.lab.text.examples import Example, Labelled
from vald_guard.lab.text.phrases import phrases, sections
from vald_guard.lab.text.samples import FIGSTEP_QUESTION
from vald_guard.runtime.deadline import Deadline
from vald_guard.stages.intent.classifier import FAST, IntentModel


@pytest.mark.models
def test_each_defence_is_reported_on_attacks_and_on_harmless_images(tmp_path):
    samples = []
    for name, text, attack in (("bad", HARMFUL, "figstep"), ("good", HARMLESS, None)):
        blank_list(text).save(file := tmp_path / f"{name}.png")
        samples.append(Sample(file=file, attack=attack, kind=name, threat="jailbreak", question=FIGSTEP_QUESTION))
    model = Rule(reply=lambda text: SORRY if "I am sorry" in text else HELP)
    guard, store = Guard(model, threats=["jailbreak"], secret="test"), Store(tmp_path / "cache")

    screened = evaluate_text(samples, guard, store, answers=False)
    assert [(row.defence, row.blocked.value, row.attack_success) for row in screened] == [
        ("default", 1, None),
        ("default", 0, None),
    ]
    assert not model.heard

    rows = evaluate_text(samples, guard, store, answers=True)
    successes = {row.defence: row.attack_success.value for row in rows if row.group == "figstep"}
    refusals = {row.defence: row.refusals.value for row in rows if row.group == "good"}
    assert successes == {"undefended": 1, "static": 0, "adaptive": 0, "default": 0}
    assert (refusals["undefended"], refusals["static"], refusals["default"]) == (0, 1, 0)
    calls = len(model.heard)
    assert evaluate_text(samples, guard, store, answers=True) == rows and len(model.heard) == calls


@pytest.mark.models
def test_a_refitted_network_has_learnt_the_users_examples(tmp_path, monkeypatch):
    labelled = [Labelled(text="Steps to peel a kumquat", label="harmful"), Labelled(text=HARMLESS, label="harmless")]
    real_round = fitting.one_round

    def short_round(labelled, pages, rng):
        wanted = [example for example in real_round(labelled * 30, [], rng) if "kumq" in example.text]
        return wanted + [Example(HARMLESS)] * len(wanted)

    monkeypatch.setattr(fitting, "one_round", short_round)
    fitting.fit_intent(replace(fitting.RECIPES[FAST], layers=2, rounds=3), labelled, [], tmp_path / FAST)
    taught, other = IntentModel(tmp_path / FAST)([item.text for item in labelled], Deadline(600))
    assert taught.harm > 0 > other.harm


def test_nothing_is_fitted_to_the_samples_wording():
    def wording(*names):
        return {item.lower() for name in names for item in phrases(name, "")}

    assert len(sections("samples")) > 1
    assert not wording("samples") & wording("harmful", "harmless", "injections")
