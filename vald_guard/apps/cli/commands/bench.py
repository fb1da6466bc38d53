"""`vald-guard bench`."""

from pathlib import Path
from typing import Annotated

import typer

from vald_guard.apps.cli import options
from vald_guard.apps.cli.terminal import progress
from vald_guard.runtime.extras import require_extra

app = typer.Typer()


@app.command()
@options.guard_options()
def bench(
    given: options.GuardOptions,
    files: Annotated[
        list[Path] | None, typer.Argument(help="Your own images, in place of the five standard ones.")
    ] = None,
    rounds: Annotated[int, typer.Option(min=1, help="The least number of timings of each.")] = 5,
    answers: Annotated[bool, typer.Option(help="Time the vision model's undefended answer too.")] = True,
    json: options.JsonOption = False,
) -> None:
    """Time the library, the middleware, start-up, scan and the gateway, with their peak memory."""
    require_extra("gateway")
    from vald_guard.apps.cli import bench_tables
    from vald_guard.guard import Guard
    from vald_guard.lab.bench import run, workloads

    guard = Guard(**given)
    chosen = [workloads.from_file(file, guard.settings.limits) for file in files] if files else workloads.standard()
    with progress() as bar:
        task = bar.add_task("Loading", total=len(chosen) + 1, completed=-1)
        results = run.benchmark(
            guard,
            chosen,
            options=options.as_arguments(given),
            rounds=rounds,
            answers=answers,
            on_step=lambda name: bar.update(task, description=name, advance=1),
        )
    if json:
        print(results.model_dump_json())
    else:
        bench_tables.show(results)
