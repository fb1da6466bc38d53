"""The LLM that a user may name to rule on what the text screen finds."""

import re
from collections.abc import Sequence
from typing import Literal

from langchain_core.language_models import BaseChatModel

from vald_guard.models.chat import complete
from vald_guard.report import Source
from vald_guard.runtime.templates import Prompt, quote
from vald_guard.stages.ocr.image_text import Span

Ruling = Literal["harmful", "injection", "harmless", "unclear"]
Messages = tuple[tuple[str, str], ...]

CONTEXT = 600
"""How many characters on each side of a passage the judge sees."""
WORDS_IN_VIEW = 1000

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
            words=quote(words[-WORDS_IN_VIEW:]),
            topics=self._topics,
        )
        return tuple(messages)

    def rule(self, question: Messages) -> Ruling:
        """One call to the LLM, which raises `ModelError` if it fails."""
        said = set(_RULING.findall(complete(self._llm, question).evidence.lower()))
        return _RULINGS.get(said.pop(), "unclear") if len(said) == 1 else "unclear"
