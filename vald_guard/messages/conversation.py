"""From a conversation to the messages that a model may be sent, or to a block. Every integration is a layer over it."""

import inspect
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, get_args

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage

from vald_guard.errors import UsageError
from vald_guard.guard import Guard, off_loop
from vald_guard.messages.checking import CheckedTurn, check_turns
from vald_guard.messages.dialects import Dialect
from vald_guard.messages.forwarding import forwarded
from vald_guard.messages.rewriting import block_reasons, safe_messages
from vald_guard.messages.shapes import Kind
from vald_guard.messages.signatures import has_original
from vald_guard.messages.turns import read_turns
from vald_guard.messages.verdicts import Verdict, verdict_on
from vald_guard.messages.walking import attachments
from vald_guard.models.pdf_readers import reads_pdfs
from vald_guard.pipeline.request import Request
from vald_guard.report import Report, refusal_for
from vald_guard.settings import OnAttack, Policy

Mode = Literal["enforce", "monitor"]
OnReport = Callable[[Report], object]


@dataclass(frozen=True, kw_only=True)
class GuardedMessages:
    """`messages` are safe for a model. With a `refusal` the turn ends, and that is what the user is told.

    `new_reports` are those that no earlier call in the conversation has given.
    """

    messages: list[BaseMessage]
    verdict: Verdict
    refusal: str | None = None
    new_reports: list[Report] = field(default_factory=list)


class ConversationGuard:
    """A guard, and how an app wants it applied to messages. Threads and tasks can share one.

    `dialect` is the form of the blocks that it writes. With `signs`, it knows them when they come back.
    """

    def __init__(
        self,
        guard: Guard | None = None,
        *,
        policy: Policy | None = None,
        on_attack: OnAttack | None = None,
        mode: Mode = "enforce",
        allow_unchecked: Collection[Kind] = (),
        on_report: OnReport | None = None,
        dialect: Dialect = "langchain",
        signs: bool = False,
    ) -> None:
        self._allowed = frozenset[Any]([allow_unchecked] if isinstance(allow_unchecked, str) else allow_unchecked)
        _require("on_attack", [on_attack] if on_attack else [], get_args(OnAttack))
        _require("mode", [mode], get_args(Mode))
        _require("allow_unchecked", self._allowed, get_args(Kind))
        if inspect.iscoroutinefunction(on_report):
            raise UsageError("`on_report` is called, not awaited. Pass a plain function, which may start a task.")
        if not isinstance(guard, Guard | None):
            raise UsageError(f"`guard` is a {type(guard).__name__}. Pass a `Guard`, as in `Guard(model=...)`.")
        self.guard = guard or Guard()
        self._policy = self.guard.policy.updated(policy).updated(Policy(on_attack=on_attack))
        self._enforces, self._on_report = mode == "enforce", on_report
        self._dialect, self._signs = dialect, signs

    def protect(
        self, messages: Sequence[BaseMessage], model: BaseChatModel | None = None, policy: Policy | None = None
    ) -> GuardedMessages:
        """`model` is the one that the messages are for. `policy` is for this call alone."""
        if untouched := self.untouched(messages):
            return untouched
        return self.notify(self.check(messages, self.request(model, policy=policy), reads_pdfs=reads_pdfs(model)))

    async def aprotect(
        self, messages: Sequence[BaseMessage], model: BaseChatModel | None = None, policy: Policy | None = None
    ) -> GuardedMessages:
        if untouched := self.untouched(messages):
            return untouched
        check = partial(self.check, messages, reads_pdfs=reads_pdfs(model))
        return self.notify(await off_loop(check, self.request(model, policy=policy)))

    def untouched(self, messages: Sequence[BaseMessage]) -> GuardedMessages | None:
        """The result if there is nothing to check. This is quick enough for an event loop."""
        if any(attachments(message) or has_original(message) for message in messages):
            return None
        return GuardedMessages(messages=list(messages), verdict=verdict_on(enforced=self._enforces))

    def request(
        self, model: BaseChatModel | None, consolidator: BaseChatModel | None = None, policy: Policy | None = None
    ) -> Request:
        """Its time limit starts now."""
        return self.guard.request_for(model, consolidator=consolidator, policy=self._policy.updated(policy))

    def check(self, messages: Sequence[BaseMessage], request: Request, *, reads_pdfs: bool | None) -> GuardedMessages:
        """The slow part, which blocks until it is done or the time is up."""
        with self.guard.memory.holding() as request.deadline.usage.hold:
            checked = check_turns(read_turns(messages, self.guard.key), request, self.guard, self._allowed)
            checked = forwarded(checked, self.guard, reads_pdfs)
        reports = [result.report for one in checked for file in one.attachments for result in file.results]
        refusal, enforces = _refusal(checked), self._enforces
        return GuardedMessages(
            messages=safe_messages(checked, self.guard.prompts, self._dialect, self._signs)
            if enforces
            else [*messages],
            verdict=verdict_on(reports, ended=refusal is not None, enforced=enforces),
            refusal=refusal if enforces else None,
            new_reports=[report for one in checked for report in self._new_reports(one)] if self._on_report else [],
        )

    def notify(self, guarded: GuardedMessages) -> GuardedMessages:
        """Give the callback its reports, in the caller's own thread and context."""
        if self._on_report:
            for report in guarded.new_reports:
                self._on_report(report.model_copy(deep=True))
        return guarded

    def _new_reports(self, checked: CheckedTurn) -> Iterator[Report]:
        """Those on a new message, those that a new message has changed, and any that wasn't given before."""
        turn, given = checked.turn, self.guard.caches.judgements
        place = (str(getattr(turn.message, "tool_call_id", "")), hash(turn.words))
        for attachment in checked.attachments:
            for report in (result.report for result in attachment.results):
                what = report.image.sha256 if report.image else tuple(report.reasons)
                key = ("given", place, what, report.page, report.action, *report.threats)
                has_new_finding = any(one.turn and checked.asked[one.turn].is_new for one in report.findings)
                if (turn.is_new and not attachment.contents.signed) or has_new_finding or not given.get(key):
                    yield report
                given.put(key, True)


def _refusal(checked: Sequence[CheckedTurn]) -> str | None:
    """What the user is told, if something in their newest message is blocked."""
    newest = next((one.attachments for one in reversed(checked) if one.turn.is_user), [])
    uploads = [one for one in newest if not one.attachment.from_tool]
    blocked: dict[tuple[int | None, tuple[str, ...]], tuple[Report, list[int]]] = {}
    for number, upload in enumerate(uploads, 1):
        if report := upload.blocking:
            blocked.setdefault((report.page, tuple(report.reasons)), (report, []))[1].append(number)

    def place(numbers: list[int]) -> str:
        return f"attachment {', '.join(map(str, numbers))}" if len(numbers) < len(uploads) else ""

    reasons = [reason for report, numbers in blocked.values() for reason in block_reasons(report, place(numbers))]
    return refusal_for(reasons) if blocked else None


def _require(option: str, given: Collection[object], known: tuple[str, ...]) -> None:
    for value in given:
        if value not in known:
            raise UsageError(f"`{option}` can't be {value!r}. Choose from: {', '.join(known)}.")
