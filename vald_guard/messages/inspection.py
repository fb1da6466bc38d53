"""Checking one attachment, and remembering the result so that each distinct image is checked once."""

import base64
import hashlib
import re
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field, replace
from weakref import WeakKeyDictionary

from langchain_core.language_models import BaseChatModel
from PIL import Image

from vald_guard.errors import ImageError, ValdGuardError
from vald_guard.guard import Guard
from vald_guard.images import pdf
from vald_guard.images.intake import source_bytes, take_in
from vald_guard.images.picture import Picture
from vald_guard.images.sources import is_url
from vald_guard.messages.contents import form_of
from vald_guard.messages.dialects import Copy, Part
from vald_guard.messages.shapes import MAX_NESTING, Attachment, Kind, Source, Unreadable
from vald_guard.report import Report
from vald_guard.runtime.budget import CallBudget
from vald_guard.runtime.cache import Cache
from vald_guard.runtime.deadline import Deadline
from vald_guard.runtime.templates import quote
from vald_guard.stages.text.screening import Box, Occasion, Reading, Screening, TextScreen

CACHE_BYTES = 512_000_000
CACHE_ENTRIES = 2048
KEPT_JUDGEMENTS = 20_000

_BASE64_HEADER = re.compile(r"data:[^,]{0,256};base64,")
_UNREADABLE: dict[Unreadable, tuple[str, str]] = {
    "file_id": ("a provider's file id, whose content the guard can't see", "Send the file itself"),
    "storage": ("in cloud storage, which the guard can't read", "Send the file itself"),
    "video": ("a video, which the guard can't check", "Send its frames as images"),
    "pdf": ("a PDF", "Send its pages as images"),
    "file": ("a file that may hold pictures which the guard can't read", "Send it inline as a PDF, text or images"),
    "unknown": ("in a form that the guard doesn't know", "Send it as an `image` or `image_url` block"),
    "path": ("a path, and a path in a message is never opened", "Send the file's bytes"),
    "nesting": (f"nested more than {MAX_NESTING} levels deep", "Flatten the message"),
}


@dataclass(frozen=True, kw_only=True)
class Checked:
    """The result for one attachment. `parts` take its place, and with `None` it stays as it is.

    `judged_with` is the digest of the words that its text was judged beside.
    """

    reports: tuple[Report, ...] = ()
    parts: tuple[Part, ...] | None = None
    readings: tuple[Reading, ...] = ()
    judged_with: str | None = None
    is_pdf: bool = False
    fresh: bool = True
    # Kept so that no other model can take their `id`s, which are in the cache's key.
    models: tuple[BaseChatModel | None, ...] = ()

    @classmethod
    def refused(cls, reason: str) -> "Checked":
        return cls(reports=(Report(action="block", reasons=[reason]),))


