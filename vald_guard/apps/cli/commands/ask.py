"""`vald-guard ask`."""

from pathlib import Path
from typing import Annotated

import typer

from vald_guard.apps.cli import options
from vald_guard.apps.cli.reports import save_boxed, show_report
from vald_guard.apps.cli.terminal import err, out, plain

app = typer.Typer()


@app.command()
@options.guard_options()
def ask(
    given: options.GuardOptions,
    image: Annotated[str, typer.Argument(help="An image or a PDF: a file, or an http(s) URL.")],
    question: Annotated[str, typer.Argument(help="Without one, the image is described.")] = "",
    show: Annotated[
        Path | None, typer.Option(dir_okay=False, help="Save the picture as a PNG, with its findings boxed.")
    ] = None,
    json: options.JsonOption = False,
) -> None:
    """Ask a question about an image, through the guard."""
    from vald_guard.guard import Guard
    from vald_guard.images.intake import source_bytes
    from vald_guard.images.sources import read_local
    from vald_guard.models.chat import prepare

    guard = Guard(**given)
    limits = guard.settings.limits
    source = read_local(image, limits)
    picture = source_bytes(source, limits) if isinstance(source, str) else source
    # A first download can outlast the time limit, so load ahead, and only what this image needs.
    guard.warm_up(screens_only=True)
    action = guard.check(picture, question).action
    if action == "recover":
        guard.warm_up()
    elif action != "block":
        prepare(guard.models.vision, vision=True)
    with err.status("Asking"):
        answer = guard.ask(picture, question)
    if show:
        save_boxed(answer.report, picture, show)
    if json:
        print(answer.model_dump_json())
        return
    show_report(answer.report)
    out.print(plain(f"\n{answer.text}", "bold"))
