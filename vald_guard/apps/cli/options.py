"""Options that several commands share. Each is `None` unless given, so the variables and the settings file count."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from vald_guard.settings import OnAttack, OnText, Profile, Sensitivity

GuardOptions = dict[str, Any]
"""Keywords for `Guard`: those of its options that were given."""


def _guard(flag: str, text: str) -> Any:
    return typer.Option(flag, help=text, rich_help_panel="The guard")


def _policy(flag: str, text: str) -> Any:
    return typer.Option(flag, help=text, rich_help_panel="The policy")


_GUARD_OPTIONS: dict[str, Any] = {
    "model": Annotated[str | None, _guard("--model", "The vision model: hf:NAME, ollama:NAME or PROVIDER:NAME.")],
    "consolidator": Annotated[str | None, _guard("--consolidator", "The LLM that writes recovered answers.")],
    "judge": Annotated[str | None, _guard("--judge", "An LLM that rules on what the text screen finds.")],
    "profile": Annotated[Profile | None, _guard("--profile", "Ours, or the methods as published.")],
    "threats": Annotated[str | None, _guard("--threats", "Any of perturbation,jailbreak,injection,scaling.")],
    "prompts": Annotated[Path | None, _guard("--prompts", "A folder of your own prompts.")],
    "calibration": Annotated[Path | None, _guard("--calibration", "A file from `vald-guard calibrate`.")],
    "config": Annotated[Path | None, _guard("--config", "A TOML settings file.")],
    "on_injection": Annotated[OnText | None, _policy("--on-injection", "The most that is done about an injection.")],
    "on_jailbreak": Annotated[OnText | None, _policy("--on-jailbreak", "The most that is done about a jailbreak.")],
    "on_attack": Annotated[OnAttack | None, _policy("--on-attack", "What a noise attack leads to.")],
    "sensitivity": Annotated[Sensitivity | None, _policy("--sensitivity", "How readily an image is flagged.")],
    "trusted_text": Annotated[
        list[str] | None, _policy("--trusted-text", "A sentence that is never a finding. Repeat it for several.")
    ],
}

JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON, for programs.")]
CACHE = Path(".vald-guard-cache")
CacheOption = Annotated[Path, typer.Option("--cache", help="Where results are kept, so that a run resumes.")]

Command = Callable[..., None]


def guard_options(*only: str, without: tuple[str, ...] = ()) -> Callable[[Command], Command]:
    """Give a command the guard's options, or `only` some. They reach it together, as its parameter `given`."""
    names = [name for name in only or _GUARD_OPTIONS if name not in without]

    def add_to(command: Command) -> Command:
        @wraps(command)
        def with_options(**arguments: Any) -> None:
            values = {name: arguments.pop(name) for name in names}
            command(given={name: value for name, value in values.items() if value is not None}, **arguments)

        # Typer reads a command's options from its signature.
        own = [parameter for name, parameter in inspect.signature(command).parameters.items() if name != "given"]
        kind = inspect.Parameter.KEYWORD_ONLY
        shared = [inspect.Parameter(name, kind, default=None, annotation=_GUARD_OPTIONS[name]) for name in names]
        with_options.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
        with_options.__annotations__ = {parameter.name: parameter.annotation for parameter in (*own, *shared)}
        return with_options

    return add_to


def as_arguments(given: GuardOptions) -> list[str]:
    """The same options, for another command's line."""
    listed = ((name, item) for name, value in given.items() for item in (value if isinstance(value, list) else [value]))
    return [f"--{name.replace('_', '-')}={item}" for name, item in listed]
