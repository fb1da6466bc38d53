"""Running `vald-guard` in the test's own process, where models stay loaded."""

import sys
from dataclasses import dataclass

import pytest

from vald_guard.apps.cli import main


@dataclass
class Outcome:
    status: int
    out: str
    err: str


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["vald-guard", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit:
            main()
        out, err = capsys.readouterr()
        return Outcome(exit.value.code, out, " ".join(err.split()))

    return run
