"""What a scan has done so far, in this run and in earlier ones."""

import json
import os
import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import BinaryIO

from vald_guard.apps.scan.checker import Result
from vald_guard.errors import UsageError

_LINE_START = b'{"file": '


def outcome(result: Result) -> str:
    """The action, or "error"."""
    return str(result.get("action", "error"))


@contextmanager
def open_ledger(output: Path | None) -> Iterator["Ledger"]:
    if output and output.exists() and not output.is_file():
        raise UsageError(f"{output} is not a file that a scan can resume from. Name a file, or use --json.")
    if output:
        output.parent.mkdir(parents=True, exist_ok=True)
    # A database without a name is a temporary file, so memory doesn't grow with the number of images.
    with closing(sqlite3.connect("")) as claimed, output.open("a+b") if output else nullcontext() as file:
        yield Ledger(claimed, file)


class Ledger:
    """Counts results, and appends each to `file` as a line of JSON, from which a later run resumes."""

    def __init__(self, claimed: sqlite3.Connection, file: BinaryIO | None) -> None:
        self.outcomes: Counter[str] = Counter()
        self._claimed, self._file = claimed, file
        claimed.execute("CREATE TABLE files (path BLOB PRIMARY KEY) WITHOUT ROWID")
        if file:
            self._resume(file)
        self.earlier = self.outcomes.total()

    def claim(self, file: str) -> bool:
        """True the first time that a file is named, however its path is spelled, unless it has a result already."""
        path = os.fsencode(os.path.abspath(file))  # noqa: PTH100  `resolve` would touch the disk, and merge links.
        return self._claimed.execute("INSERT OR IGNORE INTO files VALUES (?)", [path]).rowcount > 0

    def add(self, result: Result) -> None:
        self.outcomes[outcome(result)] += 1
        if self._file:
            self._file.write(json.dumps(result).encode() + b"\n")
            self._file.flush()

    def _resume(self, file: BinaryIO) -> None:
        file.seek(0)
        for number, line in enumerate(file, 1):
            if not line.endswith(b"\n") and _LINE_START.startswith(line[: len(_LINE_START)]):
                file.truncate(file.tell() - len(line))  # The scan was stopped as it wrote this line.
            elif result := _parse(line):
                self.outcomes[outcome(result)] += self.claim(result["file"])
            elif line.strip():
                raise UsageError(f"{file.name}, line {number}, is not a scan's result. Name another output file.")


def _parse(line: bytes) -> Result | None:
    with suppress(ValueError):
        match json.loads(line):
            case {"file": str(), "action": str()} | {"file": str(), "error": str()} as result if line.endswith(b"\n"):
                return dict(result)
    return None
