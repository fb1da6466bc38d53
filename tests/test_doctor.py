"""`vald-guard doctor`."""

import json

import pytest
from typer.testing import CliRunner

from tests.servers import serving
from vald_guard.apps.cli import checkup
from vald_guard.apps.cli.commands.doctor import app


@pytest.fixture(autouse=True)
def _no_server_named(monkeypatch):
    monkeypatch.delenv("OLLAMA_HOST", raising=False)


def doctor(*arguments):
    result = CliRunner().invoke(app, ["--json", *arguments], catch_exceptions=False)
    findings = json.loads(result.stdout)["findings"]
    return result.exit_code, {found["subject"]: f"{found['status']}: {found['detail']}" for found in findings}


def test_the_defaults_are_healthy_and_no_server_is_asked(monkeypatch):
    monkeypatch.setenv("VALD_GUARD_SECRET", "hunter2")
    code, found = doctor()
    assert code == 0
    assert "torch" in found["libraries"]
    assert "facebook/dinov2-small" in found["early detector"]
    assert "all-mpnet-base-v2" in str(found)
    assert found["Ollama"].startswith("note: Not used")
    assert "hunter2" not in str(found)


def test_each_profile_lists_its_own_models(monkeypatch):
    monkeypatch.setenv("VALD_GUARD_PROFILE", "paper")
    found = doctor()[1]
    assert "siglip" in found["shield retrieval"]
    assert "early detector" not in found


def test_people_get_a_table_with_the_way_out(monkeypatch):
    monkeypatch.setitem(checkup.EXTRAS, "dask", ("a_module_that_is_missing",))
    shown = CliRunner().invoke(app, [], catch_exceptions=False).stdout
    assert 'pip install ".[dask]"' in " ".join(shown.split())


def test_a_model_is_cached_missing_or_a_wrong_path(tmp_path):
    code, found = doctor("--model", f"hf:{tmp_path}", "--consolidator", "hf:some/model")
    assert code == 1
    assert found["vision model"].startswith("problem")
    assert found["consolidator"].startswith("note: hf:some/model is not cached")
    (tmp_path / "model.safetensors").touch()
    assert doctor("--model", f"hf:{tmp_path}")[1]["vision model"].endswith("is cached.")


def test_a_missing_library_is_a_finding(monkeypatch):
    monkeypatch.setattr(checkup, "LIBRARIES", ("a-library-that-is-missing",))
    code, found = doctor()
    assert code == 1
    assert "a-library-that-is-missing is not installed" in found["libraries"]


def test_a_wrong_setting_is_a_finding(monkeypatch, tmp_path):
    monkeypatch.setenv("VALD_GUARD_PROMPTS", str(tmp_path))
    code, found = doctor()
    assert code == 1
    assert "holds no prompt files" in found["settings"]


def test_a_stopped_server_is_a_problem_only_if_it_is_used(monkeypatch):
    with serving(None) as stopped:
        monkeypatch.setenv("OLLAMA_HOST", stopped.url)
    assert doctor()[0] == 0
    code, found = doctor("--consolidator", "ollama:gemma3")
    assert code == 1
    assert f"No Ollama server answers at {stopped.url}" in found["consolidator"]


@pytest.mark.ollama
def test_a_real_servers_models_are_checked(ollama):
    code, found = doctor("--model", "ollama:smollm2", "--consolidator", "ollama:missing")
    assert code == 1
    assert "smollm2" in found["Ollama"]
    assert "text-only" in found["vision model"]
    assert "`ollama pull missing`" in found["consolidator"]
    assert doctor("--consolidator", "ollama:smollm2")[0] == 0
