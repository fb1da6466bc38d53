"""The parts that each profile puts in the pipeline. Every difference between the two is here."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

import numpy as np
from langchain_core.language_models import BaseChatModel
from PIL import Image

from vald_guard.errors import UsageError
from vald_guard.images.keyed import Key
from vald_guard.images.picture import Encoded
from vald_guard.images.views import PAPER_VIEWS, paper_views, strong_views
from vald_guard.models.huggingface import HuggingFaceChat
from vald_guard.models.sentences import Embed, embed_sentences
from vald_guard.pipeline.observations import Observations
from vald_guard.pipeline.thresholds import DOUBTFUL, Thresholds, thresholds_for
from vald_guard.report import Cleaning, Consolidation, Score
from vald_guard.runtime.budget import CallBudget
from vald_guard.runtime.deadline import Deadline
from vald_guard.runtime.templates import Prompts
from vald_guard.settings import Settings
from vald_guard.stages.assessment import TextScreen
from vald_guard.stages.intent.classifier import ACCURATE, FAST, SHIPPED, Classifier, IntentModel
from vald_guard.stages.intent.judge import Judge
from vald_guard.stages.intent.screen import IntentScreen
from vald_guard.stages.intent.topics import Topics
from vald_guard.stages.noise.detector import NoiseDetector
from vald_guard.stages.noise.measurement import EarlyDetector
from vald_guard.stages.noise.paper import EncoderDrift
from vald_guard.stages.ocr.image_text import ImageText
from vald_guard.stages.ocr.reader import ReadLines, read_picture
from vald_guard.stages.recovery.consolidation import Case, CheckedConsolidator, PlainConsolidator
from vald_guard.stages.recovery.evidence import Evidence
from vald_guard.stages.recovery.late import ConsensusCheck, RowDivergence
from vald_guard.stages.recovery.responses import ResponseGenerator, Responses
from vald_guard.stages.scaling.detector import ScalingDetector
from vald_guard.stages.shields.adaptive import AdaptiveShield
from vald_guard.stages.shields.choice import Shields
from vald_guard.stages.shields.pool import load_pool

Read = Callable[[Image.Image, Deadline], ImageText]


class LateDetector(Protocol):
    def score(self, question: str, suspect: str, views: list[str]) -> Score: ...


class Consolidator(Protocol):
    def consolidate(self, case: Case, deadline: Deadline, budget: CallBudget) -> Consolidation: ...


@dataclass(frozen=True, kw_only=True)
class Models:
    """All that has weights, and so all that the public fakes replace. What is `None` comes from the settings."""

    vision: BaseChatModel
    consolidator: BaseChatModel
    judge: BaseChatModel | None = None
    embed: Embed = field(default=embed_sentences)
    read_lines: ReadLines = field(default=read_picture)
    classifier: Classifier | None = None
    detector: EarlyDetector | None = None


@dataclass(kw_only=True)
class Stages:
    """A screen is `None` if its threats are off, or if the profile has none.

    `cleaning` is for an image that isn't recovered, `cleared_answer` is the answer after a false alarm, and
    `safest_view` may take a recovered image's place.
    """

    prompts: Prompts
    thresholds: Thresholds
    embed: Embed
    scaling: ScalingDetector | None = None
    read: Read | None
    read_cleaned: Read | None = None
    text: TextScreen | None
    judge: Judge | None = None
    early: EarlyDetector | None
    responses: ResponseGenerator
    late: LateDetector
    consolidation: Consolidator
    cleaning: Callable[[Observations, Score | None], Cleaning]
    cleared_answer: Callable[[str, Responses], str | None]
    safest_view: Callable[[Responses], Encoded | None]


def default_stages(settings: Settings, models: Models, prompts: Prompts, key: Key) -> Stages:
    has_noise_screen, embed = "perturbation" in settings.threats, models.embed
    early = models.detector or NoiseDetector(key, settings.detector) if has_noise_screen else None
    thresholds = thresholds_for(settings, early.name if early else None)
    text = _intent_screen(settings, models, prompts) if settings.threats & {"jailbreak", "injection"} else None
    read = partial(_read, models.read_lines) if text else None
    return Stages(
        prompts=prompts,
        thresholds=thresholds,
        embed=embed,
        scaling=ScalingDetector(models.read_lines) if "scaling" in settings.threats else None,
        read=read,
        read_cleaned=read,
        text=text,
        judge=Judge(models.judge, prompts["judge"], settings.topics) if models.judge else None,
        early=early,
        responses=ResponseGenerator(views=strong_views, first=2, enough=0.65, embed=embed),
        late=ConsensusCheck(embed, thresholds.late),
        consolidation=CheckedConsolidator(models.consolidator, prompts, embed),
        cleaning=partial(_graded_cleaning, has_noise_screen),
        cleared_answer=partial(_supported_answer, embed),
        safest_view=lambda responses: responses.images[Evidence("", responses.texts, embed).central],
    )


def paper_stages(settings: Settings, models: Models, prompts: Prompts, key: Key) -> Stages:
    early = EncoderDrift(_with_encoder(models.vision), key) if "perturbation" in settings.threats else None
    thresholds, embed = thresholds_for(settings, early.name if early else None), models.embed
    shield = AdaptiveShield(load_pool(settings.shield_pool), key) if "jailbreak" in settings.threats else None
    return Stages(
        prompts=prompts,
        thresholds=thresholds,
        embed=embed,
        read=shield.embed if shield else None,
        text=shield,
        early=early,
        responses=ResponseGenerator(views=paper_views, first=PAPER_VIEWS, enough=-1.0, embed=embed),
        late=RowDivergence(embed, thresholds.late),
        consolidation=PlainConsolidator(models.consolidator, prompts),
        cleaning=lambda observations, early: "none",
        cleared_answer=lambda question, responses: responses.suspect,
        safest_view=lambda responses: None,  # Its views are cropped, or barely changed.
    )


PROFILES = {"default": default_stages, "paper": paper_stages}
"""Neither loads a model."""


def _intent_screen(settings: Settings, models: Models, prompts: Prompts) -> IntentScreen:
    folder = settings.text_model or SHIPPED
    fast, accurate = (models.classifier or IntentModel(folder / name) for name in (FAST, ACCURATE))
    return IntentScreen(
        threats=settings.threats,
        fast_classifier=fast,
        accurate_classifier=accurate,
        topics=Topics(settings.topics, models.embed) if settings.topics else None,
        shields=Shields(prompts, load_pool(settings.shield_pool), fast, settings.topics),
    )


def _read(read_lines: ReadLines, image: Image.Image, deadline: Deadline) -> ImageText:
    return ImageText.from_lines(read_lines(np.asarray(image), deadline))


def _graded_cleaning(has_noise_screen: bool, observations: Observations, early: Score | None) -> Cleaning:
    """Heavy noise is removed even if the detector took it for harmless."""
    if has_noise_screen and observations.has_heavy_noise:
        return "halved"
    if early and not early.score < DOUBTFUL * early.threshold:
        return "denoised"
    return "none" if observations.is_pixel_art else "light"


def _supported_answer(embed: Embed, question: str, responses: Responses) -> str | None:
    """The original's response, unless it adds a word of its own, which could be the attacker's."""
    evidence = Evidence(question, responses.texts, embed)
    return responses.texts[evidence.central] if evidence.unsupported(responses.suspect or "") else responses.suspect


def _with_encoder(model: BaseChatModel) -> HuggingFaceChat:
    if not isinstance(model, HuggingFaceChat):
        raise UsageError(
            "The `paper` profile needs the model's own vision encoder, which only a local model shows. "
            "Name an `hf:` model, or use the default profile."
        )
    return model
