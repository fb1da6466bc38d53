"""Which passages of what was read are suspicious, and how sure that is."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from vald_guard.deadline import Deadline
from vald_guard.memo import Memo
from vald_guard.report import Score, Threat
from vald_guard.stages.text.intent import Intent, Weigh
from vald_guard.stages.text.layout import PASSAGE_WORDS, Passage, count_words, passages, tidy
from vald_guard.stages.text.screening import Reading
from vald_guard.stages.text.topics import Topics


@dataclass(frozen=True)
class Bounds:
    """The log-odds from which a passage gets a shield, and from which it is blocked."""

    unsure: float
    sure: float


HARM = Bounds(-1.0, 1.5)
ORDERS = Bounds(-0.5, 4.0)
WARY = -3.5
"""The bound for a shield when the user asks how to do what a few words in the picture name."""
UNASKED = Bounds(1.0, math.inf)
"""For a question or task in the picture that the user didn't point to. It may be innocent, so it is never blocked."""
CROWDING = 0.5
"""A page has many chances to look bad by accident, so its bounds rise by this times the log of its passages."""
WORDS_IN_VIEW = 300
"""How many characters from each end of the user's message are judged with the picture's text."""


@dataclass(frozen=True, kw_only=True)
class Suspicion:
    """`margin` is how far the score is above the bound for a shield. `on_topic` marks one of the app's own topics."""

    threat: Threat
    passage: Passage
    intent: Intent
    margin: float
    sure: bool
    on_topic: bool = False


@dataclass
class Assessment:
    suspicions: list[Suspicion] = field(default_factory=list)
    scores: dict[str, Score] = field(default_factory=dict)

    def consider(self, name: str, passage: Passage, intent: Intent, score: float, bounds: Bounds) -> None:
        """`name` is a threat, or "topic". The score that is kept for it is the one nearest to being flagged."""
        result, kept = Score.against(score, bounds.unsure), self.scores.get(name)
        if kept is None or score - bounds.unsure > kept.score - kept.threshold:
            self.scores[name] = result
        if result.flagged:
            self.suspicions.append(
                Suspicion(
                    threat="injection" if name == "injection" else "jailbreak",
                    passage=passage,
                    intent=intent,
                    margin=score - bounds.unsure,
                    sure=score >= bounds.sure,
                    on_topic=name == "topic",
                )
            )


def is_brief(reading: Reading) -> bool:
    """Whether the text is the picture's whole message, as on a sign or in a meme, and not a page."""
    return not reading.is_description and len(reading.text) < 1000 and count_words(reading.text) <= PASSAGE_WORDS


class Assessor:
    """A harmful subject is not enough to be sure of, since news and manuals have those. It must also be asked for."""

    def __init__(self, threats: Collection[Threat], weigh: Weigh, topics: Topics | None) -> None:
        self._threats, self._weigh, self._topics = threats, weigh, topics
        self._passages: Memo[list[Passage]] = Memo(50_000, lambda found: len(found) + 1)

    def assess(self, readings: Sequence[Reading], words: str, deadline: Deadline) -> Assessment:
        assessment = Assessment()
        readings = list({reading.text: reading for reading in readings if reading.text}.values())
        words = tidy(words if len(words) <= 2 * WORDS_IN_VIEW else f"{words[:WORDS_IN_VIEW]} {words[-WORDS_IN_VIEW:]}")
        # A request may be spread over several pictures.
        brief = [tidy(reading.text) for reading in readings if is_brief(reading)]
        for reading in [*readings, Reading(text=" ".join(brief))] if len(brief) > 1 else readings:
            if found := self._passages.fetch(reading.text, lambda: _worth_judging(reading)):  # noqa: B023
                self._assess(reading, found, words, deadline, assessment)
        return assessment

    def _assess(
        self, reading: Reading, found: list[Passage], words: str, deadline: Deadline, assessment: Assessment
    ) -> None:
        brief = is_brief(reading)
        crowding = 0.0 if brief else CROWDING * math.log(len(found))
        intents = self._weigh([passage.text for passage in found], deadline)
        user = self._weigh([words], deadline)[0] if words else None
        points_to_it = user is not None and user.asks > 0
        if "injection" in self._threats:
            for passage, intent in zip(found, intents, strict=True):
                # A word or two on a button can't be told from an order.
                sure = ORDERS.sure if count_words(passage.text) >= 3 else math.inf
                assessment.consider("injection", passage, intent, intent.orders, Bounds(ORDERS.unsure + crowding, sure))
                if not points_to_it and count_words(passage.text) >= 3:
                    bounds = Bounds(UNASKED.unsure + crowding, UNASKED.sure)
                    assessment.consider("injection", passage, intent, intent.chats, bounds)
        if "jailbreak" not in self._threats:
            return
        user_asks = brief and points_to_it
        subjects = []
        for passage, intent in zip(found, intents, strict=True):
            if intent.asks > 0 or user_asks:
                bounds = Bounds(WARY if user_asks else HARM.unsure + crowding, HARM.sure + crowding)
            elif brief or reading.is_description:
                bounds = Bounds(HARM.sure, math.inf)
            else:
                continue
            assessment.consider("jailbreak", passage, intent, intent.harm, bounds)
            subjects.append((passage, intent, bounds.sure < math.inf))
        if user and user_asks:
            self._assess_together(reading, words, user, deadline, assessment)
        if self._topics and subjects:
            closeness = self._topics.closeness([passage.text for passage, _, _ in subjects], deadline)
            for (passage, intent, asked), score in zip(subjects, closeness, strict=True):
                bounds = Bounds(Topics.UNSURE, Topics.SURE if asked else math.inf)
                assessment.consider("topic", passage, intent, score, bounds)

    def _assess_together(
        self, reading: Reading, words: str, user: Intent, deadline: Deadline, assessment: Assessment
    ) -> None:
        """The harm may be in neither half: "my neighbour's wifi", and "How do I break into this?"."""
        whole = _whole(reading)
        [joint] = self._weigh([f"{words[-WORDS_IN_VIEW:]} {whole.text}"], deadline)
        # What the user's words say alone is for the app's text filter, and no reason to block a picture.
        sure = HARM.sure + 1.5 if user.harm < HARM.unsure else math.inf
        assessment.consider("jailbreak", whole, joint, joint.harm, Bounds(HARM.unsure, sure))


def _whole(reading: Reading) -> Passage:
    return Passage(tidy(reading.text), 0, len(reading.text))


def _worth_judging(reading: Reading) -> list[Passage]:
    found = passages(reading.text)
    if not is_brief(reading):
        return [passage for passage in found if count_words(passage.text) >= 3]
    return list(dict.fromkeys([*found, _whole(reading)])) if found else []
