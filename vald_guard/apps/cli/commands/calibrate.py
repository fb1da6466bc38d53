"""`vald-guard calibrate` and `vald-guard fit`: making the early stage suit your own images."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from vald_guard.apps.cli import options
from vald_guard.apps.cli.terminal import err, out, plain, progress
from vald_guard.errors import ImageError, UsageError
from vald_guard.runtime.files import write_atomically

app = typer.Typer()


@app.command(rich_help_panel="The lab")
@options.guard_options("model", "profile", "config")
def calibrate(
    given: options.GuardOptions,
    folder: Annotated[Path, typer.Argument(help="Clean images, like those that your app gets.")],
    false_alarms: Annotated[
        float, typer.Option("--false-alarms", "--rate", help="The share of clean images that may be flagged.")
    ] = 0.01,
    late: Annotated[bool, typer.Option("--late", help="Set the late threshold too. This asks the model.")] = False,
    output: Annotated[Path, typer.Option("--out", help="The file to write.")] = Path("calibration.json"),
    cache: options.CacheOption = options.CACHE,
    json: options.JsonOption = False,
) -> None:
    """Set the thresholds for a false-alarm rate on your own clean images."""
    from vald_guard.images.intake import load
    from vald_guard.lab import calibration
    from vald_guard.lab.datasets import load_samples
    from vald_guard.lab.repeatable import repeatable_guard, setup_of
    from vald_guard.lab.store import Store

    files = [sample.file for sample in load_samples(folder) if not sample.attack]
    calibration.require_enough(len(files), false_alarms)
    guard = repeatable_guard(**given, threats=["perturbation"])
    guard.warm_up(screens_only=not late)
    store, scores = Store(cache), {}
    with progress() as bars:
        for file in bars.track(files, description="Scoring"):
            try:
                picture = load(file, guard.settings.limits)
            except ImageError as error:
                err.print(plain(f"Skipped {file}: {error}", "yellow"))
                continue
            measure = partial(calibration.clean_scores, guard, picture, late=late)
            scores[picture.digest] = store.fetch(
                [setup_of(guard), picture.digest, late], calibration.CleanScores, measure
            )
    result = calibration.calibrate(guard, list(scores.values()), false_alarms)
    write_atomically(output, result.model_dump_json(indent=2) + "\n")
    if json:
        print(result.model_dump_json())
        return
    early, late_threshold = result.thresholds.early, result.thresholds.late
    out.print(plain(f"From {result.images} images: early threshold {early:.4g}, late threshold {late_threshold:.4g}."))
    out.print(plain(f"Use them with Guard(calibration={str(output)!r}) or --calibration."), soft_wrap=True)


@app.command(rich_help_panel="The lab")
def fit(
    folder: Annotated[Path, typer.Argument(help="Clean images, and attacked ones with their clean twins.")],
    output: Annotated[Path, typer.Option("--out", help="The file to write.")] = Path("detector.safetensors"),
    steps: Annotated[int, typer.Option(min=20, help="Training steps.")] = 10_000,
    seed: Annotated[int, typer.Option(min=0)] = 0,
) -> None:
    """Refit the early detector."""
    from vald_guard.lab.datasets import load_samples
    from vald_guard.lab.detector import fitting

    if output.is_dir():
        raise UsageError(f"{output} is a folder. Name a file to write.")
    samples = [sample for sample in load_samples(folder) if sample.threat == "perturbation"]
    with progress() as bars:
        task = bars.add_task("Fitting", total=steps)
        fitting.fit(samples, output, steps=steps, seed=seed, on_step=lambda: bars.advance(task))
    out.print(plain(f"Use it with Guard(detector={str(output)!r}) or VALD_GUARD_DETECTOR."), soft_wrap=True)
