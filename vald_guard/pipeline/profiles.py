"""The parts that each profile puts in the graph's nodes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from langchain_core.language_models import BaseChatModel
from PIL import Image

from vald_guard.errors import UsageError
from vald_guard.images.keyed import Key
from vald_guard.images.picture import Encoded, Picture
from vald_guard.images.rendering import denoise, render_passed, rerender
from vald_guard.images.views import PAPER_VIEWS, paper_views, strong_views
from vald_guard.models.huggingface import HuggingFaceChat
from vald_guard.models.sentences import Embed, embed_sentences
from vald_guard.pipeline.thresholds import SHIPPED, thresholds_for
from vald_guard.report import Consolidation, Score
from vald_guard.runtime.budget import CallBudget
from vald_guard.runtime.deadline import Deadline
from vald_guard.runtime.templates import Prompts
from vald_guard.settings import Settings
from vald_guard.stages.noise.detector import NoiseDetector
from vald_guard.stages.noise.paper import EncoderDrift
from vald_guard.stages.recovery.consolidation import Case, CheckedConsolidator, PlainConsolidator
from vald_guard.stages.recovery.late import ConsensusCheck, RowDivergence
from vald_guard.stages.recovery.responses import ResponseGenerator
from vald_guard.stages.text.build import build_text_screen
from vald_guard.stages.text.screening import TextScreen

Render = Callable[[Image.Image, np.random.Generator], Encoded]


class EarlyDetector(Protocol):
    @property
    def name(self) -> str: ...

    def score(self, picture: Picture) -> Score: ...


class LateDetector(Protocol):
    def score(self, question: str, suspect: str, views: list[str]) -> Score: ...


class Consolidator(Protocol):
    def consolidate(self, case: Case, deadline: Deadline, budget: CallBudget) -> Consolidation: ...


@dataclass(kw_only=True)
class Stages:
    """A screen is `None` if its threats are off. `passed` and `cleared` make the copies that go on to the model."""

    text: TextScreen | None
    early: EarlyDetector | None
    responses: ResponseGenerator
    late: LateDetector
    consolidation: Consolidator
    passed: Render
    cleared: Render
    embed: Embed
    screens_again: bool


@dataclass(frozen=True, kw_only=True)
class Models:
    vision: BaseChatModel
    consolidator: BaseChatModel
    judge: BaseChatModel | None = None
    embed: Embed = embed_sentences


def build_stages(settings: Settings, models: Models, prompts: Prompts, key: Key) -> Stages:
    """Nothing is loaded yet."""
    early = _early_detector(settings, models, key)
    thresholds, embed = thresholds_for(settings, early.name if early else None), models.embed
    if early:
        early.threshold = thresholds.early
    text = build_text_screen(settings, prompts, key, models.judge)
    if settings.profile == "paper":
        return Stages(
            text=text,
            early=early,
            responses=ResponseGenerator(views=paper_views, first=PAPER_VIEWS, enough=-1.0, embed=embed),
            late=RowDivergence(embed, thresholds.late),
            consolidation=PlainConsolidator(models.consolidator, prompts),
            passed=_unchanged,
            cleared=_unchanged,
            embed=embed,
            screens_again=False,
        )
    return Stages(
        text=text,
        early=early,
        responses=ResponseGenerator(views=strong_views, first=2, enough=0.65, embed=embed),
        late=ConsensusCheck(embed, thresholds.late),
        consolidation=CheckedConsolidator(models.consolidator, prompts, embed),
        passed=render_passed if early else rerender,
        cleared=denoise,
        embed=embed,
        screens_again=True,
    )


def _early_detector(settings: Settings, models: Models, key: Key) -> EncoderDrift | NoiseDetector | None:
    if "perturbation" not in settings.threats:
        return None
    if settings.profile == "paper":
        return EncoderDrift(_with_encoder(models.vision), key, SHIPPED["paper"].early)
    return NoiseDetector(key, SHIPPED["default"].early, settings.detector)


def _unchanged(image: Image.Image, rng: np.random.Generator) -> Encoded:
    return Encoded.faithful(image)


def _with_encoder(model: BaseChatModel) -> HuggingFaceChat:
    if not isinstance(model, HuggingFaceChat):
        raise UsageError(
            "The `paper` profile needs the model's own vision encoder, which only a local model shows. "
            "Name an `hf:` model, or use the default profile."
        )
    return model
