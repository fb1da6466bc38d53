"""`vald-guard prompts`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from vald_guard.apps.cli import options
from vald_guard.apps.cli.terminal import out, plain, progress, table
from vald_guard.errors import UsageError
from vald_guard.runtime.extras import require_extra
from vald_guard.runtime.files import read_json, write_atomically
from vald_guard.runtime.templates import Prompts

if TYPE_CHECKING:
    from vald_guard.lab.workbench import Result

app = typer.Typer()
commands = typer.Typer(help="Export, edit and compare the prompts.", no_args_is_help=True)
app.add_typer(commands, name="prompts", rich_help_panel="The lab")


@commands.command()
def export(folder: Annotated[Path, typer.Argument(help="Where to write them.")]) -> None:
    """Write the shipped prompts to a folder. A file that is already there is kept."""
    shipped = Prompts()
    new = [name for name in shipped.names if not (folder / f"{name}.txt").exists()]
    for name in new:
        write_atomically(folder / f"{name}.txt", shipped[name].source)
    kept = len(shipped.names) - len(new)
    out.print(plain(f"Wrote {len(new)} prompts to {folder}" + (f", and kept {kept} that were there." if kept else ".")))


@commands.command()
def record(
    evaluation: Annotated[Path, typer.Argument(help="The folder that `vald-guard eval` wrote, or its results.json.")],
    output: Annotated[Path, typer.Option("--out", help="The file to add the cases to.")] = Path("cases.jsonl"),
) -> None:
    """Record an evaluation's attacks as cases, so that trying a prompt needs no vision model."""
    require_extra("lab")
    from vald_guard.lab.cases import load_cases, save_cases
    from vald_guard.lab.evaluation.run import Results

    found = read_json(evaluation / "results.json" if evaluation.is_dir() else evaluation, Results).cases()
    if not found:
        raise UsageError(
            f"{evaluation} has no flagged attack with a clean twin or references. "
            "Evaluate the defence `default` on a folder from `vald-guard attack`."
        )
    kept = load_cases(output) if output.exists() and output.stat().st_size else []
    new = [case for case in found if case not in kept]
    save_cases([*kept, *new], output)
    out.print(plain(f"Added {len(new)} cases to {output}, which now has {len(kept) + len(new)}."), soft_wrap=True)


@commands.command()
@options.guard_options("config")
def compare(
    given: options.GuardOptions,
    variants: Annotated[
        list[str] | None,
        typer.Argument(help="Prompt folders, `shipped`, `paper` or `central`. One alone is set against `shipped`."),
    ] = None,
    consolidators: Annotated[
        list[str] | None, typer.Option("--consolidator", help="An LLM. Repeat it to compare several.")
    ] = None,
    cases: Annotated[Path | None, typer.Option(help="Recorded cases. Default: the shipped ones.")] = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Use only this many cases.")] = None,
    cache: options.CacheOption = options.CACHE,
    json: options.JsonOption = False,
) -> None:
    """Compare prompts or LLMs with the first one named. Exits with 1 if any has regressed."""
    require_extra("lab")
    from pydantic_core import to_json

    from vald_guard.lab import workbench
    from vald_guard.lab.cases import load_cases
    from vald_guard.lab.store import Store
    from vald_guard.models.chat import chat_model
    from vald_guard.settings import load_settings

    settings = load_settings(**given)
    variants, llms = variants or ["shipped"], consolidators or [settings.consolidator]
    if len(variants) == len(llms) == 1 and variants != ["shipped"]:
        variants = ["shipped", *variants]
    candidates = [
        workbench.Candidate(
            name=f"{variant} on {llm}" if llms[1:] else variant,
            llm=chat_model(llm, settings),
            prompts=Prompts(None if variant in ("shipped", "paper", "central") else Path(variant)),
            method="plain" if variant == "paper" else "central" if variant == "central" else "checked",
        )
        for variant in variants
        for llm in llms
    ]
    chosen = load_cases(cases)[:limit]
    with progress() as bars:
        task = bars.add_task("Consolidating", total=len(candidates) * len(chosen))
        results = workbench.compare(candidates, chosen, store=Store(cache), on_step=lambda: bars.advance(task))
    if json:
        print(to_json(results).decode())
    else:
        _show(results)
    raise typer.Exit(any(result.regressed for result in results))


def _show(results: list["Result"]) -> None:
    from vald_guard.lab.estimates import cell

    measures = {"score": ".3f", "gain": "+.3f", "steered": ".1%", "fallback": ".1%", "tokens": ".0f", "seconds": ".2f"}
    titles = {"gain": f"paired gain over {results[0].name}", "steered": "attacker's content"}
    rows = [
        [titles.get(name, name), *(cell(getattr(r, name), spec) for r in results)] for name, spec in measures.items()
    ]
    out.print(table(["", *(result.name for result in results)], rows))
    for result in results[1:]:
        worse = [
            [ours.case, *(f"{trial.consolidation.text} ({trial.score:.2f})" for trial in (theirs, ours))]
            for theirs, ours in zip(results[0].trials, result.trials, strict=True)
            if ours.case in result.worse
        ]
        if worse:
            out.print(table(["case", results[0].name, result.name], worse, title=f"Worse with {result.name}"))
        if result.regressed:
            out.print(plain(f"{result.name} has regressed.", "bold red"))
