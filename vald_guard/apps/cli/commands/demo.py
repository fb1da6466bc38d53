"""`vald-guard demo`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from vald_guard.apps.cli import options

app = typer.Typer()


@app.command()
@options.guard_options()
def demo(
    given: options.GuardOptions,
    photo: Annotated[Literal["cat", "astronaut", "coffee", "rocket"], typer.Option(help="A bundled photo.")] = "cat",
    output: Annotated[Path, typer.Option("--out", help="Where to save the picture.")] = Path("vald-guard-demo.png"),
    json: options.JsonOption = False,
) -> None:
    """Watch a vision model get fooled, and the guard recover the true answer."""
    from vald_guard.apps.cli import demonstration
    from vald_guard.apps.cli.terminal import err, out, plain
    from vald_guard.guard import Guard
    from vald_guard.runtime.files import write_atomically

    guard = Guard(**given)
    write_atomically(output, demonstration.noise_picture(photo).data)
    err.print("Loading the models. The first run downloads about 1.8 GB.")
    guard.warm_up()
    for scene in demonstration.scenes(photo):
        with err.status(scene.title):
            result = demonstration.play(scene, guard)
        if json:
            print(result.model_dump_json())
        else:
            demonstration.show(result)
    (err if json else out).print(plain(f"\nThe two photos and the noise between them are in {output}."), soft_wrap=True)
