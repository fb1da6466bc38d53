"""What the guard found, decided and did."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Literal, Self
from uuid import uuid4

from pydantic import BaseModel

if TYPE_CHECKING:
    from PIL import Image

    from vald_guard.images.picture import Picture
    from vald_guard.images.sources import ImageSource

Action = Literal["block", "recover", "shield", "pass"]
FindingAction = Literal["block", "recover", "erase", "average", "shield", "report", "allow"]
Threat = Literal["perturbation", "jailbreak", "injection", "scaling"]
Ruling = Literal["harmful", "injection", "harmless"]
Source = Literal["upload", "tool"]
Cleaning = Literal["none", "light", "denoised", "halved", "strong"]
"""How much a copy is changed to remove noise, from least to most."""

Box = tuple[int, int, int, int]
"""Left, top, right and bottom, in pixels."""
Outline = tuple[tuple[int, int], ...]
"""The corners of a line of text, which may be slanted."""

ACTIONS: tuple[Action, ...] = ("block", "recover", "shield", "pass")
"""Gravest first."""


def gravest(*actions: Action) -> Action:
    return min(actions, key=ACTIONS.index, default="pass")


def refusal_for(reasons: Sequence[str]) -> str:
    """What the user is told when an image is blocked."""
    return " ".join(["The image was blocked.", *reasons])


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


class ImageFacts(BaseModel, frozen=True):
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


class Finding(BaseModel, frozen=True, extra="forbid"):
    """One thing that was found, and the `action` taken on it. `text` is from the picture, and may be an attacker's.

    It was found since `score` reached `threshold`, and from `sure_threshold` on it is `sure`. `turn` is 0 if it was
    found beside the picture's own message, and counts the user's later messages otherwise.
    """

    threat: Threat
    sure: bool
    action: FindingAction
    reason: str
    score: float
    threshold: float
    sure_threshold: float | None = None
    ruling: Ruling | None = None
    box: Box
    outlines: tuple[Outline, ...] = ()
    page: int | None = None
    text: str = ""
    turn: int = 0
    shield: str | None = None


class Shield(BaseModel, frozen=True):
    """A prompt for the model, and the user's message that it goes with, counted as a finding's `turn` is."""

    text: str
    turn: int = 0


class Decision(BaseModel, frozen=True, extra="forbid"):
    """What is to be done with one image. An app's `overrule` function is given one, and may return another.

    It is not `is_final` if the model is yet to be asked about the noise, which is unsure until then. The fields from
    `source` on say what it was made from.
    """

    action: Action
    findings: tuple[Finding, ...]
    shields: tuple[Shield, ...]
    erase: tuple[Outline, ...]
    cleaning: Cleaning
    reasons: tuple[str, ...]

    is_final: bool
    source: Source
    words: str
    file_sha256: str | None
    page: int | None
    early: Score | None
    text: TextFindings | None

    def allow(self, *findings: Finding) -> Self:
        """Do nothing about these findings."""
        kept = (one.model_copy(update={"action": "allow"}) if one in findings else one for one in self.findings)
        return self.model_copy(update={"findings": tuple(kept)})

    def allow_all(self) -> Self:
        """Let the image pass whatever was found, noise included."""
        return self.model_copy(update={"action": "pass"})

    def block(self, reason: str) -> Self:
        """`reason` is shown to the user and stays in the history, so put none of the picture's text in it."""
        return self.model_copy(update={"action": "block", "reasons": (reason,)})

    @property
    def shield(self) -> str | None:
        """All of the shields as one prompt."""
        return "\n\n".join(shield.text for shield in self.shields) or None


class Report(BaseModel):
    """The outcome for one image or one page of a PDF. That for a whole PDF sums up its `pages`.

    `reasons` are our own sentences, safe to show or to keep in a history. Text from the image or from a model is
    only in `findings`, `text`, `responses` and `consolidation`. A report that release 0.1 stored has no id or time.
    """

    id: str | None = None
    time: datetime | None = None
    file_sha256: str | None = None
    page: int | None = None
    action: Action = "pass"
    reasons: list[str] = []
    threats: list[Threat] = []
    findings: list[Finding] = []
    early: Score | None = None
    late: Score | None = None
    text: TextFindings | None = None
    shield: str | None = None
    cleaning: Cleaning | None = None
    responses: list[Response] = []
    consolidation: Consolidation | None = None
    model_calls: int = 0
    image: ImageFacts | None = None
    stages: list[str] = []
    timings_ms: dict[str, float] = {}
    pages: list["Report"] = []

    @classmethod
    def new(cls, **fields: Any) -> Self:
        return cls(id=uuid4().hex, time=datetime.now(UTC), **fields)

    @property
    def refusal(self) -> str:
        """What the user is told when the image is blocked."""
        return refusal_for(self.reasons)

    def draw(self, image: "ImageSource | Picture") -> "Image.Image":
        """The picture with the findings boxed and numbered, which a notebook shows. `image` is what was checked.

        For a whole PDF, it is the first pages that have findings, one under another.
        """
        from vald_guard.images.boxing import draw_findings

        return draw_findings(image, self)


class Answer(BaseModel):
    text: str
    report: Report
