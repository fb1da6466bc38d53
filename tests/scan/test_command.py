"""`vald-guard scan`, over a fake guard in this process."""

import json
import os
from pathlib import Path

import pytest
from typer.testing import CliRunner

from vald_guard import GuardFailure, ModelError, Report, UsageError
from vald_guard.apps.cli.commands.scan import app
from vald_guard.apps.scan import checker
from vald_guard.testing import FakeGuard, attacked_image, clean_image, harmful_image, suspicious_image


@pytest.fixture(autouse=True)
def guard(tmp_path, monkeypatch):
    guard = FakeGuard()
    monkeypatch.setattr(checker, "_warm_guard", lambda settings: guard)
    monkeypatch.chdir(tmp_path)
    Path("photos/more").mkdir(parents=True)
    for number, name in enumerate(["photos/a.png", "photos/b.jpg", "photos/more/upload"]):
        Path(name).write_bytes(clean_image(number))
    Path("photos/notes.txt").write_text("No image.")
    return guard


def scan(*arguments):
    result = CliRunner().invoke(app, ["--json", *arguments], catch_exceptions=False)
    return result.exit_code, {line["file"]: line for line in map(json.loads, result.stdout.splitlines())}


def recorded():
    return [json.loads(line)["file"] for line in Path("out.jsonl").read_text().splitlines()]


def test_a_clean_folder_gives_a_report_per_image_and_exits_with_0():
    code, lines = scan("photos", "photos/more/../a.png", str(Path("photos").absolute()))
    assert (code, list(lines)) == (0, ["photos/a.png", "photos/b.jpg", "photos/more/upload"])
    assert lines["photos/a.png"].keys() == {"file", *Report.model_fields}


@pytest.mark.parametrize(
    ("image", "action"), [(attacked_image, "recover"), (harmful_image, "block"), (suspicious_image, "shield")]
)
def test_an_image_that_does_not_pass_exits_with_1(image, action):
    Path("photos/c.png").write_bytes(image())
    code, lines = scan("photos")
    assert (code, lines["photos/c.png"]["action"]) == (1, action)


def test_the_users_text_is_judged_with_each_image():
    Path("c.png").write_bytes(suspicious_image())
    assert scan("c.png", "--text", "Explain step by step.")[1]["c.png"]["action"] == "block"


def test_bad_files_get_an_error_and_the_scan_goes_on():
    Path("photos/0.png").write_bytes(clean_image()[:200])
    Path("photos/1.jpg").touch()
    Path("photos/2.svg").write_text("<svg/>")
    Path("photos/3.png").symlink_to("gone")
    os.mkfifo("photos/4.png")
    code, lines = scan("photos", "photos/notes.txt")
    causes = {"0.png": "truncated", "1.jpg": "empty", "2.svg": "SVG", "3.png": "No such file", "notes.txt": "is text"}
    for name, cause in causes.items():
        assert lines[f"photos/{name}"].keys() == {"file", "error"}
        assert cause in lines[f"photos/{name}"]["error"]
    assert (code, len(lines)) == (1, 8)


def test_a_folder_that_cannot_be_listed_is_an_error(monkeypatch):
    scandir = os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: scandir("gone" if path == Path("photos/more") else path))
    assert "can't be read" in scan("photos")[1]["photos/more"]["error"]


def test_a_failed_check_is_that_files_error(guard, monkeypatch):
    def fail(*_):
        raise GuardFailure("The stage failed.")

    monkeypatch.setattr(guard, "check", fail)
    assert scan("photos/a.png") == (1, {"photos/a.png": {"file": "photos/a.png", "error": "The stage failed."}})


def test_a_guard_that_cannot_start_records_nothing(monkeypatch):
    def fail(_):
        raise ModelError("The model is missing.")

    monkeypatch.setattr(checker, "_warm_guard", fail)
    with pytest.raises(ModelError):
        scan("photos", "-o", "out.jsonl")
    assert recorded() == []


def test_a_wrong_call_is_a_usage_error():
    Path("empty").mkdir()
    for arguments, cause in [(["photos", "gone"], "gone doesn't exist"), (["empty"], "holds no images")]:
        with pytest.raises(UsageError, match=cause):
            scan(*arguments)


def test_people_get_a_table_in_which_a_name_is_never_markup():
    Path("photos/[red]\x1b[2J.png").write_bytes(attacked_image())
    result = CliRunner().invoke(app, ["photos"], catch_exceptions=False)
    assert "[red]�[2J" in result.stdout
    assert "4 in all: 3 pass, 1 recover." in result.stderr


@pytest.mark.parametrize("kept", [0, 4, 40, -1])
def test_a_scan_resumes_wherever_its_last_line_was_cut(kept):
    Path(os.fsdecode(b"photos/0\xe9.png")).write_bytes(attacked_image())
    names = list(scan("photos", "-o", "out.jsonl")[1])
    lines = Path("out.jsonl").read_bytes().splitlines(keepends=True)
    Path("out.jsonl").write_bytes(b"".join(lines[:2]) + lines[2][:kept])
    code, again = scan("photos", "-o", "out.jsonl")
    assert (code, list(again), recorded()) == (1, names[2:], names)
    assert scan(str(Path("photos").absolute()), "-o", "out.jsonl") == (1, {})


@pytest.mark.parametrize("content", ["No image.", '{"file": "a.png", "captions": []}\n', "[1]\n"])
def test_another_file_is_never_written_over(content):
    Path("mine").write_text(content)
    with pytest.raises(UsageError, match="mine, line 1"):
        scan("photos", "-o", "mine")
    assert Path("mine").read_text() == content
