"""Fixtures that any test may use."""

import os
from pathlib import Path

import httpx
import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")

pytest_plugins = ["tests.commands"]

DATA = os.environ.get("TEST_DATA")


@pytest.fixture(autouse=True)
def _no_outside_settings(monkeypatch):
    for name in list(os.environ):
        if name.startswith("VALD_GUARD_"):
            monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def data():
    """The folder of public test files."""
    if not DATA or not Path(DATA).is_dir():
        pytest.skip("needs the public test data: set TEST_DATA to its folder")
    return Path(DATA).resolve()


@pytest.fixture(scope="session")
def ollama_url():
    """The server that `.ci/ollama` starts, with the text model `smollm2`."""
    if not (host := os.environ.get("TEST_OLLAMA")):
        pytest.skip("needs an Ollama server: run `.ci/ollama make test`")
    httpx.get(f"http://{host}/api/version").raise_for_status()
    return f"http://{host}"


@pytest.fixture
def ollama(ollama_url, monkeypatch):
    """Makes `ollama:NAME` mean the test server."""
    monkeypatch.setenv("OLLAMA_HOST", ollama_url)
    return ollama_url


@pytest.fixture
def ollama_vision(ollama):
    """The name of a real vision model on the test server."""
    if not httpx.post(f"{ollama}/api/show", json={"model": "smolvlm"}).is_success:
        pytest.skip("needs a vision model on the Ollama server: see .ci/ollama")
    return "smolvlm"
