"""From a conversation to the messages that a model may be sent, or to a block. Every integration is a layer over it."""

import asyncio
import inspect
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage

from vald_guard.errors import UsageError
from vald_guard.guard import Guard
from vald_guard.messages.dialects import Dialect
from vald_guard.messages.inspection import Inspection
from vald_guard.messages.review import Review
from vald_guard.messages.shapes import Kind
from vald_guard.messages.verdicts import Verdict, verdict_on
from vald_guard.messages.walking import attachments
from vald_guard.report import Report
from vald_guard.runtime.deadline import Deadline, in_background

OnAttack = Literal["recover", "block"]
Mode = Literal["enforce", "monitor"]
OnReport = Callable[[Report], object]


@dataclass(frozen=True, kw_only=True)
class GuardedMessages:
    """`messages` are safe for a model. With a `refusal` the turn ends, and that is what the user is told.

    `news` are the reports that no earlier call in the conversation has told of.
    """

    messages: list[BaseMessage]
    verdict: Verdict
    refusal: str | None = None
    news: list[Report] = field(default_factory=list)


class ConversationGuard:
    """A guard, and what an app wants done with its findings. Threads and tasks can share one.

    `dialect` is the form of the blocks that it writes. With `signs`, it knows them when they come back.
    """

    def __init__(
        self,
        guard: Guard | None = None,
        *,
        on_attack: OnAttack = "recover",
        mode: Mode = "enforce",
        allow_unchecked: Collection[Kind] = (),
        on_report: OnReport | None = None,
        dialect: Dialect = "langchain",
        signs: bool = False,
    ) -> None:
        self._allowed = frozenset[Any]([allow_unchecked] if isinstance(allow_unchecked, str) else allow_unchecked)
        _require("on_attack", [on_attack], get_args(OnAttack))
        _require("mode", [mode], get_args(Mode))
        _require("allow_unchecked", self._allowed, get_args(Kind))
        if inspect.iscoroutinefunction(on_report):
            raise UsageError("`on_report` is called, not awaited. Pass a plain function, which may start a task.")
        if not isinstance(guard, Guard | None):
            raise UsageError(f"`guard` is a {type(guard).__name__}. Pass a `Guard`, as in `Guard(model=...)`.")
        self.guard = guard or Guard()
        self._on_attack, self._enforces, self._on_report = on_attack, mode == "enforce", on_report
        self._dialect, self._signs = dialect, signs

    def protect(self, messages: Sequence[BaseMessage], model: BaseChatModel | None = None) -> GuardedMessages:
        """`model` is asked about the views of a suspect image, unless the guard has a model of its own."""
        return self.untouched(messages) or self.told(self.review(messages, self.deadline(), model))

    async def aprotect(self, messages: Sequence[BaseMessage], model: BaseChatModel | None = None) -> GuardedMessages:
        if outcome := self.untouched(messages):
            return outcome
        deadline = self.deadline()
        try:
            outcome = await asyncio.wrap_future(in_background(lambda: self.review(messages, deadline, model)))
        finally:
            deadline.cancel()
        return self.told(outcome)

    def untouched(self, messages: Sequence[BaseMessage]) -> GuardedMessages | None:
        """The outcome if there is nothing to check. This is quick enough for an event loop."""
        if any(map(attachments, messages)):
            return None
        return GuardedMessages(messages=list(messages), verdict=verdict_on(enforced=self._enforces))

    def deadline(self) -> Deadline:
        return Deadline(self.guard.settings.timeout)

    def review(
        self,
        messages: Sequence[BaseMessage],
        deadline: Deadline,
        model: BaseChatModel | None,
        consolidator: BaseChatModel | None = None,
    ) -> GuardedMessages:
        """The slow part, which blocks until it is done or the time is up."""
        inspection = Inspection(self.guard, deadline, self._allowed, model, consolidator)
        review = Review(self.guard, messages, inspection, blocks_attacks=self._on_attack == "block")
        refusal = review.refusal
        return GuardedMessages(
            messages=review.safe_messages(self._dialect, self._signs) if self._enforces else list(messages),
            verdict=verdict_on(review.reports, ended=refusal is not None, enforced=self._enforces),
            refusal=refusal if self._enforces else None,
            news=review.news,
        )

    def told(self, outcome: GuardedMessages) -> GuardedMessages:
        """Give the callback its reports, in the caller's own thread and context."""
        if self._on_report:
            for report in outcome.news:
                self._on_report(report.model_copy(deep=True))
        return outcome


def _require(option: str, given: Collection[object], known: tuple[str, ...]) -> None:
    for value in given:
        if value not in known:
            raise UsageError(f"`{option}` can't be {value!r}. Choose from: {', '.join(known)}.")
