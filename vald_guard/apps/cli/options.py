"""Options that several commands share. Each is `None` unless given, so the variables and the settings file count."""

from pathlib import Path
from typing import Annotated

import typer

from vald_guard.settings import Profile

_GUARD = "The guard"

ModelOption = Annotated[
    str | None,
    typer.Option("--model", help="The vision model: hf:NAME, ollama:NAME or PROVIDER:NAME.", rich_help_panel=_GUARD),
]
ConsolidatorOption = Annotated[
    str | None, typer.Option("--consolidator", help="The LLM that writes recovered answers.", rich_help_panel=_GUARD)
]
ProfileOption = Annotated[
    Profile | None, typer.Option("--profile", help="Ours, or the methods as published.", rich_help_panel=_GUARD)
]
ThreatsOption = Annotated[
    str | None,
    typer.Option("--threats", help="Any of perturbation,jailbreak,injection,scaling.", rich_help_panel=_GUARD),
]
PromptsOption = Annotated[
    Path | None, typer.Option("--prompts", help="A folder of your own prompts.", rich_help_panel=_GUARD)
]
CalibrationOption = Annotated[
    Path | None, typer.Option("--calibration", help="A file from `vald-guard calibrate`.", rich_help_panel=_GUARD)
]
ConfigOption = Annotated[Path | None, typer.Option("--config", help="A TOML settings file.", rich_help_panel=_GUARD)]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON, for programs.")]

CACHE = Path(".vald-guard-cache")
CacheOption = Annotated[Path, typer.Option("--cache", help="Where results are kept, so that a run resumes.")]
