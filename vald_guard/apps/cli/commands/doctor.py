"""`vald-guard doctor`."""

from json import dumps

import typer

from vald_guard.apps.cli import options
from vald_guard.apps.cli.terminal import err, out, plain, table
from vald_guard.settings import load_settings

app = typer.Typer()

STATUS_STYLES = {"ok": "green", "note": "yellow", "problem": "red"}


@app.command()
@options.guard_options()
def doctor(
    given: options.GuardOptions,
    json: options.JsonOption = False,
) -> None:
    """Show what is installed, reachable and cached, and how to mend what isn't. Exits with 1 on a problem."""
    from vald_guard.apps.cli.checkup import check_up

    with err.status("Looking"):
        findings = list(check_up(lambda: load_settings(**given)))
    healthy = all(finding.status != "problem" for finding in findings)
    if json:
        print(dumps({"ok": healthy, "findings": [finding.model_dump() for finding in findings]}))
    else:
        rows = [(found.subject, plain(found.status, STATUS_STYLES[found.status]), found.detail) for found in findings]
        out.print(table(["what", "status", "detail"], rows))
    raise typer.Exit(0 if healthy else 1)
