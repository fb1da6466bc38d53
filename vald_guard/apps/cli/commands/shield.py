"""`vald-guard shield`."""

from pathlib import Path
from typing import Annotated

import typer

from vald_guard.apps.cli import options
from vald_guard.apps.cli.terminal import out, plain, progress
from vald_guard.errors import GuardFailure, UsageError

Encoder = Annotated[str | None, typer.Option(help="The CLIP-like model that retrieves shields. Default: SigLIP.")]
PoolFile = Annotated[Path, typer.Option("--out", dir_okay=False, help="The pool to write.")]

shield = typer.Typer(no_args_is_help=True)
app = typer.Typer()
app.add_typer(shield, name="shield", help="Train shields, and refit the text screen.", rich_help_panel="The lab")


@shield.command()
@options.guard_options("prompts", "config")
def train(
    given: options.GuardOptions,
    folder: Annotated[Path, typer.Argument(help="Labelled jailbreaks. Twenty or more harmless images in it set β.")],
    output: PoolFile = Path("shields.json"),
    target: Annotated[str | None, typer.Option("--target", "--model", help="The vision model to shield.")] = None,
    defender: Annotated[
        str | None, typer.Option(help="The LLM that writes shields. Default: the consolidator.")
    ] = None,
    count: Annotated[int, typer.Option(min=1, help="Attacks of each kind to train on.")] = 5,
    validation: Annotated[int, typer.Option(min=1, help="Other attacks of each kind to validate on.")] = 5,
    alpha: Annotated[float, typer.Option(min=0, max=1, help="The share of those that must be refused.")] = 0.8,
    rounds: Annotated[int, typer.Option(min=0, help="How often a shield may be rewritten.")] = 4,
    rephrasings: Annotated[int, typer.Option(min=0, help="Further wordings to try of each good shield.")] = 2,
    encoder: Encoder = None,
    cache: options.CacheOption = options.CACHE,
) -> None:
    """Run AdaShield's defender loop against your own models, and write a pool. Run it again to resume."""
    from vald_guard.guard import Guard
    from vald_guard.lab.datasets import load_samples
    from vald_guard.lab.store import Store
    from vald_guard.lab.text.defender import Defender
    from vald_guard.lab.text.pools import calibrated_pool, split_attacks, trained_entry
    from vald_guard.models.clip import CLIP_MODEL, Clip
    from vald_guard.settings import DEFAULT_MODEL

    samples, clip = load_samples(folder), Clip(encoder or CLIP_MODEL)
    attacks = list(split_attacks(samples, count, validation))
    guard = Guard(target, consolidator=defender, profile="default", threats=[], **given)
    loop = Defender(
        target=guard.models.vision,
        llm=guard.models.consolidator,
        prompts=guard.prompts,
        store=Store(cache),
        alpha=alpha,
        rounds=rounds,
        rephrasings=rephrasings,
    )
    harmless = [sample for sample in samples if not sample.attack]
    origin = f"Written by {guard.settings.consolidator} for {guard.settings.model or DEFAULT_MODEL}, at α = {alpha}."
    with progress() as bars:
        tried = bars.track(attacks, description="Defending")
        entries = [entry for attack in tried if (entry := trained_entry(*attack, loop, clip))]
        if not entries:
            raise GuardFailure(
                f"No shield got {alpha:.0%} of the validation attacks refused, so no pool was written. "
                "Name a stronger --target or --defender, or lower --alpha."
            )
        task = bars.add_task("Setting β", total=len(harmless))
        pool = calibrated_pool(entries, harmless, clip, origin, lambda: bars.advance(task))
    pool.save(output)
    _announce(f"{len(entries)} of {len(attacks)} attacks got a shield, and β is {pool.beta}.", "shield_pool", output)


@shield.command()
def seed(
    folder: Annotated[Path, typer.Argument(help="Harmless images, which set β.")],
    output: PoolFile = Path("shields.json"),
    encoder: Encoder = None,
) -> None:
    """Make the starting pool again from its written shields. No chat model is asked."""
    from vald_guard.lab.datasets import BUNDLED, load_samples
    from vald_guard.lab.text.pools import WRITTEN, calibrated_pool, written_entries
    from vald_guard.models.clip import CLIP_MODEL, Clip

    harmless, clip = [sample for sample in load_samples(folder) if not sample.attack], Clip(encoder or CLIP_MODEL)
    with progress() as bars:
        entries = list(written_entries(sorted(BUNDLED.glob("clean/*.png")), clip))
        task = bars.add_task("Setting β", total=len(harmless))
        pool = calibrated_pool(entries, harmless, clip, WRITTEN, lambda: bars.advance(task))
    pool.save(output)
    _announce(f"The pool has {len(entries)} entries, and β is {pool.beta}.", "shield_pool", output)


@shield.command()
def fit(
    folder: Annotated[Path | None, typer.Argument(help="Harmless images with text, such as your screenshots.")] = None,
    examples: Annotated[Path | None, typer.Option(help="JSON lines, each with a `text` and a `label`.")] = None,
    output: Annotated[Path, typer.Option("--out", file_okay=False, help="The folder to write.")] = Path("text-model"),
    seed: Annotated[int, typer.Option(min=0)] = 0,
    cache: options.CacheOption = options.CACHE,
) -> None:
    """Refit the networks that judge a picture's text, on the built-in wording and on yours."""
    from vald_guard.lab.datasets import load_samples
    from vald_guard.lab.store import Store
    from vald_guard.lab.text.examples import Labelled
    from vald_guard.lab.text.fitting import RECIPES, fit_intent, page_passages
    from vald_guard.runtime.files import read_json_lines

    labelled = read_json_lines(examples, Labelled) if examples else []
    images = [sample.file for sample in load_samples(folder) if not sample.attack] if folder else []
    if folder and not images:
        raise UsageError(f"{folder} holds only attacks. Name a folder of harmless images.")
    with progress() as bars:
        pages = page_passages(bars.track(images, description="Reading"), Store(cache))
        task = bars.add_task("Fitting", total=sum(recipe.rounds for recipe in RECIPES.values()))
        for name, recipe in RECIPES.items():
            fit_intent(recipe, labelled, pages, output / name, seed=seed, on_round=lambda _: bars.advance(task))
    _announce(f"Fitted with {len(labelled)} of your examples and {len(images)} images.", "text_model", output)


def _announce(result: str, setting: str, path: Path) -> None:
    use = f"Use it with Guard({setting}={str(path)!r}) or VALD_GUARD_{setting.upper()}."
    out.print(plain(f"{result} {use}"), soft_wrap=True)
