"""Handing each picture in a conversation to the guard, with what the user wrote beside it and after it."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

from vald_guard.errors import failure_reason, is_lasting
from vald_guard.guard import Guard
from vald_guard.messages.opening import Contents, Opener, RequestLimitError
from vald_guard.messages.shapes import Attachment, Kind
from vald_guard.messages.turns import Turn, later_user_turns
from vald_guard.messages.walking import attachments
from vald_guard.pipeline.request import Request
from vald_guard.pipeline.state import Protected
from vald_guard.report import Report

EARLIER_TEXT = 2000


@dataclass(frozen=True)
class CheckedAttachment:
    """`results` has one entry for an image, and one for each page of a PDF up to any that is blocked."""

    attachment: Attachment
    contents: Contents
    results: list[Protected]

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
    opener, checked = Opener(guard, request.deadline, allowed), [CheckedTurn(turn) for turn in turns]
    users = [index for index, turn in enumerate(turns) if turn.is_user]
    for index in dict.fromkeys([*users[-1:], *reversed(range(len(turns)))]):
        if found := attachments((turn := turns[index]).message):
            later = later_user_turns(turns, index)
            own = replace(request, words=turn.words, later_words=tuple(other.words for other in later))
            checked[index] = CheckedTurn(turn, [turn, *later], list(_check_message(found, turn, own, guard, opener)))
    return checked


def _check_message(
    found: list[Attachment], turn: Turn, request: Request, guard: Guard, opener: Opener
) -> Iterator[CheckedAttachment]:
    try:
        opener.admit(len(found))
    except RequestLimitError as error:
        yield from (CheckedAttachment(attachment, Contents(), [_failed(error)]) for attachment in found)
        return
    earlier = {False: "", True: ""}  # What the user's pictures have said so far, and what the tools' have.
    for attachment in found:
        contents, results, from_tool = Contents(), list[Protected](), attachment.from_tool
        try:
            contents = opener.open(attachment, turn)
            own = replace(
                request,
                source="tool" if from_tool else "upload",
                previous=contents.signed.record if contents.signed else None,
            )
            for picture in contents.pictures:
                result = guard.protect_picture(picture, replace(own, earlier_text=earlier[from_tool]))
                request.deadline.usage.hold(len(result.image.data) if result.image else 0)
                results.append(result)
                if result.record is None:
                    break
                if not result.record.edits.erased:
                    said = f"{earlier[from_tool]} {result.record.observations.brief_text}"
                    earlier[from_tool] = said.strip()[-EARLIER_TEXT:]
        except Exception as error:
            results.append(_failed(error, page=len(results) + 1 if len(contents.pictures) > 1 else None))
        finally:
            opener.close()
        if contents.unchecked:
            results.append(Protected(report=Report.new(reasons=[contents.unchecked])))
        # Its pictures would keep the whole file.
        yield CheckedAttachment(attachment, replace(contents, pictures=()), results)


def _failed(error: Exception, page: int | None = None) -> Protected:
    """What couldn't be checked doesn't reach the model, whatever the policy."""
    report = Report.new(action="block", reasons=[failure_reason(error)], page=page)
    return Protected(report=report, is_final=is_lasting(error))
