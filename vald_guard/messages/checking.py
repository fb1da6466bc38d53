"""Handing each picture in a conversation to the guard, with what the user wrote beside it and after it."""

from bisect import bisect_right
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce

from vald_guard.errors import failure_reason, is_lasting
from vald_guard.guard import Guard
from vald_guard.images.picture import Encoded
from vald_guard.messages.opening import Contents, Opener, RequestLimitError
from vald_guard.messages.shapes import Attachment, Kind
from vald_guard.messages.turns import Turn
from vald_guard.messages.walking import attachments
from vald_guard.pipeline.request import Request
from vald_guard.pipeline.state import Protected
from vald_guard.report import Report

EARLIER_TEXT = 2000


@dataclass(frozen=True)
class Forwarded:
    """A file and the captions after it, which go on in the place of the pictures that they are made `of`."""

    file: Encoded | None
    captions: tuple[str, ...]
    of: list[Protected]


@dataclass(frozen=True)
class CheckedAttachment:
    """`results` has one entry for an image, and one for each page of a PDF up to any that is blocked."""

    attachment: Attachment
    contents: Contents
    results: list[Protected]
    copies: list[Forwarded] = field(default_factory=list)

    @property
    def sent_bytes(self) -> float:
        """What it added to the request as it came. A URL adds next to nothing."""
        source = self.attachment.source
        return len(source) * (1 if isinstance(source, str) else 4 / 3) if isinstance(source, str | bytes) else 0

    @property
    def blocking(self) -> Report | None:
        return next((result.report for result in self.results if result.report.action == "block"), None)


@dataclass(frozen=True)
class CheckedTurn:
    """`asked` is the turn itself and then the user's later ones, as a finding's or a shield's `turn` counts them."""

    turn: Turn
    asked: list[Turn] = field(default_factory=list)
    attachments: list[CheckedAttachment] = field(default_factory=list)


def check_turns(turns: Sequence[Turn], request: Request, guard: Guard, allowed: Collection[Kind]) -> list[CheckedTurn]:
    """In the turns' order. The newest are checked first, so that it is the oldest that meet the request's limits."""
    opener, checked = Opener(guard, request, allowed), [CheckedTurn(turn) for turn in turns]
    users = [index for index, turn in enumerate(turns) if turn.is_user]
    for index in dict.fromkeys([*users[-1:], *reversed(range(len(turns)))]):
        if not (found := attachments((turn := turns[index]).message)):
            continue
        try:
            opener.admit(len(found))
        except RequestLimitError as error:
            refused = [CheckedAttachment(attachment, Contents(), [_failed(error)]) for attachment in found]
            checked[index] = CheckedTurn(turn, [], refused)
            continue
        later = [turns[user] for user in users[bisect_right(users, index) :]]
        own = replace(request, words=turn.words, later_words=tuple(other.words for other in later))
        checked[index] = CheckedTurn(turn, [turn, *later], list(_check_message(found, turn, own, guard, opener)))
    return checked


def _check_message(
    found: list[Attachment], turn: Turn, request: Request, guard: Guard, opener: Opener
) -> Iterator[CheckedAttachment]:
    earlier = {False: "", True: ""}  # What the user's pictures have said so far, and what the tools' have.
    for attachment in found:
        contents, results, from_tool = Contents(), list[Protected](), attachment.from_tool
        own = replace(request, source="tool" if from_tool else "upload", earlier_text=earlier[from_tool])
        try:
            contents = opener.open(attachment, turn)
            results.extend(_check_pictures(contents, own, guard))
            if contents.signed and contents.is_pdf and any(result.image for result in results):
                # A PDF of ours that needs changing is built anew, which takes a copy of every page.
                results[:] = _check_pictures(replace(contents, signed=None), own, guard)
        except Exception as error:
            results.append(_failed(error, page=len(results) + 1 if contents.is_pdf and contents.pictures else None))
        finally:
            opener.close()
        if contents.unchecked:
            results.append(Protected(report=Report.new(reasons=[contents.unchecked])))
        earlier[from_tool] = reduce(_with_brief_text, results, earlier[from_tool])
        # Its pictures would keep the whole file.
        yield CheckedAttachment(attachment, replace(contents, pictures=()), results)


def _check_pictures(contents: Contents, request: Request, guard: Guard) -> Iterator[Protected]:
    """Up to the first that is blocked."""
    for index, picture in enumerate(contents.pictures):
        previous = contents.signed.records[index] if contents.signed else None
        result = guard.protect_picture(picture, replace(request, previous=previous))
        request.deadline.usage.hold(len(result.image.data) if result.image else 0)
        yield result
        if result.report.action == "block":
            return
        request = replace(request, earlier_text=_with_brief_text(request.earlier_text, result))


def _with_brief_text(earlier: str, result: Protected) -> str:
    """Only what reaches the model counts."""
    if result.record is None or result.record.edits.erased:
        return earlier
    return f"{earlier} {result.record.observations.brief_text}".strip()[-EARLIER_TEXT:]


def _failed(error: Exception, page: int | None = None) -> Protected:
    """What couldn't be checked doesn't reach the model, whatever the policy."""
    report = Report.new(action="block", reasons=[failure_reason(error)], page=page)
    return Protected(report=report, is_final=is_lasting(error))
