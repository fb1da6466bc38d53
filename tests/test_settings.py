"""Settings, and the files that users write."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from pydantic import BaseModel

from vald_guard import UsageError
from vald_guard.runtime.files import read_json_lines, write_atomically
from vald_guard.settings import Settings, load_settings


@pytest.fixture(autouse=True)
def _empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_arguments_beat_variables_which_beat_the_file(monkeypatch):
    Path("vald-guard.toml").write_text("timeout = 1\nmax_images = 1\nmax_bytes = 1e6")
    monkeypatch.setenv("VALD_GUARD_TIMEOUT", "2")
    monkeypatch.setenv("VALD_GUARD_MAX_IMAGES", "2")
    settings = load_settings(timeout=3, max_images=None)
    assert (settings.timeout, settings.max_images, settings.limits.max_bytes) == (3, 2, 1_000_000)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_file_from_windows_is_read_and_its_paths_are_relative_to_it(encoding, tmp_path, monkeypatch):
    Path("conf").mkdir()
    Path("conf/mine.toml").write_bytes("\ufeff# Réglages\r\nprofile = 'paper'\r\nprompts = 'mine'\r\n".encode(encoding))
    monkeypatch.setenv("VALD_GUARD_CONFIG", "conf/mine.toml\r")
    assert (load_settings().profile, load_settings().prompts) == ("paper", tmp_path / "conf/mine")


@pytest.mark.parametrize("typed", ["scaling,jailbreak", " scaling, jailbreak,\r", '["scaling", "jailbreak"]'])
def test_a_list_is_read_as_people_type_it(typed, monkeypatch):
    monkeypatch.setenv("VALD_GUARD_THREATS", typed)
    assert load_settings().threats == {"scaling", "jailbreak"}


def test_variables_are_trimmed_and_empty_ones_ignored(monkeypatch):
    for name, value in {"PROFILE": "paper\r", "THREATS": "", "PROMPTS": "~/mine", "API_KEY": "another's"}.items():
        monkeypatch.setenv(f"VALD_GUARD_{name}", value)
    assert load_settings() == load_settings(
        profile="paper", prompts=Path.home() / "mine", threats=Settings.model_fields["threats"].default
    )


def test_hosts_may_be_urls_or_ipv6():
    settings = load_settings(allowed_hosts="https://cdn.example/images/, [::1]:8000, minio")
    assert settings.allowed_hosts == ("cdn.example", "[::1]:8000", "minio")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"timout": 1}, "no setting 'timout'"),
        ({"timeout": 0}, "timeout"),
        ({"timeout": float("inf")}, "timeout"),
        ({"threats": "noise"}, "'perturbation'"),
        ({"threats": " "}, "threats.*blank"),
        ({"profile": "fast"}, "'default' or 'paper'"),
        ({"config": "missing.toml"}, "missing.toml can't be read"),
    ],
)
def test_a_wrong_setting_is_named(arguments, cause):
    with pytest.raises(UsageError, match=cause):
        load_settings(**arguments)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"max-bytes = 1", "no setting 'max-bytes'"),
        (b'\nprompts = "C:\\Users\\me"', "line 2.*Windows path"),
        ("# Réglages".encode("cp1252"), "Save it as UTF-8"),
    ],
)
def test_a_wrong_file_is_named(content, cause):
    Path("vald-guard.toml").write_bytes(content)
    with pytest.raises(UsageError, match=f"vald-guard.toml.*{cause}"):
        load_settings()


def test_the_secret_is_never_shown():
    with pytest.raises(UsageError) as raised:
        load_settings(secret=["hunter2"])
    assert "hunter2" not in f"{raised.value} {raised.value.__cause__} {load_settings(secret='hunter2')!r}"


def test_the_manual_has_a_row_for_every_setting():
    page = (Path(__file__).parents[1] / "docs/settings.md").read_text()
    assert set(re.findall(r"^\| `(\w+)` \|", page, re.MULTILINE)) == set(Settings.model_fields)


class Label(BaseModel):
    file: str


def test_json_lines_survive_windows_and_a_bad_one_is_named():
    path = Path("labels.jsonl")
    path.write_bytes('\ufeff{"file": "a\u2028b"}\r\n\r\n{"file": "é"}'.encode())
    assert [label.file for label in read_json_lines(path, Label)] == ["a\u2028b", "é"]
    path.write_text('{"file": "a"}\n\n{"name": "b"}\n')
    with pytest.raises(UsageError, match=r"labels\.jsonl, line 3.*file"):
        read_json_lines(path, Label)


def test_overlapping_writers_leave_one_whole_file(tmp_path):
    contents = [bytes([number]) * 200_000 for number in range(40)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda content: write_atomically(tmp_path / "result", content), contents))
    assert [path.read_bytes() in contents for path in tmp_path.iterdir()] == [True]
