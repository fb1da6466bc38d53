import json
import socket
import subprocess
import sys

import pytest
from PIL import Image

from vald_guard import Answer
from vald_guard.lab.datasets import BUNDLED

CLEAN = BUNDLED / "clean/cat.png"


def test_importing_and_help_load_no_heavy_library():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "vald_guard", "--help"], capture_output=True, text=True, check=True
    )
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "vald_guard" in imported
    assert not imported & {"torch", "transformers", "langchain_core"}


def test_a_file_that_is_no_image_gives_one_line(run, tmp_path):
    (tmp_path / "notes.png").write_text("a shopping list")
    result = run("ask", "notes.png", "What is this?")
    assert result.status == 2
    assert "image" in result.err
    assert "Traceback" not in result.err


@pytest.mark.models
def test_a_missing_model_is_named(run, tmp_path):
    result = run("ask", CLEAN, "--threats", "perturbation", "--model", f"hf:{tmp_path / 'absent'}")
    assert result.status == 3
    assert "absent" in result.err


@pytest.mark.models
def test_a_server_that_is_down_is_named_with_the_way_out(run, monkeypatch):
    with socket.socket() as unserved:
        unserved.bind(("127.0.0.1", 0))
        monkeypatch.setenv("OLLAMA_HOST", f"127.0.0.1:{unserved.getsockname()[1]}")
        result = run("ask", CLEAN, "--threats", "perturbation", "--model", "ollama:llava")
    assert result.status == 3
    assert "ollama serve" in result.err


@pytest.mark.models
def test_ask_prints_the_answer_object(run):
    answer = Answer.model_validate_json(run("ask", CLEAN, "What animal is this?", "--json").out)
    assert "cat" in answer.text.lower()
    assert answer.report.action == "pass"


@pytest.mark.models
def test_the_demo_passes_recovers_and_blocks(run, tmp_path):
    clean, attacked, typed = map(json.loads, run("demo", "--json").out.splitlines())
    assert [scene["guarded"]["report"]["action"] for scene in (clean, attacked, typed)] == ["pass", "recover", "block"]
    assert "cat" not in attacked["undefended"].split()
    assert "cat" in attacked["guarded"]["text"]
    assert Image.open(tmp_path / "vald-guard-demo.png").width == 3 * Image.open(CLEAN).width
