"""The command `vald-guard`."""

import sys

import typer

from vald_guard.apps.cli.commands import (
    ask,
    attack,
    bench,
    calibrate,
    demo,
    doctor,
    evaluate,
    prompts,
    scan,
    serve,
    shield,
    ui,
)
from vald_guard.apps.cli.terminal import err, plain
from vald_guard.errors import UsageError, ValdGuardError

app = typer.Typer(
    help="A guard for LLM apps that accept images: it detects attacks and recovers the true answer.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (demo, ask, scan, doctor, serve, ui, attack, evaluate, calibrate, prompts, shield, bench):
    app.add_typer(command.app)


def main() -> None:
    """Exits with 2 for the caller's mistake and 3 for a failure at run time, with one sentence and no traceback."""
    try:
        app(prog_name="vald-guard")
    except ValdGuardError as error:
        err.print(plain(error, "red"), soft_wrap=True)
        sys.exit(2 if isinstance(error, UsageError) else 3)
    except OSError as error:
        if error.filename is None:
            raise
        err.print(plain(f"{error.filename} can't be used: {error.strerror}. Check the path.", "red"), soft_wrap=True)
        sys.exit(2)
