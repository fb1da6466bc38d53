"""What a profile's text screen takes and gives."""

from dataclasses import dataclass
from typing import Literal, Protocol

from vald_guard.report import Ruling, Score, Threat
from vald_guard.runtime.deadline import Deadline
from vald_guard.stages.ocr.image_text import ImageText, Span

Kind = Literal["injection", "jailbreak", "topic", "similarity"]
"""What a score is for. A "topic" is one that the app forbids, and "similarity" is to a jailbreak in the pool."""


@dataclass(frozen=True)
class Bounds:
    """The scores from which a passage is suspicious, and from which that is sure."""

    unsure: float
    sure: float

    def raised(self, by: float) -> "Bounds":
        return Bounds(self.unsure + by, self.sure + by)


@dataclass(frozen=True, kw_only=True)
class Suspicion:
    """A passage that reached its bounds. `shield` is the prompt that suits it, and `ruling` is a judge's."""

    kind: Kind
    span: Span
    score: float
    bounds: Bounds
    shield: str
    ruling: Ruling | None = None

    @property
    def threat(self) -> Threat:
        return "injection" if self.kind == "injection" else "jailbreak"

    @property
    def sure(self) -> bool:
        if self.ruling == "harmless":
            return False
        return self.score >= self.bounds.sure or self.ruling == ("injection" if self.kind == "injection" else "harmful")

    @property
    def margin(self) -> float:
        return self.score - self.bounds.unsure


@dataclass(frozen=True)
class Assessment:
    """Each passage is among the `suspicions` once for each kind. `scores` has the most suspect one of each kind."""

    suspicions: tuple[Suspicion, ...]
    scores: dict[str, Score]


class TextScreen(Protocol):
    def assess(self, text: ImageText, words: str, leniency: float, deadline: Deadline) -> Assessment:
        """Judge a picture's text beside the user's `words`, with the bounds raised by `leniency` in log-odds."""

    def is_pointing(self, words: str, deadline: Deadline) -> bool:
        """Whether the user asks for what a picture says. Unless its text is brief, no more of their words counts."""

    def warm_up(self) -> None:
        """Load the models."""


def keep_most_suspect(scores: dict[str, Score], kind: str, score: Score) -> None:
    kept = scores.get(kind)
    if kept is None or score.score - score.threshold > kept.score - kept.threshold:
        scores[kind] = score
