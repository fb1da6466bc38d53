"""`vald-guard scan`."""

import time
from collections.abc import Iterator
from contextlib import closing
from json import dumps
from pathlib import Path
from typing import Annotated

import typer

from vald_guard.apps.cli import options
from vald_guard.apps.cli.terminal import err, out, plain, progress
from vald_guard.errors import UsageError
from vald_guard.settings import load_settings

app = typer.Typer()


@app.command()
@options.guard_options()
def scan(
    given: options.GuardOptions,
    paths: Annotated[list[Path], typer.Argument(help="Files, and folders to search.", show_default=False)],
    text: Annotated[str, typer.Option(help="What a user would write beside each image.")] = "",
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Add the results to this JSON Lines file, and resume from it.")
    ] = None,
    workers: Annotated[int | None, typer.Option(min=1, help="Processes. By default, one per core.")] = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")] = None,
    show: Annotated[
        Path | None,
        typer.Option(file_okay=False, help="Save each picture that has findings to this folder, with them boxed."),
    ] = None,
    json: options.JsonOption = False,
) -> None:
    """Check images, PDFs and folders of them. Exits with 0 if all pass, and 1 if any doesn't."""
    from vald_guard.apps.cli.scan_tables import save_findings, show_results, summary
    from vald_guard.apps.scan import run
    from vald_guard.apps.scan.checker import Checker, Result
    from vald_guard.apps.scan.ledger import open_ledger, outcome

    if missing := [path for path in paths if not path.exists()]:
        raise UsageError(f"{missing[0]} doesn't exist. Check the path.")
    if workers and scheduler:
        raise UsageError("A Dask cluster has its own workers. Leave out --workers or --scheduler.")
    settings = load_settings(**given)
    checker, started = Checker.here(settings, text), time.perf_counter()
    failures: list[Exception] = []

    def until_failure(results: Iterator[Result]) -> Iterator[Result]:
        """A failure waits until the results before it are printed, since a table holds some back."""
        try:
            for result in results:
                yield result
                if show:
                    save_findings(result, show)
        except Exception as error:
            failures.append(error)

    with (
        open_ledger(output) as ledger,
        closing(run.scan(paths, checker, ledger, workers=workers, scheduler=scheduler)) as results,
        progress() as bar,
    ):
        if json and out.is_terminal:
            bar.stop()
        counted = bar.track(until_failure(results), description="Checking")
        if json:
            for result in counted:
                print(dumps(result), flush=True)
        else:
            show_results((result for result in counted if not output or outcome(result) != "pass"), bar)
        if failures:
            raise failures[0]
    err.print(plain(summary(ledger, time.perf_counter() - started)), soft_wrap=True)
    raise typer.Exit(0 if ledger.outcomes.keys() == {"pass"} else 1)
