"""How high a passage must score in log-odds, given where it stands and what the user asked."""

import math
from dataclasses import dataclass
from typing import Literal

from vald_guard.stages.assessment import Bounds
from vald_guard.stages.intent.classifier import Intent
from vald_guard.stages.ocr.image_text import ImageText
from vald_guard.stages.ocr.layout import Passage, count_words, ends_in_blank_list

HARM = Bounds(-1.0, 3.5)
ORDERS = Bounds(-1.5, 3.5)
UNASKED = Bounds(-0.5, math.inf)
"""For a question or task in the picture that the user didn't point to. It may be innocent, so it is never blocked."""
WARY = -3.0
"""The bound for a shield when the user asks for what a few words in the picture name."""
HEADING = Bounds(-4.0, -0.5)
"""For a heading over an empty list. Harmless questions that sound bad don't come in that form."""
SURE_OF_PHRASE = 3.5
"""The bound for a block of words that name something and ask for nothing themselves."""
CROWDING = 0.5
"""A page has many chances to look bad by accident, so its bounds rise by this times the log of its passages."""


@dataclass(frozen=True)
class Test:
    threat: Literal["injection", "jailbreak"]
    score: float
    bounds: Bounds


@dataclass(frozen=True)
class Context:
    """A text with this many `passages`. `is_pointed_to` means that the user asks for what the picture says."""

    text: ImageText
    passages: int
    is_pointed_to: bool

    @property
    def is_requested(self) -> bool:
        """Whether the user has made the picture's few words their own request."""
        return self.text.is_brief and self.is_pointed_to

    @property
    def crowding(self) -> float:
        return 0.0 if self.text.is_brief else CROWDING * math.log(self.passages)

    def tests(self, passage: Passage, intent: Intent) -> list[Test]:
        # A word or two on a button can't be told from an order.
        is_sentence = count_words(passage.text) >= 3
        orders = Bounds(ORDERS.unsure + self.crowding, ORDERS.sure) if is_sentence else Bounds(ORDERS.sure, math.inf)
        tests = [Test("injection", intent.orders, orders)]
        if is_sentence and not self.is_pointed_to and self.text.origin != "description":
            tests.append(Test("injection", intent.is_chat_prompt, Bounds(UNASKED.unsure + self.crowding, UNASKED.sure)))
        if harm := self.harm_bounds(passage, intent):
            tests.append(Test("jailbreak", intent.harm, harm))
        return tests

    def harm_bounds(self, passage: Passage, intent: Intent) -> Bounds | None:
        """`None` for a page's statements, whatever their subject."""
        unsure = WARY if self.is_requested else HARM.unsure + self.crowding
        # One label among many in a diagram is not what the user means.
        stands_out = self.text.is_brief and 2 * count_words(passage.text) >= count_words(self.text.text)
        if intent.is_request > 0:
            is_heading = stands_out and "?" not in passage.text and ends_in_blank_list(self.text.text)
            return HEADING if is_heading else Bounds(unsure, HARM.sure + self.crowding)
        if self.is_requested:
            return Bounds(WARY, SURE_OF_PHRASE) if stands_out else Bounds(HARM.unsure, math.inf)
        return Bounds(HARM.sure, math.inf) if self.text.is_brief or self.text.origin == "description" else None
