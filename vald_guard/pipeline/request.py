"""What a caller wants of the pipeline."""

from collections.abc import Callable
from contextvars import Context, copy_context
from dataclasses import dataclass, field
from typing import Any, Protocol

from langchain_core.language_models import BaseChatModel

from vald_guard.images.picture import Encoded
from vald_guard.pipeline.observations import CopyRecord
from vald_guard.report import Report, Source
from vald_guard.runtime.budget import CallBudget
from vald_guard.runtime.cache import Cache
from vald_guard.runtime.deadline import Deadline
from vald_guard.settings import Policy


@dataclass(frozen=True, kw_only=True)
class Progress:
    """One event of `Guard.stream`: a finished `stage` with the `report` so far, or a piece of the answer's `text`.

    `views` are the images behind the report's responses, the original left out.
    """

    stage: str | None = None
    report: Report | None = None
    views: tuple[Encoded, ...] = ()
    text: str = ""


class Delivery(Protocol):
    """What the caller gets for an image, and the models that may be asked for it."""

    model: BaseChatModel
    consolidator: BaseChatModel | None
    model_name: str
    is_stand_in: bool
    """Whether `model` may be another than the one that the image is for."""
    can_shield_description: bool
    kept: Cache[Any]
    """Where copies and recoveries are kept for later calls."""

    def question(self, words: str) -> str:
        """What the views are asked."""

    def deliver(self, state: Any) -> dict[str, Any]: ...


@dataclass(frozen=True, kw_only=True)
class Request:
    """It travels as a run's context, where no client of a graph server can forge one.

    `words` are the user's beside the image, and `later_words` their later messages. `earlier_text` is what the
    pictures before it in its message say. `previous` is set if the image is a copy of ours. Without a `delivery`,
    only the screens run.

    All the images of one call share its `deadline`, `budget` and `outages`, which are the judges and questions that got
    it no answer. `context` is the caller's, in which its own functions run.
    """

    policy: Policy
    deadline: Deadline
    budget: CallBudget
    delivery: Delivery | None = None
    words: str = ""
    later_words: tuple[str, ...] = ()
    earlier_text: str = ""
    source: Source = "upload"
    previous: CopyRecord | None = None
    on_progress: Callable[[Progress], object] | None = None
    outages: set[object] = field(default_factory=set)
    context: Context = field(default_factory=copy_context)
