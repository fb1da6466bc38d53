"""What flows through the graph."""

from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Annotated, Any, TypedDict

from langgraph.channels import UntrackedValue

from vald_guard.images.picture import Encoded, LazyPicture
from vald_guard.pipeline.observations import CopyRecord, Edits, Observations, Recovery
from vald_guard.pipeline.request import Request
from vald_guard.report import Decision, Report, Shield
from vald_guard.stages.recovery.responses import Responses


class Input(TypedDict):
    """`image` is a data URL, base64, an http(s) URL, bytes or a PIL image. A path is never opened here."""

    image: Any
    question: str


class Output(TypedDict):
    answer: str | None
    report: Report


@dataclass(frozen=True, kw_only=True)
class Protected:
    """What a model may be given in an image's place. There is no `image` if it is blocked, or can stay as it is.

    `captions` and a PDF's `page_text` go after the image, and quote anything that an attacker may have touched.
    `description` is the recovered one alone. It is not `is_final` if a failure shaped it, so that another try may give
    better.

    A whole PDF has `pages` in the place of all that, and a `pdf` that is rebuilt from them unless one is blocked.
    """

    report: Report
    image: Encoded | None = None
    captions: tuple[str, ...] = ()
    page_text: str | None = None
    description: str | None = None
    shields: tuple[Shield, ...] = ()
    record: CopyRecord | None = None
    is_final: bool = True
    pages: tuple["Protected", ...] = ()
    pdf: Encoded | None = None

    @property
    def parts(self) -> list[Encoded | str]:
        """The copy and the texts after it, in the order in which a model gets them."""
        return [self.image, *self.captions, *filter(None, [self.page_text])] if self.image else []


@dataclass(kw_only=True)
class Check:
    """One image's way through the graph. Each node adds to it. `identity` stands for its pixels in the caches."""

    request: Request
    picture: LazyPicture
    identity: str
    observations: Observations
    recovery: Recovery | None = None
    responses: Responses = field(default_factory=Responses)
    decision: Decision | None = None
    likely_copy: tuple[Edits, Future[Encoded]] | None = None
    viewed: Edits | None = None
    """The edits that the picture had when its views were made."""
    delivered: Edits | None = None
    copy_note: str | None = None
    stage: str = "intake"
    blank_report: Report = field(default_factory=Report.new)
    timings_ms: dict[str, float] = field(default_factory=dict)

    @property
    def decided(self) -> Decision:
        assert self.decision
        return self.decision


class State(Input, Output):
    """Untracked values hold pixels, and never reach a checkpoint."""

    check: Annotated[Check, UntrackedValue]
    protected: Annotated[Protected, UntrackedValue]
