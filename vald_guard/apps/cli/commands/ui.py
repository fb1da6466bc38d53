"""`vald-guard ui`."""

from pathlib import Path
from typing import Annotated

import typer

from vald_guard.apps.cli import options
from vald_guard.apps.cli.terminal import err, out, plain
from vald_guard.runtime.extras import require_extra

app = typer.Typer()


@app.command()
@options.guard_options()
def ui(
    given: options.GuardOptions,
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="Default: the first free one from 7860.")] = None,
    cases: Annotated[Path | None, typer.Option(help="The workbench's cases. Default: the shipped ones.")] = None,
    cache: options.CacheOption = options.CACHE,
) -> None:
    """Serve a guarded chat and the prompt workbench to this machine's browser."""
    require_extra("ui")
    from vald_guard.apps.ui.app import start
    from vald_guard.guard import Guard
    from vald_guard.lab.cases import load_cases
    from vald_guard.lab.store import Store

    guard = Guard(**given)
    recorded = load_cases(cases)
    err.print("Loading the models.")
    guard.warm_up()
    page = start(guard, recorded, Store(cache), port)
    out.print(plain(f"Open {page.local_url} in a browser. Press Ctrl-C to stop."))
    page.block_thread()
