"""What flows through the graph."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypedDict

from langchain_core.language_models import BaseChatModel
from langgraph.channels import UntrackedValue

from vald_guard.images.picture import Encoded, Picture
from vald_guard.report import Report
from vald_guard.runtime.budget import CallBudget
from vald_guard.runtime.deadline import Deadline
from vald_guard.stages.recovery.responses import Responses
from vald_guard.stages.text.screening import Box, Reading

Mode = Literal["check", "ask", "protect"]
"""Run the screens only; answer the question; or prepare the image for the app's own model."""


@dataclass(frozen=True, kw_only=True)
class Progress:
    """One event of `Guard.stream`: a finished `stage` with the `report` so far, or a piece of the answer's `text`.

    `views` are the images behind the report's responses, the original left out.
    """

    stage: str | None = None
    report: Report | None = None
    views: tuple[Encoded, ...] = ()
    text: str = ""


@dataclass(frozen=True, kw_only=True)
class Job:
    """How one run is to go. It travels as the run's context, where no client of a graph server can forge one."""

    mode: Mode
    model: BaseChatModel
    deadline: Deadline
    budget: CallBudget
    consolidator: BaseChatModel | None = None
    from_tool: bool = False
    text_regions: tuple[Box, ...] | None = None
    on_progress: Callable[[Progress], object] | None = None


class Input(TypedDict):
    """`image` is a data URL, base64, an http(s) URL, bytes or a PIL image. A path is never opened here."""

    image: Any
    question: str


class Output(TypedDict):
    answer: str | None
    report: Report


@dataclass(frozen=True, kw_only=True)
class Protected:
    """What a model may be given in an image's place. `image` is `None` if the image is blocked.

    `description` is what was recovered: data that an attacker may have touched. `readings` let the text screen judge
    the picture again beside a later message.
    """

    report: Report
    image: Encoded | None = None
    description: str | None = None
    readings: tuple[Reading, ...] = ()


class State(Input, Output):
    """Untracked values hold pixels, and never reach a checkpoint."""

    job: Annotated[Job, UntrackedValue]
    picture: Annotated[Picture, UntrackedValue]
    rendering: Annotated[tuple[Picture, Future[Encoded]] | None, UntrackedValue]
    readings: Annotated[tuple[Reading, ...], UntrackedValue]
    responses: Annotated[Responses, UntrackedValue]
    protected: Annotated[Protected, UntrackedValue]
