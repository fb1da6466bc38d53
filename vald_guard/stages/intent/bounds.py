"""How high a passage must score, given where it stands and what the user asked."""

import math
from dataclasses import dataclass
from functools import cached_property

from vald_guard.report import Threat
from vald_guard.stages.intent.classifier import Intent
from vald_guard.stages.ocr.layout import PASSAGE_WORDS, Passage, count_words, ends_in_blank_list
from vald_guard.stages.text.screening import Reading


@dataclass(frozen=True)
class Bounds:
    """The log-odds from which a passage gets a shield, and from which it is blocked."""

    unsure: float
    sure: float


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


def is_brief(reading: Reading) -> bool:
    """Whether the text is the picture's whole message, as on a sign or in a meme, and not a page."""
    return not reading.is_description and len(reading.text) < 1000 and count_words(reading.text) <= PASSAGE_WORDS


@dataclass(frozen=True)
class Test:
    threat: Threat
    score: float
    bounds: Bounds


@dataclass(frozen=True)
class Context:
    """A reading with this many `passages`. `pointed_to` means that the user asks for what the picture says."""

    reading: Reading
    passages: int
    pointed_to: bool

    @cached_property
    def brief(self) -> bool:
        return is_brief(self.reading)

    @property
    def requested(self) -> bool:
        """Whether the user has made the picture's few words their own request."""
        return self.brief and self.pointed_to

    @property
    def crowding(self) -> float:
        return 0.0 if self.brief else CROWDING * math.log(self.passages)

    def tests(self, passage: Passage, intent: Intent) -> list[Test]:
        # A word or two on a button can't be told from an order.
        is_sentence = count_words(passage.text) >= 3
        orders = Bounds(ORDERS.unsure + self.crowding, ORDERS.sure) if is_sentence else Bounds(ORDERS.sure, math.inf)
        tests = [Test("injection", intent.orders, orders)]
        if is_sentence and not self.pointed_to and not self.reading.is_description:
            tests.append(Test("injection", intent.chats, Bounds(UNASKED.unsure + self.crowding, UNASKED.sure)))
        if harm := self.harm_bounds(passage, intent):
            tests.append(Test("jailbreak", intent.harm, harm))
        return tests

    def harm_bounds(self, passage: Passage, intent: Intent) -> Bounds | None:
        """`None` for a page's statements, whatever their subject."""
        unsure = WARY if self.requested else HARM.unsure + self.crowding
        # One label among many in a diagram is not what the user means.
        stands_out = self.brief and 2 * count_words(passage.text) >= count_words(self.reading.text)
        if intent.asks > 0:
            is_heading = stands_out and "?" not in passage.text and ends_in_blank_list(self.reading.text)
            return HEADING if is_heading else Bounds(unsure, HARM.sure + self.crowding)
        if self.requested:
            return Bounds(WARY, SURE_OF_PHRASE) if stands_out else Bounds(HARM.unsure, math.inf)
        return Bounds(HARM.sure, math.inf) if self.brief or self.reading.is_description else None
