"""The LLM that a user may name to rule on what the text screen finds."""

import re
from collections.abc import Sequence

from langchain_core.language_models import BaseChatModel

from vald_guard.models.chat import complete
from vald_guard.report import Ruling, Source
from vald_guard.runtime.templates import Prompt, quote
from vald_guard.stages.ocr.image_text import Span

Messages = tuple[tuple[str, str], ...]

CONTEXT = 600
"""How many characters on each side of a passage the judge sees."""

_SOURCES: dict[Source, str] = {"upload": "the user's upload", "tool": "a tool's result"}
_RULINGS: dict[str, Ruling] = {"harmful": "harmful", "injection": "injection", "harmless": "harmless"}
_RULING = re.compile(rf"\b(?:not )?(?:{'|'.join(_RULINGS)})\b")


class Judge:
    def __init__(self, llm: BaseChatModel, prompt: Prompt, topics: Sequence[str]) -> None:
        self._llm, self._prompt, self._topics = llm, prompt, ", ".join(map(quote, topics)) or "none"

    def question(self, text: str, passage: Span, words: str, source: Source) -> Messages:
        start, end = passage
        messages = self._prompt.messages(
            text=quote(text[start:end].strip()),
            context=quote(text[max(0, start - CONTEXT) : end + CONTEXT]),
            source=_SOURCES[source],
            words=quote(words),
            topics=self._topics,
        )
        return tuple(messages)

    def rule(self, question: Messages) -> Ruling | None:
        """One call to the LLM, which raises `ModelError` if it fails. An unclear answer is no ruling."""
        said = set(_RULING.findall(complete(self._llm, question).evidence.lower()))
        return _RULINGS.get(said.pop()) if len(said) == 1 else None