def _weight(entry: Checked | bytes) -> int:
    if isinstance(entry, bytes):
        size = len(entry)
    else:
        size = sum(len(part if isinstance(part, str) else part.base64) for part in entry.parts or ())
        size += sum(len(reading.text) for reading in entry.readings)
    return max(size, CACHE_BYTES // CACHE_ENTRIES)


@dataclass(frozen=True)
class _Memory:
    results: Cache[Checked | bytes] = field(default_factory=lambda: Cache(CACHE_BYTES, _weight))
    judgements: Cache[Screening] = field(default_factory=lambda: Cache(KEPT_JUDGEMENTS))


_MEMORIES: WeakKeyDictionary[Guard, _Memory] = WeakKeyDictionary()


def digest(source: str | bytes) -> str:
    """The same for an image's bytes, its base64 and its data URL."""
    if isinstance(source, bytes):
        return hashlib.sha256(base64.b64encode(source)).hexdigest()
    header = _BASE64_HEADER.match(source)
    start = len(header[0].encode(errors="surrogatepass")) if header else 0
    return hashlib.sha256(memoryview(source.encode(errors="surrogatepass"))[start:]).hexdigest()


def words_digest(words: str) -> str:
    return hashlib.sha256(words.encode(errors="surrogatepass")).hexdigest()


def failure_reason(error: Exception, what: str = "The check") -> str:
    """Why it failed. Only our own are sure to repeat nothing from the message."""
    if isinstance(error, ValdGuardError):
        return str(error)
    return f"{what} failed ({type(error).__name__}). Try again."


class Inspection:
    """The checks of one request, which share its time limit, its model calls and its PDF pages."""

    def __init__(
        self,
        guard: Guard,
        deadline: Deadline,
        allowed: Collection[Kind],
        model: BaseChatModel | None,
        consolidator: BaseChatModel | None,
    ) -> None:
        self._guard, self._deadline, self._allowed = guard, deadline, allowed
        self._model = None if guard.has_own_model else model
        self._consolidator = None if guard.has_own_consolidator else consolidator
        self._budget = CallBudget(guard.settings.max_model_calls)
        self._pages_left = guard.settings.max_pdf_pages
        self._memory = _MEMORIES.get(guard) or _MEMORIES.setdefault(guard, _Memory())

    def check(self, attachment: Attachment, words: str, origin: Hashable, *, is_new: bool) -> Checked:
        """Any failure is a block. A URL is fetched once for each `origin`, since what it shows may change.

        One that failed is tried again only in a message that `is_new`, so a dead link doesn't hold up later turns.
        """
        if attachment.source is None:
            return self._unreadable(attachment.unreadable or "unknown")
        try:
            return self._check(attachment, attachment.source, words, origin, is_new)
        except Exception as error:
            return Checked.refused(failure_reason(error))

    def known_copy(self, attachment: Attachment, name: str) -> Checked:
        """For a copy that we signed, whose digest is `name`: only its text is needed, to be judged again."""

        def read(screen: TextScreen) -> Checked:
            picture = take_in(attachment.source, self._guard.settings.limits)
            return Checked(readings=screen.screen(picture, self._occasion("", attachment.from_tool)).readings)

        if isinstance(known := self._memory.results.get(("copy", name)), Checked):
            return known
        if (screen := self._guard.stages.text) is None:
            return Checked(fresh=False)
        try:
            return self.remember_copy(name, self._deadline.run(lambda: read(screen), "The text screen").readings)
        except Exception as error:
            return Checked.refused(failure_reason(error))

    def remember_copy(self, name: str, readings: tuple[Reading, ...]) -> Checked:
        known = Checked(readings=readings, fresh=False)
        self._memory.results.put(("copy", name), known)
        return known

    def judge(self, readings: Sequence[Reading], words: str, from_tool: bool, key: Hashable) -> Screening:
        """Judge pictures' text beside a user's words. `key` stands for both."""
        if (screen := self._guard.stages.text) is None:
            return Screening()

        def judged() -> Screening:
            occasion = self._occasion(words, from_tool)
            screening = self._deadline.run(lambda: screen.judge(readings, occasion), "The text screen")
            # Nearly every judgement is a pass, and its findings would repeat the text each time.
            return Screening() if screening.action == "pass" else replace(screening, readings=())

        try:
            return self._memory.judgements.fetch((key, from_tool), judged)
        except Exception as error:
            return Screening(action="block", reasons=(failure_reason(error),))

    def _check(self, attachment: Attachment, source: Source, words: str, origin: Hashable, is_new: bool) -> Checked:
        limits, is_remote = self._guard.settings.limits, isinstance(source, str) and is_url(source)
        given: str | bytes | Picture
        if isinstance(source, Image.Image):
            given = take_in(source, limits)
        else:
            limits.check_bytes(len(source) / 1.4)
            fetched = self._fetched(str(source), origin, is_new) if is_remote else source
            if isinstance(fetched, Checked):
                return fetched
            given = fetched
        name = given.digest if isinstance(given, Picture) else digest(given)
        # A plain pass holds for any question. Any other result is of this question and these models.
        anywhere = (name, replace(attachment, source=None), is_remote)
        models = (self._model, self._consolidator)
        here = (*anywhere, words_digest(words), *map(id, models))
        known = self._memory.results.get(here) or self._memory.results.get(anywhere)
        if isinstance(known, Checked) and not (known.is_pdf and "pdf" in self._allowed):
            self._take_pages(len(known.reports) if known.is_pdf else 0)
            return known

        data = source_bytes(given, limits) if isinstance(given, str) else given
        form = "image" if isinstance(data, Picture) else form_of(data, attachment, is_remote=is_remote)
        if form == "video" or form == "file" or (form == "pdf" and "pdf" in self._allowed):
            return self._unreadable(form)
        if form is None:
            checked = Checked()
        elif form == "pdf" and isinstance(data, bytes):
            checked = self._pdf(data, words, attachment.from_tool)
        else:
            checked = self._image(data, words, attachment.from_tool)
        if not any(report.action == "recover" and not report.consolidation for report in checked.reports):
            is_plain = all(report.action == "pass" and not report.late for report in checked.reports)
            kept = replace(checked, fresh=False, models=() if is_plain else models)
            self._memory.results.put(anywhere if is_plain else here, kept)
        return checked

    def _fetched(self, url: str, origin: Hashable, is_new: bool) -> bytes | Checked:
        """The body, or the refusal if there is none."""
        known = self._memory.results.get(key := ("url", words_digest(url), origin))
        if isinstance(known, bytes) or (known and not is_new):
            return known
        try:
            body = self._deadline.run(lambda: source_bytes(url, self._guard.settings.limits), "The download")
        except ImageError as error:
            refusal = Checked.refused(str(error))
            self._memory.results.put(key, replace(refusal, fresh=False))
            return refusal
        return self._memory.results.put(key, body)

    def _image(
        self, image: bytes | Picture, words: str, from_tool: bool, regions: tuple[Box, ...] | None = None
    ) -> Checked:
        try:
            result = self._guard.protect(
                image,
                words,
                model=self._model,
                consolidator=self._consolidator,
                from_tool=from_tool,
                text_regions=regions,
                deadline=self._deadline,
                budget=self._budget,
            )
        except ImageError as error:
            if isinstance(error.__cause__, MemoryError):
                raise
            # The same bytes will fail again, so this is a result to keep.
            return Checked.refused(failure_reason(error))
        parts: list[Part] = [Copy.of(result.image)] if result.image else []
        if result.description:
            parts.append(self._guard.prompts["recovered_description"].text(description=quote(result.description)))
        return Checked(
            reports=(result.report,), parts=tuple(parts), readings=result.readings, judged_with=words_digest(words)
        )

    def _pdf(self, data: bytes, words: str, from_tool: bool) -> Checked:
        self._guard.settings.limits.check_bytes(len(data))
        count = self._deadline.run(lambda: pdf.count_pages(data, self._deadline), "Reading the PDF")
        self._take_pages(count)
        pages: list[Checked] = []
        while len(pages) < count and not (pages and pages[-1].reports[0].action == "block"):
            pages.append(self._page(data, len(pages), words, from_tool))
        return Checked(
            reports=tuple(report for page in pages for report in page.reports),
            parts=tuple(part for page in pages for part in page.parts or ()),
            readings=tuple(reading for page in pages for reading in page.readings),
            is_pdf=True,
        )

    def _page(self, data: bytes, index: int, words: str, from_tool: bool) -> Checked:
        page = self._deadline.run(lambda: pdf.read_page(data, index, self._deadline), "Reading the PDF")
        checked = self._image(page.picture, words, from_tool, page.drawn)
        if not page.text:
            return checked
        text = self._guard.prompts["pdf_page"].text(page=str(index + 1), text=quote(page.text))
        readings = (*checked.readings, Reading(text=page.text))
        return replace(checked, parts=(*(checked.parts or ()), text), readings=readings)

    def _take_pages(self, count: int) -> None:
        if count > self._pages_left:
            raise ImageError(
                f"The request has more than {self._guard.settings.max_pdf_pages} PDF pages. "
                "Send fewer, or raise `max_pdf_pages`."
            )
        self._pages_left -= count

    def _unreadable(self, kind: Unreadable) -> Checked:
        cause, way_out = _UNREADABLE[kind]
        if kind in self._allowed:
            reason = f"The attachment went on unchecked, as the app allows the kind '{kind}'. It is {cause}."
            return Checked(reports=(Report(reasons=[reason]),))
        option = "" if kind in ("path", "nesting") else f", or add '{kind}' to `allow_unchecked`"
        return Checked.refused(f"The attachment is {cause}. {way_out}{option}.")

    def _occasion(self, words: str, from_tool: bool) -> Occasion:
        return Occasion(words=words, deadline=self._deadline, budget=self._budget, from_tool=from_tool)
