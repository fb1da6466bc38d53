"""A scan's results as a person reads them."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from rich.progress import Progress

from vald_guard.apps.cli.reports import save_boxed
from vald_guard.apps.cli.terminal import ACTION_STYLES, err, out, plain, table
from vald_guard.apps.scan.checker import Result
from vald_guard.apps.scan.ledger import Ledger, outcome
from vald_guard.errors import UsageError
from vald_guard.report import Report

TABLE_ROWS = 50


def show_results(results: Iterator[Result], bar: Progress) -> None:
    """A table at a time, so that a long scan shows something early and keeps nothing."""
    while rows := [_row(result) for result in islice(results, TABLE_ROWS)]:
        bar.stop()
        out.print(table(["file", "action", "noise", "why"], rows))
        bar.start()


def save_findings(result: Result, folder: Path) -> None:
    """Save the picture if it has findings, named with the start of its file's hash, since names repeat."""
    if not result.get("findings"):
        return
    report, file = Report.model_validate(result), Path(result["file"])
    try:
        save_boxed(report, file, folder / f"{file.stem[:60]}-{result['file_sha256'][:8]}.png")
    except UsageError as error:
        err.print(plain(f"{file} can't be shown. {error}", "yellow"))


def summary(ledger: Ledger, seconds: float) -> str:
    total, new = ledger.outcomes.total(), ledger.outcomes.total() - ledger.earlier
    counts = ", ".join(f"{count:,} {name}" for name, count in ledger.outcomes.most_common())
    earlier = f", and {ledger.earlier:,} earlier" if ledger.earlier else ""
    return f"{total:,} in all: {counts}. {new:,} checked in {seconds:.1f} s ({new / seconds:.1f} a second){earlier}."


def _row(result: Result) -> list[object]:
    action, score = outcome(result), (result.get("early") or {}).get("score")
    why = result.get("error") or " ".join(result["reasons"])
    why += "".join(f"\n“{finding['text'][:120]}”" for finding in result.get("findings", ())[:3] if finding["text"])
    return [
        result["file"],
        plain(action, ACTION_STYLES.get(action, "red")),
        "" if score is None else f"{score:.2f}",
        why,
    ]
