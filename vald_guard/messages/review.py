"""Going through one conversation: each attachment is checked, and its text judged beside what the user wrote."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from langchain_core.messages import BaseMessage

from vald_guard.guard import Guard
from vald_guard.messages.dialects import Copy, Dialect, Part
from vald_guard.messages.inspection import Checked, Inspection, digest, words_digest
from vald_guard.messages.shapes import Attachment
from vald_guard.messages.signatures import Purpose, Signatures
from vald_guard.messages.walking import attachments, rewritten, role, texts
from vald_guard.report import Report
from vald_guard.stages.text.screening import Reading, Screening, with_shield


@dataclass
class _Item:
    """An attachment in this request. `reports` are its own, since `checked` is shared through the cache."""

    checked: Checked
    from_tool: bool
    is_news: bool
    reports: list[Report]

    @property
    def is_blocked(self) -> bool:
        return any(report.action == "block" for report in self.reports)

    @cached_property
    def readings(self) -> list[Reading]:
        return [reading for reading in self.checked.readings if reading.text.strip() or reading.unreadable]

    def record(self, screening: Screening) -> None:
        self.reports = self.reports or [Report()]
        for report in self.reports:
            screening.record(report)


@dataclass
class _Entry:
    """A message. `words` are the user's: its own, or for a tool's or the model's, those that led to it."""

    message: BaseMessage
    is_user: bool
    words: str
    signatures: Signatures
    items: list[_Item] = field(default_factory=list)
    shield: str | None = None

    @cached_property
    def words_digest(self) -> str:
        return words_digest(self.words)

    @cached_property
    def had_shield(self) -> bool:
        return bool(self.signatures) and any(self.signatures.cover(text, "shield") for text in texts(self.message))


