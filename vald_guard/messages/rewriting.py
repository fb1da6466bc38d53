"""Writing the guard's copies, notices and shields into the messages."""

from collections import defaultdict
from collections.abc import Sequence

from langchain_core.messages import BaseMessage

from vald_guard.messages.checking import CheckedAttachment, CheckedTurn
from vald_guard.messages.dialects import Dialect, Part
from vald_guard.messages.opening import digest_of
from vald_guard.messages.signatures import Purpose, SignedCopy
from vald_guard.messages.turns import Turn
from vald_guard.messages.walking import rewritten, texts
from vald_guard.report import Report
from vald_guard.runtime.templates import Prompts
from vald_guard.stages.shields.choice import with_shield


def safe_messages(checked: Sequence[CheckedTurn], prompts: Prompts, dialect: Dialect, signs: bool) -> list[BaseMessage]:
    """With `signs`, they will take the originals' place for good, so each is marked as ours.

    One that a passing failure shaped also keeps its original then, for the next call to check again.
    """
    shields: dict[Turn, list[str]] = defaultdict(list)
    provisional: set[Turn] = set()
    for one in checked:
        for attachment in one.attachments:
            for result in attachment.results:
                shielded = () if attachment.blocking else result.shields
                for shield in shielded:
                    shields[one.asked[shield.turn]].append(shield.text)
                if not result.is_final:
                    provisional |= {one.turn, *(one.asked[shield.turn] for shield in shielded)}
    messages = []
    for one in checked:
        turn, added = one.turn, _shield_blocks(one.turn, shields[one.turn])
        replacements = [_replacement(attachment, prompts) for attachment in one.attachments]
        safe = _rewritten(one, replacements, added, dialect)
        if signs and safe is not turn.message:
            safe = _signed(safe, one, replacements, added)
            safe = turn.signatures.with_original(safe) if turn in provisional else safe
        messages.append(safe)
    return messages


def block_reasons(report: Report, place: str = "") -> list[str]:
    """`place` names the attachment among several. A file's own name is a stranger's text, and is never used."""
    if report.page:
        place = f"page {report.page} of {place or 'the PDF'}"
    return [f"It is {place}.", *report.reasons] if place else report.reasons


def _replacement(attachment: CheckedAttachment, prompts: Prompts) -> list[Part] | None:
    if report := attachment.blocking:
        return [prompts["withheld_notice"].text(reasons=" ".join(block_reasons(report)))]
    parts: list[Part] = []
    for result in attachment.results:
        parts += [result.image, *result.captions] if result.image else []
    return parts or None


def _shield_blocks(turn: Turn, shields: list[str]) -> list[str]:
    """The shields that the message doesn't have yet, with the user's question after them again."""
    had = "".join(text for text in texts(turn.message) if turn.signatures.cover(text, "shield")) if shields else ""
    asked = turn.words if turn.is_user else ""
    if not (new := [shield for shield in dict.fromkeys(shields) if shield not in had]):
        return []
    return [with_shield(asked, "\n\n".join(new)).removeprefix(asked.lstrip()).strip()]


def _rewritten(
    checked: CheckedTurn, replacements: list[list[Part] | None], added: list[str], dialect: Dialect
) -> BaseMessage:
    turn, upcoming = checked.turn, iter(replacements)
    if not any(replacements) and not added:
        return turn.message
    # What we once wrote about a picture goes when the picture does.
    withdrawn = [one.contents.signed for one in checked.attachments if one.blocking and one.contents.signed]
    captions = {signature for copy in withdrawn for signature in copy.captions}
    written = texts(turn.message, nested=True) if captions else []
    stale = {text for text in written if turn.signatures.of("caption", text) in captions}
    return rewritten(turn.message, lambda _: next(upcoming), dialect=dialect, add=added, drop=stale)


def _signed(
    safe: BaseMessage, checked: CheckedTurn, replacements: list[list[Part] | None], added: list[str]
) -> BaseMessage:
    signatures = checked.turn.signatures
    written: list[tuple[Purpose, str]] = [("shield", text) for text in added]
    written += [("caption", part) for parts in replacements for part in parts or () if isinstance(part, str)]
    copies: dict[str, SignedCopy | None] = {}
    for attachment, parts in zip(checked.attachments, replacements, strict=True):
        signed = attachment.contents.signed
        if parts and signed and attachment.contents.digest:
            copies.setdefault(attachment.contents.digest, None)
        for result in () if attachment.blocking else attachment.results:
            if result.image and result.record:
                captions = (
                    *(signed.captions if signed else ()),
                    *(signatures.of("caption", c) for c in result.captions),
                )
                copies[digest_of(result.image.base64)] = SignedCopy(result.record, captions)
    return signatures.added_to(safe, written, copies)
