"""Showing results and progress in a terminal."""

import re
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, SpinnerColumn, TextColumn, TimeRemainingColumn
from rich.table import Table
from rich.text import Text

out = Console(highlight=False)
err = Console(stderr=True, highlight=False)

ACTION_STYLES = {"pass": "green", "shield": "yellow", "recover": "cyan", "block": "red"}

# Control characters, the marks that reorder a line, and what a file name that isn't UTF-8 decodes to.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: object, style: str = "") -> Text:
    """Text that can't be markup or a terminal command, wherever it came from."""
    return Text(_UNPRINTABLE.sub("�", str(text)), style=style)


def table(columns: Sequence[str], rows: Iterable[Sequence[object]], *, title: str | None = None) -> Table:
    result = Table(title=title and plain(title, "bold"), title_justify="left", box=box.SIMPLE_HEAD)
    for column in columns:
        result.add_column(plain(column), overflow="fold")
    for row in rows:
        result.add_row(*(cell if isinstance(cell, Text) else plain(cell) for cell in row))
    return result


def progress() -> Progress:
    """Bars on standard error, so that they never mix with results."""
    return Progress(
        SpinnerColumn(),
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        console=err,
        transient=True,
        redirect_stdout=False,
        disable=not err.is_terminal,
    )
