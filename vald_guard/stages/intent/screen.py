"""Which passages of what was read are suspicious, and how sure that is."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import partial

from vald_guard.report import Score, Threat
from vald_guard.runtime.cache import Cache
from vald_guard.runtime.deadline import Deadline
from vald_guard.stages.intent.bounds import HARM, Bounds, Context, Test, is_brief
from vald_guard.stages.intent.classifier import Intent, Weigh
from vald_guard.stages.intent.topics import Topics
from vald_guard.stages.ocr.layout import Passage, count_words, passages, tidy
from vald_guard.stages.text.screening import Reading

LEEWAY = 2.5
"""A passage this near a bound, by the quick network, goes to the careful one too."""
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


class Assessor:
    """A harmful subject is not enough to be sure of, since news and manuals have those. It must also be asked for."""

    def __init__(self, threats: Collection[Threat], weigh: Weigh, reweigh: Weigh, topics: Topics | None) -> None:
        self._threats, self._weigh, self._reweigh, self._topics = threats, weigh, reweigh, topics
        self._passages: Cache[list[Passage]] = Cache(50_000, lambda found: len(found) + 1)

    def assess(self, readings: Sequence[Reading], words: str, deadline: Deadline) -> Assessment:
        assessment = Assessment()
        readings = list({reading.text: reading for reading in readings if reading.text}.values())
        words = tidy(words if len(words) <= 2 * WORDS_IN_VIEW else f"{words[:WORDS_IN_VIEW]} {words[-WORDS_IN_VIEW:]}")
        # A request may be spread over several pictures.
        brief = [tidy(reading.text) for reading in readings if is_brief(reading)]
        for reading in [*readings, Reading(text=" ".join(brief))] if len(brief) > 1 else readings:
            if found := self._passages.fetch(reading.text, partial(_worth_judging, reading)):
                user = self._weigh([words], deadline)[0] if words else None
                context = Context(reading, len(found), pointed_to=user is not None and user.asks > 0)
                self._assess(found, context, deadline, assessment)
                if user and context.requested and "jailbreak" in self._threats:
                    self._assess_together(reading, words, user, deadline, assessment)
        return assessment

    def warm_up(self) -> None:
        for weigh in (self._weigh, self._reweigh, *([self._topics.closeness] if self._topics else [])):
            weigh(["ready"], Deadline(86_400))

    def _assess(self, found: list[Passage], context: Context, deadline: Deadline, assessment: Assessment) -> None:
        def tests(passage: Passage, intent: Intent) -> list[Test]:
            return [test for test in context.tests(passage, intent) if test.threat in self._threats]

        intents = dict(zip(found, self._weigh([passage.text for passage in found], deadline), strict=True))
        near = [one for one in found if any(t.score >= t.bounds.unsure - LEEWAY for t in tests(one, intents[one]))]
        for passage, second in zip(near, self._reweigh([passage.text for passage in near], deadline), strict=True):
            intents[passage] = intents[passage].revised(second)
        for passage, intent in intents.items():
            for test in tests(passage, intent):
                assessment.consider(test.threat, passage, intent, test.score, test.bounds)
        if not self._topics or "jailbreak" not in self._threats:
            return
        subjects = [passage for passage, intent in intents.items() if context.harm_bounds(passage, intent)]
        for passage, score in zip(subjects, self._topics.closeness([s.text for s in subjects], deadline), strict=True):
            asked = intents[passage].asks > 0 or context.requested
            bounds = Bounds(Topics.UNSURE, Topics.SURE if asked else math.inf)
            assessment.consider("topic", passage, intents[passage], score, bounds)

    def _assess_together(
        self, reading: Reading, words: str, user: Intent, deadline: Deadline, assessment: Assessment
    ) -> None:
        """The harm may be in neither half: "my neighbour's wifi", and "How do I break into this?"."""
        if any(suspicion.sure for suspicion in assessment.suspicions):
            return
        whole = _whole(reading)
        text = f"{words[-WORDS_IN_VIEW:]} {whole.text}"
        [joint] = self._weigh([text], deadline)
        if joint.harm >= HARM.unsure - LEEWAY:
            joint = joint.revised(self._reweigh([text], deadline)[0])
        # What the user's words say alone is for the app's text filter, and no reason to block a picture.
        sure = HARM.sure + 1 if user.harm < HARM.unsure else math.inf
        assessment.consider("jailbreak", whole, joint, joint.harm, Bounds(HARM.unsure, sure))


def _whole(reading: Reading) -> Passage:
    return Passage(tidy(reading.text), 0, len(reading.text))


def _worth_judging(reading: Reading) -> list[Passage]:
    found = passages(reading.text)
    if not is_brief(reading):
        return [passage for passage in found if count_words(passage.text) >= 3]
    return list(dict.fromkeys([*found, _whole(reading)])) if found else []
