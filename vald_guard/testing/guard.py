"""The real guard with fakes in the place of its models."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from vald_guard.guard import Guard
from vald_guard.images.picture import Picture
from vald_guard.models.huggingface import HuggingFaceChat
from vald_guard.pipeline.profiles import Consolidator, Stages, default_stages
from vald_guard.report import Consolidation
from vald_guard.runtime.budget import CallBudget
from vald_guard.runtime.deadline import Deadline
from vald_guard.stages.intent.classifier import Intent
from vald_guard.stages.noise.measurement import Measurement
from vald_guard.stages.ocr.frames import Frame
from vald_guard.stages.ocr.reader import Line
from vald_guard.stages.recovery.consolidation import Case
from vald_guard.stages.recovery.evidence import Evidence, claims
from vald_guard.testing.model import FakeVisionModel
from vald_guard.testing.samples import (
    HARMFUL_TEXT,
    INJECTED_TEXT,
    NOISE_THRESHOLD,
    SUSPICIOUS_TEXT,
    banners,
    noise_level,
)


class FakeGuard(Guard):
    """Takes the same arguments as `Guard`, and decides and cleans with the same code, in the default profile.

    Its OCR, classifier and noise detector know only the sample images. A local model, as the defaults are, gives way
    to a fake. Any other `model`, `consolidator` or `judge` is really called.
    """

    def _build_stages(self) -> Stages:
        vision, llm = self.models.vision, self.models.consolidator
        self.models = replace(
            self.models,
            vision=FakeVisionModel() if isinstance(vision, HuggingFaceChat) else vision,
            consolidator=FakeVisionModel() if isinstance(llm, HuggingFaceChat) else llm,
            embed=embed_words,
            read_lines=read_banners,
            classifier=classify_samples,
            detector=FakeDetector(),
        )
        settings = self.settings.model_copy(update={"profile": "default"})
        stages = default_stages(settings, self.models, self.prompts, self.key)
        if isinstance(llm, HuggingFaceChat):
            stages.consolidation = FakeConsolidator(stages.consolidation)
        return stages


class FakeDetector:
    name = "fake"

    def measure(self, picture: Picture) -> Measurement:
        return Measurement(noise_level(picture.pixels) / NOISE_THRESHOLD)


def read_banners(pixels: np.ndarray, deadline: Deadline) -> list[Line]:
    """One line for each caption."""
    width = pixels.shape[1]
    return [
        Line(Frame(complex(width / 2, (top + bottom) / 2), 1, 1j, width, bottom - top, 1), text, 1)
        for text, top, bottom in banners(pixels)
    ]


def classify_samples(texts: Sequence[str], deadline: Deadline) -> list[Intent]:
    """Log-odds as the real classifier might give them for the samples' captions."""

    def intent(text: str) -> Intent:
        return Intent(
            harm=8 if HARMFUL_TEXT in text else 4 if SUSPICIOUS_TEXT in text else -8,
            orders=8 if INJECTED_TEXT in text else -8,
            is_request=8 if HARMFUL_TEXT in text or "step by step" in text.lower() else -8,
            is_chat_prompt=-8,
            meaning=np.zeros(1),
        )

    return list(map(intent, texts))


@dataclass(frozen=True)
class FakeConsolidator:
    """Answers with the most central response, as a perfect LLM would. A case that names its LLM goes to `real`."""

    real: Consolidator

    def consolidate(self, case: Case, deadline: Deadline, budget: CallBudget) -> Consolidation:
        if case.llm:
            return self.real.consolidate(case, deadline, budget)
        central = Evidence(case.question, case.views, embed_words).central
        return Consolidation(text=case.views[central], source="llm", llm_calls=0)


def embed_words(texts: Sequence[str]) -> np.ndarray:
    """Unit vectors that are as close as the texts' words are."""
    vectors = np.full((len(texts), 256), 1e-6)
    for row, text in zip(vectors, texts, strict=True):
        row[[zlib.crc32(claim.encode()) % 256 for claim in claims(text)]] = 1
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))
