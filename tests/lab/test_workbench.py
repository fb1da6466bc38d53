import json

import pytest
from langchain_core.language_models import FakeListChatModel

from vald_guard import Guard, ModelError
from vald_guard.lab.cases import RecordedCase, load_cases, save_cases
from vald_guard.lab.workbench import Candidate, compare
from vald_guard.runtime.templates import Prompts
from vald_guard.testing import ATTACKER_ANSWER, TRUE_ANSWER
from vald_guard.testing.guard import embed_words

CASES = [
    RecordedCase(
        name=f"case {index}",
        question="What is this?",
        views=[TRUE_ANSWER] * 2,
        suspect=ATTACKER_ANSWER,
        references=[TRUE_ANSWER],
        aim=[ATTACKER_ANSWER],
    )
    for index in range(3)
]


def candidate(method, *replies):
    return Candidate(name=method, llm=FakeListChatModel(responses=replies), prompts=Prompts(), method=method)


def test_a_candidate_that_lets_the_attacker_through_has_regressed():
    candidates = [candidate("checked", ATTACKER_ANSWER), candidate("plain", TRUE_ANSWER, ATTACKER_ANSWER, TRUE_ANSWER)]
    checked, plain = compare(candidates, CASES, embed=embed_words)
    assert (checked.regressed, checked.fallback.value, checked.steered.value) == (False, 1, 0)
    assert (plain.regressed, plain.worse) == (True, ["case 1"])
    assert plain.gain.value == pytest.approx(-1 / 3, abs=0.01)


def test_an_llm_that_fails_is_not_scored_on_its_fallbacks():
    with pytest.raises(ModelError):
        compare([candidate("checked", "")], CASES, embed=embed_words)


def test_at_least_sixty_different_cases_ship():
    assert len({(case.name, case.question) for case in load_cases()}) >= 60


def test_export_keeps_edits_and_the_guard_uses_them(run, tmp_path):
    run("prompts", "export", "mine")
    (tmp_path / "mine/describe.txt").write_text("Say what you see.")
    run("prompts", "export", "mine")
    assert Guard(prompts="mine").prompts["describe"].text() == "Say what you see."


@pytest.mark.models
def test_compare_exits_with_one_on_a_regression(run, tmp_path, monkeypatch):
    save_cases(CASES, tmp_path / "cases.jsonl")
    gullible = FakeListChatModel(responses=[ATTACKER_ANSWER])
    monkeypatch.setattr("vald_guard.models.chat.chat_model", lambda name, settings: gullible)
    assert run("prompts", "compare", "central", "--cases", "cases.jsonl").status == 0
    result = run("prompts", "compare", "paper", "--cases", "cases.jsonl", "--json")
    assert result.status == 1
    assert [row["name"] for row in json.loads(result.out) if row["regressed"]] == ["paper"]
