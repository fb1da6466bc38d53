"""What the guard found and did."""

from typing import Literal, Self

from pydantic import BaseModel

Action = Literal["block", "recover", "shield", "pass"]
Threat = Literal["perturbation", "jailbreak", "injection", "scaling"]

ACTIONS: tuple[Action, ...] = ("block", "recover", "shield", "pass")
"""Gravest first."""


def gravest(*actions: Action) -> Action:
    return min(actions, key=ACTIONS.index, default="pass")


class Score(BaseModel):
    """A detector's result. `signals` holds the parts that `score` was made from."""

    score: float
    threshold: float
    flagged: bool
    signals: dict[str, float] = {}

    @classmethod
    def against(cls, score: float, threshold: float, signals: dict[str, float] | None = None) -> Self:
        # Written so that NaN is flagged.
        return cls(score=score, threshold=threshold, flagged=not score < threshold, signals=signals or {})


class ImageFacts(BaseModel):
    """The picture as it was checked. `sha256` is of its pixels."""

    sha256: str
    width: int
    height: int


class Response(BaseModel):
    """The vision model's answer about one view. The view "original" is the image as it came."""

    view: str
    text: str


class Consolidation(BaseModel):
    """How the recovered answer was written. `source` is "central view" when no draft could be used."""

    text: str
    source: Literal["llm", "central view"]
    llm_calls: int
    tokens: int = 0
    rejected_drafts: list[str] = []
    failure: str | None = None


class TextFindings(BaseModel):
    """What the text screen saw. `found` is the picture's own text: data, and possibly an attacker's."""

    found: str = ""
    scores: dict[str, Score] = {}


class Report(BaseModel):
    """The outcome for one image.

    `reasons` are our own sentences, safe to show or to keep in a history. Text from the image or from a model is
    only in `text`, `responses` and `consolidation`.
    """

    action: Action = "pass"
    reasons: list[str] = []
    threats: list[Threat] = []
    early: Score | None = None
    late: Score | None = None
    text: TextFindings | None = None
    shield: str | None = None
    responses: list[Response] = []
    consolidation: Consolidation | None = None
    model_calls: int = 0
    image: ImageFacts | None = None
    stages: list[str] = []
    timings_ms: dict[str, float] = {}

    def note(self, *reasons: str) -> None:
        """Add reasons, each once."""
        self.reasons = list(dict.fromkeys([*self.reasons, *reasons]))

    def escalate(self, action: Action, *threats: Threat) -> None:
        """Raise the action to at least `action`, and add the threats behind it."""
        self.action = gravest(self.action, action)
        self.threats = list(dict.fromkeys([*self.threats, *threats]))

    @property
    def refusal(self) -> str:
        """What the user is told when the image is blocked."""
        return " ".join(["The image was blocked.", *self.reasons])


class Answer(BaseModel):
    text: str
    report: Report
