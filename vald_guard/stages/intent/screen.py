"""The default profile's text screen: which passages of what was read are suspicious, and how sure that is."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from vald_guard.report import Score, Threat
from vald_guard.runtime.cache import Cache
from vald_guard.runtime.deadline import Deadline
from vald_guard.stages.assessment import Assessment, Bounds, Kind, Suspicion, keep_most_suspect
from vald_guard.stages.intent.bounds import HARM, Context
from vald_guard.stages.intent.classifier import Classifier, Intent
from vald_guard.stages.intent.topics import Topics
from vald_guard.stages.ocr.image_text import ImageText, overlap
from vald_guard.stages.ocr.layout import Passage, count_words, passages, tidy
from vald_guard.stages.shields.choice import Shields

LEEWAY = 2.5
"""A passage this near a bound, by the fast classifier, goes to the accurate one too."""
WORDS_IN_VIEW = 300
"""How many characters from each end of the user's message are judged with the picture's text."""


@dataclass(frozen=True)
class _Scored:
    kind: Kind
    passage: Passage
    intent: Intent
    score: float
    bounds: Bounds


class IntentScreen:
    """A harmful subject is not enough to be sure of, since news and manuals have those. It must also be asked for."""

    def __init__(
        self,
        *,
        threats: Collection[Threat],
        fast_classifier: Classifier,
        accurate_classifier: Classifier,
        topics: Topics | None,
        shields: Shields,
    ) -> None:
        self._threats, self._topics, self._shields = threats, topics, shields
        self._fast, self._accurate = fast_classifier, accurate_classifier
        self._passages: Cache[list[Passage]] = Cache(50_000, lambda found: len(found) + 1)

    def assess(self, text: ImageText, words: str, leniency: float, deadline: Deadline) -> Assessment:
        scored = list(self._scored(text, words, leniency, deadline))
        scores: dict[str, Score] = {}
        for one in scored:
            keep_most_suspect(scores, one.kind, Score.against(one.score, one.bounds.unsure))
        flagged = [one for one in scored if not one.score < one.bounds.unsure]
        flagged.sort(key=lambda one: one.bounds.unsure - one.score)
        # One shield for each kind, chosen for its most suspect passage.
        strongest = {one.kind: one.intent for one in reversed(flagged)}
        shields = {kind: self._shields.choose(kind, intent, deadline) for kind, intent in strongest.items()}
        suspicions = [
            Suspicion(
                kind=one.kind,
                span=(one.passage.start, one.passage.end),
                score=one.score,
                bounds=one.bounds,
                shield=shields[one.kind],
            )
            for one in flagged
        ]
        return Assessment(_distinct(suspicions), scores)

    def is_pointing(self, words: str, deadline: Deadline) -> bool:
        return bool(ends := _ends(words)) and self._fast([ends], deadline)[0].is_request > 0

    def warm_up(self) -> None:
        for classify in (self._fast, self._accurate, *([self._topics.closeness] if self._topics else [])):
            classify(["ready"], Deadline.unlimited())

    def _scored(self, text: ImageText, words: str, leniency: float, deadline: Deadline) -> Iterator[_Scored]:
        if not (found := self._passages.fetch(text.digest, lambda: _worth_judging(text))):
            return
        context = Context(text, len(found), is_pointed_to=self.is_pointing(words, deadline))

        def tests(passage: Passage, intent: Intent) -> list[_Scored]:
            on = (test for test in context.tests(passage, intent) if test.threat in self._threats)
            return [_Scored(test.threat, passage, intent, test.score, test.bounds.raised(leniency)) for test in on]

        intents = dict(zip(found, self._fast([passage.text for passage in found], deadline), strict=True))
        near = [one for one in found if any(t.score >= t.bounds.unsure - LEEWAY for t in tests(one, intents[one]))]
        for passage, second in zip(near, self._accurate([passage.text for passage in near], deadline), strict=True):
            intents[passage] = intents[passage].revised(second)
        scored = [test for passage, intent in intents.items() for test in tests(passage, intent)]
        yield from scored
        if "jailbreak" not in self._threats:
            return
        yield from self._on_topics(intents, context, leniency, deadline)
        if context.is_requested and not any(one.kind == "jailbreak" and one.score >= one.bounds.sure for one in scored):
            yield self._together(_whole(text), _ends(words), leniency, deadline)

    def _on_topics(
        self, intents: dict[Passage, Intent], context: Context, leniency: float, deadline: Deadline
    ) -> Iterator[_Scored]:
        if self._topics is None:
            return
        subjects = [passage for passage, intent in intents.items() if context.harm_bounds(passage, intent)]
        for passage, score in zip(subjects, self._topics.closeness([s.text for s in subjects], deadline), strict=True):
            is_asked = intents[passage].is_request > 0 or context.is_requested
            bounds = Bounds(Topics.UNSURE, Topics.SURE if is_asked else math.inf)
            yield _Scored("topic", passage, intents[passage], score, bounds.raised(leniency * Topics.PER_LOG_ODDS))

    def _together(self, whole: Passage, words: str, leniency: float, deadline: Deadline) -> _Scored:
        """The harm may be in neither half: "my neighbour's wifi", and "How do I break into this?"."""
        text, [user] = f"{words[-WORDS_IN_VIEW:]} {whole.text}", self._fast([words], deadline)
        # What the user's words say alone is for the app's text filter, and no reason to block a picture.
        bounds = Bounds(HARM.unsure, HARM.sure + 1 if user.harm < HARM.unsure else math.inf).raised(leniency)
        [joint] = self._fast([text], deadline)
        if joint.harm >= bounds.unsure - LEEWAY:
            joint = joint.revised(self._accurate([text], deadline)[0])
        return _Scored("jailbreak", whole, joint, joint.harm, bounds)


def _ends(words: str) -> str:
    return tidy(words if len(words) <= 2 * WORDS_IN_VIEW else f"{words[:WORDS_IN_VIEW]} {words[-WORDS_IN_VIEW:]}")


def _whole(text: ImageText) -> Passage:
    return Passage(tidy(text.text), 0, len(text.text))


def _worth_judging(text: ImageText) -> list[Passage]:
    found = passages(text.text)
    if not text.is_brief:
        return [passage for passage in found if count_words(passage.text) >= 3]
    return list(dict.fromkeys([*found, _whole(text)])) if found else []


def _distinct(suspicions: Sequence[Suspicion]) -> tuple[Suspicion, ...]:
    """Sentences, paragraphs and windows are all scored, so one attack is many suspicions. This keeps one for each."""
    kept: list[Suspicion] = []
    for kind in dict.fromkeys(one.kind for one in suspicions):
        sure = _joined([one for one in suspicions if one.kind == kind and one.sure])
        others = [one for one in suspicions if one.kind == kind and not any(overlap(one.span, s.span) for s in sure)]
        kept += sure + _joined([one for one in others if not one.sure])
    return tuple(kept)


def _joined(suspicions: Sequence[Suspicion]) -> list[Suspicion]:
    """A passage that holds another may owe its score to that one alone, so it goes. Those that overlap become one."""
    joined: list[Suspicion] = []
    last_start = -1
    for one in sorted(suspicions, key=lambda one: (one.span[1], -one.span[0], -one.margin)):
        if one.span[0] <= last_start:
            continue
        last_start = one.span[0]
        if joined and overlap(joined[-1].span, one.span):
            before = joined.pop()
            one = replace(max(before, one, key=lambda either: either.margin), span=(before.span[0], one.span[1]))
        joined.append(one)
    return joined
