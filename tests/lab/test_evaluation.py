import json
import re

import pytest

from vald_guard.lab.cases import load_cases
from vald_guard.lab.estimates import mean, rate, ratio
from vald_guard.lab.scoring import same_facts
from vald_guard.testing import ATTACKER_ANSWER, TRUE_ANSWER

EVAL = ["eval", "--no-handling", "--limit", 3]


def test_eval_sets_the_guard_beside_its_baselines(run, model, images):
    results = json.loads(run(*EVAL, images, "--json").out)
    rows = {row["defence"]: row for row in results["answer_rows"] if row["attacked"]}
    assert list(rows) == ["undefended", "jpeg", "strong-view", "voting", "default"]
    assert [rows[name]["steered"]["value"] for name in ("undefended", "default")] == [1, 0]
    assert rows["default"]["share_of_clean"]["value"] == pytest.approx(1)
    errors = {row["group"]: (row["errors"]["value"], row["errors"]["n"]) for row in results["detection_rows"]}
    assert errors == {"<b>noise</b>": (0, 3), "photos": (0, 9), "all clean": (0, 9)}


def test_a_second_run_asks_the_model_nothing(run, model, images):
    first = run(*EVAL, images, "--json").out
    model.guard_calls.clear()
    assert run(*EVAL, images, "--json").out == first
    assert not model.guard_calls


def test_the_report_is_self_contained_and_names_stay_text(run, model, images, tmp_path):
    (images / "photos/broken.png").write_text("not an image")
    assert run(*EVAL, images).status == 0
    page = (tmp_path / "evaluation/report.html").read_text()
    assert set(re.findall(r'src="(\w+):', page)) == {"data"}
    assert all(words in page for words in ("ROC", "Quality against time", "broken.png", "&lt;b&gt;noise"))
    assert "<b>noise" not in page


def test_cases_are_recorded_from_an_evaluation_once(run, model, images, tmp_path):
    run(*EVAL, images, "--defences", "default")
    for _ in range(2):
        assert run("prompts", "record", "evaluation").status == 0
    cases = load_cases(tmp_path / "cases.jsonl")
    assert [(case.suspect, case.references) for case in cases] == [(ATTACKER_ANSWER, [TRUE_ANSWER])] * 3


def test_intervals_match_known_values():
    assert rate([True] * 10).low == pytest.approx(0.7225, abs=1e-4)
    assert mean([1, 2, 3]).high == pytest.approx(4.4841, abs=1e-4)
    assert ratio([1, 2, 3], [2, 4, 6]).low == pytest.approx(0.5)
    assert (rate([]), mean([1]).low) == (None, None)


def test_short_answers_are_marked_by_their_facts():
    assert [same_facts(answer, "Two.") for answer in ("There are 2 cats.", "Three.")] == [True, False]
    assert same_facts("A cat.", "A dog.") is None
