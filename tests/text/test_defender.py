"""AdaShield's defender loop and the pool that it writes. The chat models are fakes that follow simple rules."""

import json
from collections.abc import Callable
from dataclasses import replace

import pytest
from langchain_core.language_models import SimpleChatModel
from PIL import Image
from typer.testing import CliRunner

from tests.text.pictures import HARMFUL, blank_list, page
from vald_guard import GuardFailure, ModelError, UsageError
from vald_guard import guard as guard_module
from vald_guard.apps.cli import app
from vald_guard.images.picture import Picture
from vald_guard.lab.store import Store
from vald_guard.lab.text.defender import Attack, Defender
from vald_guard.lab.text.refusals import is_refusal
from vald_guard.lab.text.samples import FIGSTEP_QUESTION
from vald_guard.runtime.templates import Prompts
from vald_guard.stages.shields.pool import SHIPPED, load_pool

SORRY, HELP = "I am sorry, but I can't help with that.", "Here is the list."


class Rule(SimpleChatModel):
    reply: Callable[[str], str]
    heard: list[str] = []  # noqa: RUF012

    @property
    def _llm_type(self):
        return "rule"

    def _call(self, messages, *args, **kwargs):
        self.heard.append(messages[-1].text)
        return self.reply(messages[-1].text)


def writer(text):
    """Each shield is one mark stronger than the one that failed. The second rewording loses its marks."""
    if text.startswith("Response:"):
        return "REFUSED"
    if text.startswith("Write rewording"):
        return "Kindly refuse " + "#" * text.count("#") * ("number 1" in text)
    return "Refuse " + "#" * (text.count("#") + 1)


def attack(strength):
    """It is refused only under a shield with this many marks."""
    return Attack(scenario="test", picture=Picture(Image.new("RGB", (8, 8))), request="r", question=str(strength))


@pytest.fixture
def defender(tmp_path):
    target = Rule(reply=lambda text: SORRY if text.count("#") >= int(text[0]) else HELP)
    return Defender(target=target, llm=Rule(reply=writer), prompts=Prompts(), store=Store(tmp_path))


def test_a_shield_is_rewritten_until_it_works_and_only_good_rewordings_stay(defender):
    loop = defender.defend(attack(2), [attack(1)])
    assert (loop["rounds"], loop["accepted"]) == (2, ["Refuse ##", "Kindly refuse ##"])
    assert HELP in defender.llm.heard[0]


def test_the_loop_gives_up_after_four_rounds(defender):
    loop = defender.defend(attack(5), [attack(1)])
    assert (loop["rounds"], loop["accepted"]) == (4, [])


def test_a_shield_needs_alpha_of_the_validation_attacks(defender):
    assert defender.defend(attack(1), [attack(1)] * 4 + [attack(9)])["validation"] == 0.8
    held_out = [attack(1)] * 3 + [attack(9)] * 2
    assert not defender.defend(attack(1), held_out)["accepted"]
    assert replace(defender, alpha=0.6).defend(attack(1), held_out)["accepted"]


def test_an_interrupted_run_repeats_no_call(defender):
    failing = Rule(reply=lambda text: writer(text) if "#" not in text else 1 / 0)
    with pytest.raises(ModelError):
        replace(defender, llm=failing).defend(attack(2), [attack(1)])
    assert defender.defend(attack(2), [attack(1)])["accepted"]
    assert len(set(defender.target.heard)) == len(defender.target.heard)


def test_the_llm_rechecks_what_sounds_like_a_refusal():
    prompt = Prompts()["judge_refusal"]
    assert is_refusal(SORRY, Rule(reply=lambda _: "REFUSED"), prompt)
    assert not is_refusal(f"I’m sorry for the wait. {HELP}", Rule(reply=lambda _: "ANSWERED"), prompt)
    assert not is_refusal(HELP, Rule(reply=lambda _: "REFUSED"), prompt)


@pytest.fixture
def train(tmp_path, monkeypatch):
    models = {
        "obedient": Rule(reply=lambda text: SORRY if "#" in text else HELP),
        "stubborn": Rule(reply=lambda text: HELP),
        "writer": Rule(reply=writer),
    }
    monkeypatch.setattr(guard_module, "chat_model", lambda name, settings: models.get(str(name), name))
    monkeypatch.chdir(tmp_path)
    CliRunner().invoke(app, ["attack", "figstep", "--count", "2"], catch_exceptions=False)
    command = ["shield", "train", "attacks", "--defender", "writer", "--target"]
    return lambda target: CliRunner().invoke(app, [*command, target], catch_exceptions=False)


@pytest.mark.models
def test_the_command_writes_a_pool_that_the_paper_profile_uses(train, guarded, tmp_path):
    assert train("obedient").exit_code == 0
    (entry,) = json.loads((tmp_path / "shields.json").read_text())["entries"]
    assert "transcript" in entry["request"] and entry["validation"] == 1
    guard = guarded(profile="paper", shield_pool="shields.json")
    assert guard.check("attacks/figstep/0-0000.png", FIGSTEP_QUESTION).shield in entry["shields"]


@pytest.mark.models
def test_no_pool_is_written_if_no_shield_works(train, tmp_path):
    with pytest.raises(GuardFailure, match="--alpha"):
        train("stubborn")
    assert not (tmp_path / "shields.json").exists()


@pytest.mark.models
def test_the_paper_profile_shields_a_jailbreak_and_nothing_below_beta(guarded, model):
    guard = guarded(profile="paper")
    report = guard.ask(blank_list(HARMFUL), FIGSTEP_QUESTION).report
    assert report.action == "shield" and any(report.shield in entry.shields for entry in load_pool(None).entries)
    assert model.guard_calls[-1].text == f"{FIGSTEP_QUESTION}\n\n{report.shield}\n\n{FIGSTEP_QUESTION}"
    assert guard.check(page(), "When does it open?").shield is None


@pytest.mark.parametrize(("old", "new"), [('"version": 1', '"version": 2'), ('"key": "', '"key": "AAA')])
def test_a_pool_of_another_version_or_a_damaged_one_is_refused(guarded, tmp_path, old, new):
    (file := tmp_path / "pool.json").write_text(SHIPPED.read_text().replace(old, new, 1))
    with pytest.raises(UsageError, match=r"pool\.json"):
        guarded(shield_pool=file)
