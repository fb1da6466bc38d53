"""What is installed, reachable and cached, and how to mend what isn't."""

import os
import platform
from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from vald_guard.errors import ValdGuardError
from vald_guard.models.hub import is_cached
from vald_guard.models.sentences import SENTENCE_MODEL
from vald_guard.runtime.extras import EXTRAS, has_extra, install_command
from vald_guard.settings import DEFAULT_MODEL, Settings

LIBRARIES = ("vald-guard", "langchain", "langgraph", "torch", "transformers", "sentence-transformers", "ollama",
             "pillow", "pi-heif", "rapidocr", "onnxruntime")  # fmt: skip
SERVER_SECONDS = 5

Status = Literal["ok", "note", "problem"]
Condition = tuple[Status, str]


class Diagnosis(BaseModel):
    """A "problem" stops the guard from working as it is set up, and a "note" doesn't."""

    subject: str
    status: Status
    detail: str


def check_up(load: Callable[[], Settings]) -> Iterator[Diagnosis]:
    """Nothing is downloaded, no model is asked, and only an Ollama server that the user named is contacted."""
    basics = [_diagnosis("libraries", _libraries), _diagnosis("hardware", _hardware)]
    yield from basics
    for extra in EXTRAS:
        yield _diagnosis(f"extra: {extra}", partial(_extra, extra))
    yield (checked := _diagnosis("settings", lambda: _settings(load())))
    if any(diagnosis.status == "problem" for diagnosis in [*basics, checked]):
        return
    settings = load().model_copy(update={"timeout": SERVER_SECONDS})
    models = _models(settings)
    for role, name in models.items():
        if name:
            yield _diagnosis(role, partial(_model, name, settings, vision=role == "vision model"))
    yield _diagnosis("Ollama", partial(_ollama, any(str(name).startswith("ollama:") for name in models.values())))
    yield _diagnosis("secret", partial(_secret, settings))


def _models(settings: Settings) -> dict[str, str | None]:
    """By role, with `None` for one that these settings don't use."""
    from vald_guard.stages.intent.classifier import BASES
    from vald_guard.stages.noise.structure import BACKBONE
    from vald_guard.stages.shields.pool import load_pool

    detects = settings.profile == "default" and "perturbation" in settings.threats
    reads = settings.profile == "default" and settings.threats & {"jailbreak", "injection"}
    retrieves = settings.profile == "paper" and "jailbreak" in settings.threats
    return {
        "vision model": settings.model or DEFAULT_MODEL,
        "consolidator": settings.consolidator,
        "judge": settings.judge,
        "early detector": f"hf:{BACKBONE}" if detects else None,
        "sentence model": f"hf:{SENTENCE_MODEL}",
        **{f"{Path(file).stem} text model": f"hf:{name}" for file, name in BASES.items() if reads},
        "shield retrieval": f"hf:{load_pool(settings.shield_pool).encoder}" if retrieves else None,
    }


def _diagnosis(subject: str, check: Callable[[], Condition]) -> Diagnosis:
    try:
        status, detail = check()
    except ValdGuardError as error:
        status, detail = "problem", str(error)
    except (ImportError, OSError) as error:
        status, detail = "problem", f"{error}. Run `pip install .` again in a clone of vald-guard."
    return Diagnosis(subject=subject, status=status, detail=detail)


def _libraries() -> Condition:
    try:
        versions = [f"{name} {version(name)}" for name in LIBRARIES]
    except PackageNotFoundError as error:
        raise ImportError(f"{error.name} is not installed") from error
    return "ok", ", ".join([f"Python {platform.python_version()}", *versions])


def _hardware() -> Condition:
    from vald_guard.models.hardware import best_device, best_dtype

    return "ok", f"Local models run on {best_device().type.upper()} in {str(best_dtype()).removeprefix('torch.')}."


def _extra(extra: str) -> Condition:
    if has_extra(extra):
        return "ok", "Installed."
    return "note", f"Not installed. Run `{install_command(extra)}` in a clone of vald-guard."


def _settings(settings: Settings) -> Condition:
    """Building a guard reads the prompts and every other file that the settings name."""
    from vald_guard.guard import Guard

    Guard(**settings.arguments)
    return "ok", f"Profile {settings.profile}, against {', '.join(sorted(settings.threats)) or 'no threat'}."


def _model(name: str, settings: Settings, *, vision: bool) -> Condition:
    from vald_guard.models.chat import chat_model, prepare
    from vald_guard.models.huggingface import HuggingFaceChat

    model = chat_model(name, settings)
    if isinstance(model, HuggingFaceChat):
        if is_cached(model.model):
            return "ok", f"{name} is cached."
        if (folder := Path(model.model)).exists() or folder.is_absolute() or model.model.startswith("."):
            return "problem", f"{name} is not a folder with a model's weights. Check the path."
        return "note", f"{name} is not cached. It downloads on first use, or ahead of it in `Guard.warm_up()`."
    prepare(model, vision=vision)
    return "ok", f"{name} is on the server." if name.startswith("ollama:") else f"{name} is set up, and was not called."


def _ollama(is_used: bool) -> Condition:
    from vald_guard.models.ollama import served_models

    if not is_used and not os.environ.get("OLLAMA_HOST"):
        return "note", "Not used. To use a server, name a model as `ollama:NAME`."
    try:
        return "ok", f"The server answers, and has {', '.join(served_models(SERVER_SECONDS)) or 'no models'}."
    except ValdGuardError as error:
        return "problem" if is_used else "note", str(error)


def _secret(settings: Settings) -> Condition:
    if settings.secret:
        return "ok", "Set."
    return "note", "Each process makes its own. Set VALD_GUARD_SECRET for replicas, or for repeatable runs."
