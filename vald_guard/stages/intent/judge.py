"""The LLM that a user may name to settle the unsure cases."""

import re
from collections.abc import Sequence
from dataclasses import replace

from langchain_core.language_models import BaseChatModel

from vald_guard.errors import GuardFailure
from vald_guard.models.chat import complete
from vald_guard.runtime.cache import Cache
from vald_guard.runtime.templates import Prompt, quote
from vald_guard.stages.intent.screen import Suspicion
from vald_guard.stages.text.screening import Occasion

PASSAGES_IN_VIEW = 6
WORDS_IN_VIEW = 1000
TIME_SHARE = 0.5
UNSETTLED = "The judge gave no ruling, so the doubt stands."

_RULING = re.compile(r"\b(not )?(harmful|injection|harmless)\b")


class Judge:
    """One call for all of a picture's doubts. If it fails, or the request has no calls left, they remain doubts."""

    def __init__(self, llm: BaseChatModel, prompt: Prompt, topics: Sequence[str]) -> None:
        self._llm, self._prompt, self._topics = llm, prompt, ", ".join(map(quote, topics)) or "none"
        self._rulings: Cache[str] = Cache(1024)

    def settle(self, doubts: Sequence[Suspicion], occasion: Occasion) -> list[Suspicion] | None:
        """The doubts with those that the judge confirms made sure, less those it clears. `None` without a ruling."""
        ranked = sorted(doubts, key=lambda doubt: -doubt.margin)
        shown, unseen = ranked[:PASSAGES_IN_VIEW], ranked[PASSAGES_IN_VIEW:]
        text = "\n".join(dict.fromkeys(doubt.passage.text for doubt in shown))
        ruling = self._rule(text, occasion.words[-WORDS_IN_VIEW:], occasion)
        if ruling is None:
            return None
        if ruling == "harmless":
            return unseen
        threat = "injection" if ruling == "injection" else "jailbreak"
        return [replace(doubt, sure=doubt.threat == threat) for doubt in shown] + unseen

    def _rule(self, text: str, words: str, occasion: Occasion) -> str | None:
        if known := self._rulings.get((text, words)):
            return known
        if not occasion.budget.take():
            return None
        messages = self._prompt.messages(text=quote(text), words=quote(words), topics=self._topics)
        try:
            reply = occasion.deadline.share(TIME_SHARE).run(lambda: complete(self._llm, messages), "The judge")
        except GuardFailure:
            return None
        rulings = {denied + ruling for denied, ruling in _RULING.findall(reply.text.lower())}
        if len(rulings) != 1 or (ruling := rulings.pop()).startswith("not"):
            return None
        return self._rulings.put((text, words), ruling)
