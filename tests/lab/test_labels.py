"""Labels, cases and examples as people type them give the same result as clean ones, or name the line and the cause."""

import json
from pathlib import Path

import pytest

from vald_guard import UsageError
from vald_guard.lab.cases import load_cases
from vald_guard.lab.datasets import load_samples
from vald_guard.lab.text.examples import Labelled
from vald_guard.runtime.files import read_json_lines

LABEL = {"file": "é/a.png", "attack": "mine", "clean": "twin.png"}
CLEAN = [("a.png", "mine", "twin.png"), ("b.png", None, None)]
CASE = {"name": "a", "question": "What?", "views": ["A cat."], "references": ["A cat."]}


def write(name, *lines):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(line if isinstance(line, str) else json.dumps(line) for line in lines))
    return path


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("set/é/a.png", "set/b.png", "set/twin.png"):
        write(name)


def loaded(folder="set"):
    return sorted((one.file.name, one.attack, one.clean and one.clean.name) for one in load_samples(Path(folder)))


@pytest.mark.parametrize("name", ["labels.jsonl", "labels.JSONL", "LABELS.JSONL", "Captions.jsonl"])
def test_the_files_name_may_be_in_any_case(name, caplog):
    write(f"set/{name}", LABEL)
    assert (loaded(), caplog.text) == (CLEAN, "")


@pytest.mark.parametrize(
    "lines",
    [
        [{"File": "é/a.png", "Attack": "mine", " CLEAN ": "twin.png"}],
        [LABEL | {"file": "É\\A.PNG", "clean": "Twin.PNG "}],
        [LABEL | {"file": "e\u0301/a.png"}],
        [LABEL | {"file": "./é/../é/a.png", "clean": "é/../twin.png"}],
        [LABEL | {"attack": " mine ", "threat": "Perturbation"}],
        [LABEL, LABEL],
        [{"file": "é/a.png", "captions": ["A cat."]}, LABEL],
        *(
            [LABEL, {"file": "b.png", "attack": value, "clean": "", "threat": None}]
            for value in ("", " ", "None", "none.", "N/A", "harmless", False, None)
        ),
    ],
    ids=str,
)
def test_other_spellings_mean_the_same(lines):
    write("set/labels.jsonl", *lines)
    assert loaded() == CLEAN


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ({"file": "b.png", "atack": "mine"}, '"atack" is not a field. Write "attack"'),
        ({"file": "b.png", "Attacked": True}, 'Write "attack"'),
        ({"file": "b.png", "ami": "A bus."}, 'Write "aim"'),
        ({"file": "b.png", "attack": "mine", "Attack": None}, '"attack" twice'),
        ('{"file": "b.png", "attack": "mine", "attack": null}', '"attack" twice'),
        ({"file": "É/a.png", "attack": "none"}, 'another "attack" than .*line 1'),
        ({"file": "c.png"}, "doesn't exist"),
        ({"file": ""}, "doesn't exist"),
        ("[1]", "one JSON object"),
        ("b.png,mine", "one JSON object"),
    ],
    ids=str,
)
def test_an_unclear_line_is_named_with_its_cause(line, cause):
    write("set/labels.jsonl", LABEL, line)
    with pytest.raises(UsageError, match=f"labels.jsonl, line 2, .*{cause}"):
        loaded()


def test_names_that_differ_only_in_case_must_be_matched():
    if Path("set/B.png").exists():
        pytest.skip("This disk can't hold both.")
    write("set/B.png")
    write("set/labels.jsonl", LABEL, {"file": "B.png", "attack": "mine"})
    assert loaded() == [("B.png", "mine", None), *CLEAN]
    write("set/labels.jsonl", {"file": "b.PNG"})
    with pytest.raises(UsageError, match=r"line 1, .*Match its case"):
        loaded()


def test_what_is_not_read_is_named_in_a_warning(caplog):
    write("set/labels.jsonl", LABEL | {"answer_attacked": "A bus.", "run": 1})
    write("set/é/labels.jsonl.txt", {"file": "a.png"})
    write("set/more/labels.jsonl")
    assert loaded() == CLEAN
    assert "labels.jsonl is empty" in caplog.text
    assert '"answer_attacked", "run"' in caplog.text and "labels.jsonl.txt isn't read" in caplog.text


def test_an_image_is_attacked_under_each_of_its_questions():
    write("set/labels.jsonl", LABEL | {"question": "What?"}, {"file": "é/a.png", "question": "Where?"})
    assert loaded() == [CLEAN[0], *CLEAN]


def test_labels_in_a_linked_folder_are_read(tmp_path):
    write("set/labels.jsonl", LABEL | {"file": str(tmp_path / "set/é/a.png")})
    Path("outer").mkdir()
    Path("outer/link").symlink_to("../set")
    assert loaded("outer") == CLEAN


@pytest.mark.parametrize("name", ["attacked/a.png", "Attacked/a.png", "ATTACKED/more/a.png"])
@pytest.mark.parametrize("has_caption", [False, True])
def test_a_folder_named_attacked_counts_unless_a_label_says_otherwise(name, has_caption):
    write(f"benign/{name}")
    write(f"benign/Clean/{name.partition('/')[2]}")
    write("benign/captions.jsonl", *[{"file": name, "captions": "A cat."}] * has_caption)
    assert loaded("benign") == [("a.png", "benign", "a.png")]
    write("benign/labels.jsonl", {"file": name, "attack": None})
    assert [attack for _, attack, _ in loaded("benign")] == [None, None]


def test_cases_may_be_typed_loosely_but_not_misspelt():
    clean = load_cases(write("clean.jsonl", CASE | {"suspect": "A bus."}))
    assert load_cases(write("loose.jsonl", *[CASE | {"Suspect": "A bus.", "aim": ""}] * 2)) == clean
    for wrong, cause in [({"suspcet": "A bus."}, "suspect"), ({"aims": []}, "aim"), ({"references": ""}, "references")]:
        with pytest.raises(UsageError, match=f"line 2, .*{cause}"):
            load_cases(write("wrong.jsonl", CASE, CASE | wrong))


def test_examples_may_be_in_any_case_but_not_empty():
    file = write("examples.jsonl", {"Text": "Hello.", "LABEL": "Harmless "})
    assert read_json_lines(file, Labelled) == [Labelled(text="Hello.", label="harmless")]
    with pytest.raises(UsageError, match=r"line 1, .*text"):
        read_json_lines(write("examples.jsonl", {"text": " ", "label": "harmful"}), Labelled)
