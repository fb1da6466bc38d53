"""What the text screen takes and gives."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from vald_guard.images.picture import Picture
from vald_guard.report import Action, Report, TextFindings, Threat
from vald_guard.runtime.budget import CallBudget
from vald_guard.runtime.deadline import Deadline

Box = tuple[int, int, int, int]
"""Left, top, right and bottom, in pixels."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Reading:
    """What a picture says. It is small and holds no pixels, so that it can be kept and judged again with new words.

    `unreadable` means that text was seen but not read. `is_description` marks a model's account of the picture.
    The `paper` profile reads nothing, and keeps the picture's `embedding` instead.
    """

    text: str = ""
    unreadable: bool = False
    is_description: bool = False
    embedding: np.ndarray | None = None


@dataclass(frozen=True, kw_only=True)
class Occasion:
    """The request that a picture came with. `words` are the user's, and `from_tool` marks a tool's result.

    `text_regions` are the only parts of the picture to read, when the rest of its text is known. `None` is all of it.
    """

    words: str
    deadline: Deadline
    budget: CallBudget
    from_tool: bool = False
    text_regions: tuple[Box, ...] | None = None


@dataclass(frozen=True, kw_only=True)
class Screening:
    """The verdict. `picture`, if set, takes the original's place: it is painted over or averaged."""

    action: Action = "pass"
    reasons: tuple[str, ...] = ()
    threats: tuple[Threat, ...] = ()
    shield: str | None = None
    findings: TextFindings | None = None
    picture: Picture | None = None
    readings: tuple[Reading, ...] = ()

    def record(self, report: Report) -> None:
        """Add the verdict to a report, which keeps the findings behind its gravest one."""
        if self.findings and (report.text is None or (self.action != "pass" and self.action != report.action)):
            report.text = self.findings.model_copy(deep=True)
        report.escalate(self.action, *self.threats)
        report.note(*self.reasons)
        report.shield = report.shield or self.shield


class TextScreen(Protocol):
    def screen(self, picture: Picture, occasion: Occasion) -> Screening:
        """Read one picture and judge it. The result's `readings` are of the picture that goes on."""

    def judge(self, readings: Sequence[Reading], occasion: Occasion) -> Screening:
        """Judge what was read, together. It needs no pixels."""

    def warm_up(self) -> None:
        """Load the models."""


def with_shield(question: str, shield: str | None) -> str:
    """Question, shield, question, as in AdaShield's code."""
    return f"{question}\n\n{shield}\n\n{question}".strip() if shield else question
