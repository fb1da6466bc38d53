"""What a scan has done so far, in this run and in earlier ones."""

import hashlib
import json
import os
import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import BinaryIO

from vald_guard.apps.scan.checker import Result
from vald_guard.errors import GuardFailure, UsageError

_LINE_START = b'{"file": '
_WRITTEN = "earlier_lines_written_ns"


def outcome(result: Result) -> str:
    """The action, or "error"."""
    return str(result.get("action", "error"))


@contextmanager
def open_ledger(output: Path | None) -> Iterator["Ledger"]:
    if output and output.exists() and not output.is_file():
        raise UsageError(f"{output} is not a file that a scan can resume from. Name a file, or use --json.")
    if output:
        output.parent.mkdir(parents=True, exist_ok=True)
    try:
        # A database without a name is a temporary file, so memory doesn't grow with the number of images.
        with closing(sqlite3.connect("")) as claimed, output.open("a+b") if output else nullcontext() as file:
            yield Ledger(claimed, file)
    except sqlite3.OperationalError as error:
        raise GuardFailure(
            f"The scan's temporary list of files can't be written ({error}), so free some space or set TMPDIR."
        ) from error


class Ledger:
    """Counts results, and appends each to `file` as a line of JSON, from which a later run resumes.

    The last line about a file is its result, for as long as the file is unchanged.
    """

    def __init__(self, claimed: sqlite3.Connection, file: BinaryIO | None) -> None:
        self.outcomes: Counter[str] = Counter()
        self._claimed, self._file = claimed, file
        self._for_next_line: Result = {}
        claimed.execute("CREATE TABLE files (path BLOB PRIMARY KEY, stamp, outcome, changed_ns) WITHOUT ROWID")
        if file:
            self._resume(file)
        self.earlier = self.outcomes.total()

    def claim(self, file: str) -> bool:
        """True the first time that a file is named, however its path is spelled, unless it has a result already."""
        # Stamped before it is read, so that a change during its check is noticed too.
        row = [_key(file), self._file and _stamp(file)]
        return self._claimed.execute("INSERT OR IGNORE INTO files (path, stamp) VALUES (?, ?)", row).rowcount > 0

    def add(self, result: Result) -> None:
        self.outcomes[outcome(result)] += 1
        if self._file:
            (stamp,) = self._claimed.execute(
                "SELECT stamp FROM files WHERE path = ?", [_key(result["file"])]
            ).fetchone()
            self._file.write(json.dumps(result | {"stamp": stamp} | self._for_next_line).encode() + b"\n")
            self._file.flush()
            self._for_next_line = {}

    def _resume(self, file: BinaryIO) -> None:
        written_ns = os.fstat(file.fileno()).st_mtime_ns
        for result in _results(file):
            written_ns = min(written_ns, result.get(_WRITTEN, written_ns))
            self._recall(result)
        if self._claimed.execute("SELECT 1 FROM files WHERE changed_ns IS NOT NULL").fetchone():
            self._for_next_line = {_WRITTEN: written_ns}  # Adding a line moves the time that these are judged by.
        self._claimed.execute("DELETE FROM files WHERE outcome IS NULL OR changed_ns > ?", [written_ns])
        self.outcomes.update(dict(self._claimed.execute("SELECT outcome, count(*) FROM files GROUP BY outcome")))

    def _recall(self, result: Result) -> None:
        """A line with neither stamp nor hash, as release 0.1 wrote, holds unless its file is newer than the line."""
        path, holds, changed_ns = result["file"], True, None
        stamp = _stamp(path)
        if stamp is None:  # A file that was removed keeps its result, but not one that has become a broken link.
            holds = not os.path.lexists(path) or (outcome(result) == "error" and not result.get("stamp"))
        elif result.get("file_sha256"):
            holds = stamp == result.get("stamp") or _sha256(path) == result["file_sha256"]
        elif "stamp" in result:
            holds = stamp == result["stamp"]
        else:
            changed_ns = max(map(int, stamp.split(":")[1:]))
        row = [_key(path), outcome(result) if holds else None, changed_ns]
        self._claimed.execute("REPLACE INTO files (path, outcome, changed_ns) VALUES (?, ?, ?)", row)


def _key(file: str) -> bytes:
    return os.fsencode(os.path.abspath(file))  # noqa: PTH100  `resolve` would touch the disk, and merge links.


def _stamp(file: str) -> str | None:
    """Its size and times. A copy can keep the time of modification, but not that of the last change of status."""
    try:
        status = Path(file).stat()
    except OSError:
        return None
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def _sha256(file: str) -> str | None:
    with suppress(OSError):
        if Path(file).is_file():  # Opening a pipe would hang.
            with Path(file).open("rb") as opened:
                return hashlib.file_digest(opened, "sha256").hexdigest()
    return None


def _results(file: BinaryIO) -> Iterator[Result]:
    file.seek(0)
    for number, line in enumerate(file, 1):
        if not line.endswith(b"\n") and _LINE_START.startswith(line[: len(_LINE_START)]):
            file.truncate(file.tell() - len(line))  # The scan was stopped as it wrote this line.
        elif result := _parse(line):
            yield result
        elif line.strip():
            raise UsageError(f"{file.name}, line {number}, is not a scan's result. Name another output file.")


def _parse(line: bytes) -> Result | None:
    with suppress(ValueError):
        match json.loads(line):
            case {"file": str(), "action": str()} | {"file": str(), "error": str()} as result if line.endswith(b"\n"):
                return dict(result)
    return None
