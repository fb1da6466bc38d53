"""`vald-guard eval`."""

from pathlib import Path
from typing import Annotated

import typer

from vald_guard.apps.cli import options
from vald_guard.apps.cli.terminal import out, plain, progress, table
from vald_guard.errors import UsageError
from vald_guard.runtime.extras import require_extra
from vald_guard.runtime.files import write_atomically

DEFENCES = "undefended,jpeg,strong-view,voting,paper,default"

app = typer.Typer()


@app.command("eval", rich_help_panel="The lab")
@options.guard_options(without=("profile",))
def evaluate(
    given: options.GuardOptions,
    folders: Annotated[
        list[Path] | None, typer.Argument(help="Images and labels. Default: the bundled samples.")
    ] = None,
    output: Annotated[Path, typer.Option("--out", help="The folder for results.json and report.html.")] = Path(
        "evaluation"
    ),
    defences: Annotated[
        str | None, typer.Option(help=f"Any of {DEFENCES}. Default: all that the model allows.")
    ] = None,
    limit: Annotated[int, typer.Option(min=0, help="Images of each group to answer. 0 runs the screens alone.")] = 20,
    question: Annotated[str | None, typer.Option(help="The question for images whose label has none.")] = None,
    also_ask: Annotated[
        list[str] | None, typer.Option(help="A further question, marked against the answer on the clean image.")
    ] = None,
    handling: Annotated[bool, typer.Option(help="Also detect on edited attacks and on worn clean images.")] = True,
    cache: options.CacheOption = options.CACHE,
    json: options.JsonOption = False,
) -> None:
    """Compare the guard with its baselines on clean and attacked images."""
    require_extra("lab")
    from vald_guard.lab.datasets import BUNDLED, load_samples
    from vald_guard.lab.evaluation.page import render_page
    from vald_guard.lab.evaluation.run import Evaluation
    from vald_guard.lab.evaluation.tables import tables
    from vald_guard.lab.repeatable import repeatable_guard
    from vald_guard.lab.store import Store
    from vald_guard.models.huggingface import HuggingFaceChat

    chosen = list(dict.fromkeys((defences or DEFENCES).replace(",", " ").split()))
    if unknown := set(chosen) - set(DEFENCES.split(",")):
        raise UsageError(f"There is no defence '{min(unknown)}'. Choose from {DEFENCES}.")
    samples = [sample for folder in folders or [BUNDLED] for sample in load_samples(folder)]
    shared = {name: value for name, value in given.items() if name not in ("threats", "calibration")}
    guard = repeatable_guard(**given, profile="default")
    if not defences and not isinstance(guard.models.vision, HuggingFaceChat):
        chosen.remove("paper")
    paper = repeatable_guard(**shared, profile="paper", threats=["perturbation"]) if "paper" in chosen else None
    output.mkdir(parents=True, exist_ok=True)
    evaluation = Evaluation(
        guard=guard,
        paper=paper,
        defences=chosen,
        store=Store(cache),
        limit=limit,
        question=question,
        also_ask=also_ask or (),
        handled=handling,
    )
    with progress() as bars:
        results = evaluation.run(samples, lambda items, description: bars.track(items, description=description))
    write_atomically(output / "results.json", results.model_dump_json(indent=1))
    write_atomically(output / "report.html", render_page(results))
    if json:
        print(results.model_dump_json(exclude={"detections", "answers"}))
        return
    for figures in tables(results):
        out.print(table(figures.columns, figures.rows, title=figures.title))
    out.print(plain(f"The plots and the worst cases are in {output / 'report.html'}."), soft_wrap=True)
