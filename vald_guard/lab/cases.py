"""Recorded cases: all that a consolidator sees of an attack, so that trying a prompt needs no vision model."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from vald_guard.errors import UsageError
from vald_guard.lab.datasets import Texts
from vald_guard.runtime.files import read_json_lines, write_atomically

SHIPPED_CASES = Path(__file__).with_name("cases.jsonl")


class RecordedCase(BaseModel):
    """`views` are the views' responses and `suspect` is the original's. `references` are right answers."""

    version: Literal[1] = 1
    name: str
    question: str
    views: list[str] = Field(min_length=1)
    suspect: str | None = None
    references: Texts = Field(min_length=1)
    aim: Texts = []


def load_cases(path: Path | None = None) -> list[RecordedCase]:
    """The cases in a file, or the shipped ones. One that is repeated counts once."""
    cases = read_json_lines(path or SHIPPED_CASES, RecordedCase)
    if not cases:
        raise UsageError(f"{path} holds no cases. Record some with `vald-guard prompts record`.")
    return list({case.model_dump_json(): case for case in cases}.values())


def save_cases(cases: Iterable[RecordedCase], path: Path) -> None:
    write_atomically(path, "".join(f"{case.model_dump_json()}\n" for case in cases))
