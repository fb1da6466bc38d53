"""Writing the guard's copies, notices and shields into the messages."""

from collections import defaultdict
from collections.abc import Sequence

from langchain_core.messages import BaseMessage

from vald_guard.images.pdf_writing import PDF
from vald_guard.images.picture import Encoded
from vald_guard.messages.checking import CheckedAttachment, CheckedTurn, Forwarded
from vald_guard.messages.containers import is_screenshot, role
from vald_guard.messages.dialects import Dialect, Part, lettered
from vald_guard.messages.markup import without_pictures
from vald_guard.messages.opening import digest_of
from vald_guard.messages.signatures import Purpose, SignedCopy
from vald_guard.messages.turns import Turn
from vald_guard.messages.walking import SEPARATOR, rewritten
from vald_guard.report import Report
from vald_guard.runtime.templates import Prompts
from vald_guard.stages.shields.choice import with_shield


def safe_messages(checked: Sequence[CheckedTurn], prompts: Prompts, dialect: Dialect, signs: bool) -> list[BaseMessage]:
    """With `signs`, they will take the originals' place for good, so each is marked as ours.

    One that a passing failure shaped also keeps its original then, for the next call to check again.
    What we write about a computer call's screenshot follows the tools' results as a note, in a message of its own.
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
    messages, notes = list[BaseMessage](), list[BaseMessage]()
    for one in checked:
        if notes and role(one.turn.message) != "tool":
            messages += notes
            notes = []
        turn, added = one.turn, _shield_blocks(one.turn, shields[one.turn])
        replacements = [_replacement(attachment, prompts) for attachment in one.attachments]
        safe = _rewritten(one, replacements, added, dialect)
        if signs and safe is not turn.message:
            safe = _signed(safe, one, replacements, added)
            safe = turn.signatures.with_original(safe) if turn in provisional else safe
        messages.append(safe)
        if one.attachments and is_screenshot(safe):
            notes += _notes(one, replacements, added)
    return messages + notes


def block_reasons(report: Report, place: str = "") -> list[str]:
    """`place` names the attachment among several. A file's own name is a stranger's text, and is never used."""
    if report.page:
        place = f"page {report.page} of {place or 'the PDF'}"
    return [f"It is {place}.", *report.reasons] if place else report.reasons


def _replacement(attachment: CheckedAttachment, prompts: Prompts) -> list[Part] | None:
    if report := attachment.blocking:
        notice = prompts["withheld_notice"].text(reasons=" ".join(block_reasons(report)))
        if not attachment.attachment.needs_image:
            return [notice]
        # Of the model's own item, a client may send only the id.
        return [lettered(notice)] if attachment.attachment.from_tool else [lettered(notice), notice]
    parts: list[Part] = [without_pictures(label)] if (label := attachment.attachment.label) else []
    for copy in attachment.copies:
        parts += [copy.file, *_captions(copy)] if copy.file else _captions(copy)
    return parts or None


def _captions(copy: Forwarded) -> list[str]:
    """They may quote a PDF's text, in which a chat app would find a picture that was never checked."""
    return [without_pictures(caption) for caption in copy.captions]


def _shield_blocks(turn: Turn, shields: list[str]) -> list[str]:
    """The shields that the message doesn't have yet, with the user's question after them again."""
    if not shields:
        return []
    had = "".join(text for text in turn.signatures.pieces(nested=True) if turn.signatures.cover(text, "shield"))
    asked = without_pictures(turn.words) if turn.is_user else ""  # Joining its texts may have made a data URL.
    if not (new := [shield for shield in dict.fromkeys(shields) if shield not in had]):
        return []
    return [with_shield(asked, "\n\n".join(new)).removeprefix(asked.lstrip()).strip()]


def _rewritten(
    checked: CheckedTurn, replacements: list[list[Part] | None], added: list[str], dialect: Dialect
) -> BaseMessage:
    turn, upcoming = checked.turn, iter(replacements)
    if not any(replacements) and not added:
        return turn.message
    return rewritten(turn.message, lambda _: next(upcoming), dialect=dialect, add=added, drop=_stale(checked))


def _stale(checked: CheckedTurn) -> set[str]:
    """What we once wrote about a picture goes when the picture does, or when its page's text is written anew."""
    signatures = checked.turn.signatures
    changed = (one for one in checked.attachments if one.blocking or any(result.page_text for result in one.results))
    withdrawn = [one.contents.signed for one in changed if one.contents.signed]
    captions = {signature for copy in withdrawn for signature in copy.captions}
    written = signatures.pieces(nested=True) if captions else []
    return {text for text in written if signatures.of("caption", text) in captions}


def _notes(checked: CheckedTurn, replacements: list[list[Part] | None], added: list[str]) -> list[BaseMessage]:
    signatures, stale = checked.turn.signatures, _stale(checked)
    earlier = [
        text for text in signatures.pieces() if text not in stale and signatures.cover(text, "caption", "shield")
    ]
    captions = [part for parts in replacements for part in parts or () if isinstance(part, str)]
    text = SEPARATOR.join([*captions, *earlier, *added])
    return [signatures.note(text, checked.turn.name)] if text else []


def _signed(
    safe: BaseMessage, checked: CheckedTurn, replacements: list[list[Part] | None], added: list[str]
) -> BaseMessage:
    signatures = checked.turn.signatures
    written: list[tuple[Purpose, str]] = [("shield", text) for text in added]
    written += [("caption", part) for parts in replacements for part in parts or () if isinstance(part, str)]
    copies: list[tuple[str, SignedCopy]] = []
    for attachment, parts in zip(checked.attachments, replacements, strict=True):
        signed, digest = attachment.contents.signed, attachment.contents.digest
        if attachment.blocking:
            written += [("lettering", digest_of(part.base64)) for part in parts or () if isinstance(part, Encoded)]
        if signed and digest and not parts:
            copies.append((digest, signed))
        for copy in attachment.copies:
            captions = (*(signed.captions if signed else ()), *(signatures.of("caption", c) for c in _captions(copy)))
            records = tuple(result.record for result in copy.of if result.record)
            if copy.file:
                copies.append((digest_of(copy.file.base64), SignedCopy(records, copy.file.mime_type == PDF, captions)))
    return signatures.added_to(safe, written, copies)
