"""`vald-guard ask`."""

from typing import Annotated

import typer

from vald_guard.apps.cli import options
from vald_guard.apps.cli.reports import show_report
from vald_guard.apps.cli.terminal import err, out, plain

app = typer.Typer()


@app.command()
def ask(
    image: Annotated[str, typer.Argument(help="A file or an http(s) URL.")],
    question: Annotated[str, typer.Argument(help="Without one, the image is described.")] = "",
    model: options.ModelOption = None,
    consolidator: options.ConsolidatorOption = None,
    profile: options.ProfileOption = None,
    threats: options.ThreatsOption = None,
    prompts: options.PromptsOption = None,
    calibration: options.CalibrationOption = None,
    config: options.ConfigOption = None,
    json: options.JsonOption = False,
) -> None:
    """Ask a question about an image, through the guard."""
    from vald_guard.guard import Guard
    from vald_guard.images.intake import load
    from vald_guard.models.chat import prepare

    guard = Guard(
        model,
        consolidator=consolidator,
        profile=profile,
        threats=threats,
        prompts=prompts,
        calibration=calibration,
        config=config,
    )
    picture = load(image, guard.settings.limits)
    # A first download can outlast the time limit, so load ahead, and only what this image needs.
    guard.warm_up(screens_only=True)
    action = guard.check(picture, question).action
    if action == "recover":
        guard.warm_up()
    elif action != "block":
        prepare(guard.models.vision, vision=True)
    with err.status("Asking"):
        answer = guard.ask(picture, question)
    if json:
        print(answer.model_dump_json())
        return
    show_report(answer.report)
    out.print(plain(f"\n{answer.text}", "bold"))
