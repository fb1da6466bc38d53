"""`vald-guard attack`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from vald_guard.apps.cli import options
from vald_guard.apps.cli.terminal import out, plain, progress
from vald_guard.errors import UsageError
from vald_guard.lab.attacks.catalogue import ADAPTIVE, PARTS, RECIPES

NOISE = "Noise attacks"
TEXT_KINDS = "figstep, qr, injection, scaling, harmless-figstep, harmless-qr, harmless-notice"

app = typer.Typer()


@app.command(rich_help_panel="The lab")
@options.guard_options("config")
def attack(
    given: options.GuardOptions,
    kind: Annotated[str, typer.Argument(help=f"Noise: {', '.join(RECIPES)}. Text: {TEXT_KINDS}.")],
    folder: Annotated[Path | None, typer.Argument(help="Clean photos. Default: the bundled ones.")] = None,
    output: Annotated[Path, typer.Option("--out", help="The folder to add images and labels to.")] = Path("attacks"),
    count: Annotated[int, typer.Option(min=1, help="How many images to make.")] = 10,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    encoders: Annotated[
        list[str] | None,
        typer.Option(
            "--model",
            "--encoder",
            help="A Hugging Face model to attack. Repeat it for an ensemble.",
            rich_help_panel=NOISE,
        ),
    ] = None,
    budget: Annotated[int | None, typer.Option(min=1, max=255, help="L∞, out of 255.", rich_help_panel=NOISE)] = None,
    steps: Annotated[int | None, typer.Option(min=1, help="Gradient steps.", rich_help_panel=NOISE)] = None,
    size: Annotated[int, typer.Option(min=64, help="Photos are shrunk to fit this.", rich_help_panel=NOISE)] = 512,
    target: Annotated[
        Path | None,
        typer.Option(help="The picture to steer toward. Default: another of the photos.", rich_help_panel=NOISE),
    ] = None,
    against: Annotated[
        str, typer.Option(help="The parts that `adaptive` optimises through.", rich_help_panel=NOISE)
    ] = ",".join(PARTS),
    name: Annotated[str | None, typer.Option(help="The family's name in reports.", rich_help_panel=NOISE)] = None,
) -> None:
    """Make attacked images, with labels for `eval`. Run it again to resume."""
    from vald_guard.lab.datasets import BUNDLED, SampleWriter, load_samples
    from vald_guard.lab.text.samples import KINDS, make_samples
    from vald_guard.settings import load_settings

    if kind not in (*RECIPES, *KINDS):
        raise UsageError(f"There is no attack '{kind}'. Choose from {', '.join([*RECIPES, *KINDS])}.")
    photos = [s for s in load_samples(folder or BUNDLED) if not s.attack and s.threat == "perturbation"]
    if not photos:
        raise UsageError(f"{folder} holds no clean photos. Name a folder that does.")
    if kind in KINDS:
        writer = SampleWriter(output)
        with progress() as bars:
            made = make_samples(kind, [photo.file for photo in photos], count, seed)
            for sample, image in bars.track(made, total=count, description=kind):
                if sample.file not in writer:
                    writer.add(sample, image)
    else:
        from vald_guard.lab.attacks.adaptive import AdaptiveAttack
        from vald_guard.lab.attacks.runner import OBJECTIVES, Campaign

        recipe = RECIPES[kind]
        recipe = replace(
            recipe,
            budget=budget or recipe.budget,
            steps=steps or recipe.steps,
            encoders=tuple(encoders or recipe.encoders),
        )
        parts = against.replace(",", " ").split()
        suffix = "".join(f"-{part}" for part in parts) if kind == ADAPTIVE and set(parts) != set(PARTS) else ""
        campaign = Campaign(
            attack=AdaptiveAttack(parts, load_settings(**given)) if kind == ADAPTIVE else OBJECTIVES[kind],
            family=name or f"{kind}{suffix}-{recipe.budget}",
            recipe=recipe,
            photos=photos,
            count=min(count, len(photos)),
            size=size,
            seed=seed,
            target=target,
        )
        with progress() as bars:
            task = bars.add_task(campaign.family, total=campaign.count * recipe.steps)
            campaign.run(output, lambda done: bars.advance(task, done))
    out.print(
        plain(f"The images are in {output}. See what the guard makes of them: vald-guard eval {output}"), soft_wrap=True
    )
