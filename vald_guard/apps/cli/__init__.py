"""The command `vald-guard`."""

import errno
import os
import sys
from contextlib import suppress
from typing import NoReturn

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

NO_ROOM = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}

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
        try:
            app(prog_name="vald-guard")
        finally:
            if sys.stdout:
                sys.stdout.flush()
    except ValdGuardError as error:
        _fail(str(error), 2 if isinstance(error, UsageError) else 3)
    except OSError as error:
        if error.errno in NO_ROOM:
            name = error.filename or "The output"
            _fail(f"{name} can't be written ({error.strerror}), so free some space and run the command again.", 3)
        if error.filename is not None:
            _fail(f"{error.filename} can't be used: {error.strerror}. Check the path.", 2)
        if error.strerror:  # Such as a failing disk, or no temporary folder with room.
            _fail(f"The command failed: {error.strerror}.", 3)
        raise


def _fail(message: str, status: int) -> NoReturn:
    with suppress(OSError):
        err.print(plain(message, "red"), soft_wrap=True)
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:  # Python would try again as it ends, print the error, and exit with 120.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    sys.exit(status)
