"""Guards whose results can be cached from one run to the next."""

from importlib.metadata import version
from typing import Any

from langchain_core.language_models import BaseChatModel

from vald_guard.guard import Guard
from vald_guard.pipeline.thresholds import SHIPPED
from vald_guard.settings import load_settings

LAB_SECRET = "lab"


def repeatable_guard(**arguments: Any) -> Guard:
    """A guard with the user's secret or, failing that, a fixed one. No attack of ours reads either."""
    has_secret = load_settings(arguments.get("config")).secret is not None
    return Guard(**arguments, secret=None if has_secret else LAB_SECRET)


def setup_of(guard: Guard) -> object:
    """All that a guard's results depend on."""
    settings = guard.settings
    return [
        revision_of(guard),
        [identity_of(model) for model in (guard.models.vision, guard.models.consolidator)],
        settings.model_dump(mode="json", exclude={"secret", "threats", "timeout"}),
        sorted(settings.threats),
        [guard.prompts[name].source for name in guard.prompts.names],
        [file and file.read_bytes() for file in (settings.calibration, settings.shield_pool)],
        [file.stat().st_mtime_ns for file in sorted(settings.text_model.iterdir())] if settings.text_model else [],
        guard.stages.early and guard.stages.early.name,
        SHIPPED[settings.profile].model_dump(),
    ]


def revision_of(guard: Guard) -> object:
    """All that a guard's views depend on."""
    return [version("vald-guard"), guard.key.sign("lab", "")]


def identity_of(model: BaseChatModel) -> object:
    names = [getattr(model, name, None) for name in ("model", "model_name", "num_predict", "temperature")]
    return [type(model).__name__, names, model._identifying_params]