class Review:
    """Made by doing the checks. What is left is to read the results."""

    def __init__(
        self, guard: Guard, messages: Sequence[BaseMessage], inspection: Inspection, *, blocks_attacks: bool
    ) -> None:
        self._guard, self._inspection, self._blocks_attacks = guard, inspection, blocks_attacks
        self._entries = _entries(guard, messages)
        users = [index for index, entry in enumerate(self._entries) if entry.is_user]
        self._newest = self._entries[users[-1]] if users else None
        answered = max((index for index, message in enumerate(messages) if role(message) == "assistant"), default=-1)
        self._images_left = guard.settings.max_images
        # The newest first, so that it is the oldest images that meet the request's limits.
        for index in sorted(range(len(messages)), key=lambda index: (index in users[-1:], index), reverse=True):
            self._check(self._entries[index], is_new=index > answered)
        for index, entry in enumerate(self._entries):
            for from_tool in {item.from_tool for item in entry.items}:
                later = [(self._entries[user], user > answered) for user in users if user > index]
                self._judge(entry, from_tool, later)

    @property
    def reports(self) -> list[Report]:
        return [report for entry in self._entries for item in entry.items for report in item.reports]

    @property
    def news(self) -> list[Report]:
        return [report for entry in self._entries for item in entry.items if item.is_news for report in item.reports]

    @property
    def refusal(self) -> str | None:
        """What the user is told, if something in their newest message is blocked."""
        items = [item for item in self._newest.items if not item.from_tool] if self._newest else []
        reasons = _block_reasons(*items)
        return Report(reasons=reasons).refusal if any(item.is_blocked for item in items) else None

    def safe_messages(self, dialect: Dialect, signs: bool) -> list[BaseMessage]:
        return [self._safe(entry, dialect, signs) for entry in self._entries]

    def _check(self, entry: _Entry, *, is_new: bool) -> None:
        found = attachments(entry.message)
        if len(found) > self._images_left:
            limit = self._guard.settings.max_images
            reason = f"The request has more than {limit} images and files. Send fewer, or raise `max_images`."
            results = [Checked.refused(reason)] * len(found)
        else:
            self._images_left -= len(found)
            results = [self._checked(attachment, entry, is_new) for attachment in found]
        for attachment, checked in zip(found, results, strict=True):
            reports = [self._under_policy(report) for report in checked.reports]
            entry.items.append(_Item(checked, attachment.from_tool, is_new or checked.fresh, reports))

    def _checked(self, attachment: Attachment, entry: _Entry, is_new: bool) -> Checked:
        if entry.signatures and isinstance(attachment.source, str | bytes):
            name = digest(attachment.source)
            if entry.signatures.cover(name, "copy"):
                return self._inspection.known_copy(attachment, name)
        origin = (entry.words_digest, str(getattr(entry.message, "tool_call_id", "")))
        return self._inspection.check(attachment, entry.words, origin, is_new=is_new)

    def _under_policy(self, report: Report) -> Report:
        if self._blocks_attacks and report.action == "recover":
            reason = "The image carries adversarial noise, and this app doesn't accept such images."
            return report.model_copy(update={"action": "block", "reasons": [reason]})
        return report.model_copy()

    def _judge(self, entry: _Entry, from_tool: bool, later: list[tuple[_Entry, bool]]) -> None:
        """Judge a message's pictures together, beside its own words and then beside each later message of the user's.

        Every later one counts, not only the newest: a harmful question stays in the history after its turn.
        """
        items = [item for item in entry.items if item.from_tool == from_tool and not item.is_blocked]
        readers = [item for item in items if item.readings]
        readings = [reading for item in readers for reading in item.readings]
        said = words_digest(repr([vars(reading) for reading in readings]))
        # A group gets one shield, in the message that first made it doubtful.
        shield = next((report.shield for item in items for report in item.reports if report.shield), None)
        shielded = entry if shield or entry.had_shield else None
        is_judged = len(readers) == 1 and readers[0].checked.judged_with == entry.words_digest
        for other, is_new in [*([] if is_judged else [(entry, False)]), *later] if readers else []:
            screening = self._inspection.judge(readings, other.words, from_tool, (said, other.words_digest))
            if screening.action == "pass" or (screening.action == "shield" and shielded):
                continue
            for item in readers:
                item.record(screening)
                item.is_news |= is_new
            if screening.action == "block":
                break
            shield, shielded = screening.shield, other
        if shielded and not shielded.had_shield and not all(item.is_blocked for item in items):
            shielded.shield = shielded.shield or shield

    def _safe(self, entry: _Entry, dialect: Dialect, signs: bool) -> BaseMessage:
        if not entry.items and not entry.shield:
            return entry.message
        replacements = [self._replacement(item) for item in entry.items]
        asked = entry.words if entry.is_user else ""
        shields = [with_shield(asked, entry.shield).removeprefix(asked.lstrip()).strip()] if entry.shield else []
        # What we once wrote about a picture goes when the picture does.
        is_withdrawn = entry.signatures and any(item.is_blocked for item in entry.items)
        written = texts(entry.message, nested=True) if is_withdrawn else []
        stale = {text for text in written if entry.signatures.cover(text, "data")}
        upcoming = iter(replacements)
        safe = rewritten(entry.message, lambda _: next(upcoming), dialect=dialect, add=shields, drop=stale)
        if not signs or safe is entry.message:
            return safe
        signed: list[tuple[Purpose, str]] = [("shield", text) for text in shields]
        for item, parts in zip(entry.items, replacements, strict=True):
            signed += [("notice" if item.is_blocked else "data", part) for part in parts or () if isinstance(part, str)]
            for index, copy in enumerate(part for part in parts or () if isinstance(part, Copy)):
                signed.append(("copy", copy.digest))
                # A PDF's text is judged as a whole, so its first page carries all of it.
                self._inspection.remember_copy(copy.digest, () if index else item.checked.readings)
        return entry.signatures.added_to(safe, signed)

    def _replacement(self, item: _Item) -> Sequence[Part] | None:
        if item.is_blocked:
            return [self._guard.prompts["withheld_notice"].text(reasons=" ".join(_block_reasons(item)))]
        return item.checked.parts


def _entries(guard: Guard, messages: Sequence[BaseMessage]) -> list[_Entry]:
    entries, words = [], ""
    for message in messages:
        signatures, speaker = Signatures(guard, message), role(message)
        if speaker == "user":
            words = "\n".join(text for text in texts(message) if not signatures.cover(text, "data", "notice", "shield"))
        entries.append(_Entry(message, speaker == "user", "" if speaker == "system" else words, signatures))
    return entries


def _block_reasons(*items: _Item) -> list[str]:
    blocked = (report for item in items for report in item.reports if report.action == "block")
    return list(dict.fromkeys(reason for report in blocked for reason in report.reasons))
