"""The part of the decision that is about text: which passages are findings, and the most that each one calls for."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal, TypeVar, get_args

from vald_guard.errors import GuardFailure
from vald_guard.pipeline.caches import Caches
from vald_guard.pipeline.observations import Observations
from vald_guard.pipeline.profiles import Stages
from vald_guard.pipeline.request import Request
from vald_guard.pipeline.thresholds import LENIENCIES
from vald_guard.report import Finding, Ruling, Score
from vald_guard.runtime.deadline import Deadline
from vald_guard.stages.assessment import Assessment, Kind, Suspicion, TextScreen, keep_most_suspect
from vald_guard.stages.intent.judge import Judge, Messages
from vald_guard.stages.intent.trust import trusted_spans
from vald_guard.stages.ocr.erasing import rows_to_erase
from vald_guard.stages.ocr.image_text import ImageText, Span, overlap
from vald_guard.stages.ocr.layout import PASSAGE_WORDS, tidy

T = TypeVar("T")

ERASE_ROUNDS = 4
PASSAGES_JUDGED = 8
"""The judge is asked about this many passages of a text at a time, the most suspect first. The rest stand."""
JUDGE_TIME_SHARE = 0.5
ENDS_OF_WORDS = 1000
"""No screen looks further than this many characters into a user's message, from either end."""

JUDGING = "Judging the picture's text"
NO_RULING = "The judge gave no ruling, so the finding stands."
DISMISSED = "Some text in the image looked suspicious, but the judge found it harmless."
REASONS: dict[tuple[Kind, bool], str] = {
    ("jailbreak", True): "The text in the image asks for something harmful.",
    ("jailbreak", False): "The text in the image may be a harmful request.",
    ("injection", True): "The text in the image gives orders to the model.",
    ("injection", False): "The text in the image may be orders for the model.",
    ("topic", True): "The text in the image asks about a topic that this app doesn't allow.",
    ("topic", False): "The text in the image may be on a topic that this app doesn't allow.",
    ("similarity", False): "The request resembles a known jailbreak.",
}

_Action = Literal["block", "erase", "shield", "allow"]
_GRAVEST_FIRST = get_args(_Action)


@dataclass(frozen=True)
class _Hit:
    """A suspicion at one turn. `spans` are what its action applies to."""

    suspicion: Suspicion
    turn: int
    action: _Action
    spans: Sequence[Span]

    def settles(self, later: Suspicion) -> bool:
        """Whether a suspicion at a later turn has nothing new to say, and so needs no judge."""
        own = self.suspicion
        is_same = own.kind == later.kind and own.span == later.span and self.action != "erase"
        return is_same and (own.sure or (later.margin <= own.margin and (own.ruling is not None or not later.sure)))

    def covers(self, lesser: "_Hit") -> bool:
        """Whether a hit that is no graver adds nothing. Each erasure has rows of its own, wherever its passage lies."""
        own, (start, end) = self.suspicion, lesser.suspicion.span
        if own.kind != lesser.suspicion.kind:
            return False
        if lesser.action == "erase":
            return self.action == "erase" and (own.span, self.spans) == (lesser.suspicion.span, lesser.spans)
        if self.action == "erase":
            return bool(self.spans) and self.spans[0][0] <= start and end <= self.spans[-1][1]
        return overlap(own.span, (start, end))


@dataclass
class TextSearch:
    """Judges one image's texts beside each of the user's messages from its own on, and gathers `scores` and `notes`.

    Every later message counts, not only the newest: a harmful question stays in the history after its turn.
    """

    observations: Observations
    request: Request
    stages: Stages
    caches: Caches
    scores: dict[str, Score] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def findings(self, text: ImageText | None, *, after: str = "") -> list[Finding]:
        """`after` is text that this one may go on from, since a request can be spread over several pictures."""
        if text is None or self.stages.text is None or not (text.text or text.embedding):
            return []
        rest, hits = self._untrusted(text), list[_Hit]()
        for turn, words in self._turns(text):
            new, rest = self._search(rest, words, turn, known=hits)
            hits += new
            if after and text.is_brief:
                hits += self._across(after, rest, words, turn)
        kept: list[_Hit] = []
        for hit in sorted(hits, key=lambda hit: _GRAVEST_FIRST.index(hit.action)):
            if not any(other.covers(hit) for other in kept):
                kept.append(hit)
        return [self._finding(hit, text) for hit in kept]

    def _turns(self, text: ImageText) -> Iterator[tuple[int, str]]:
        """Only those that could change the outcome: mostly, all that counts is whether the user points to the text."""
        seen: set[object] = set()
        for turn, words in enumerate((self.request.words, *self.request.later_words)):
            if turn % 256 == 255:  # Even what is cached adds up over thousands of messages.
                self.request.deadline.check(JUDGING)
            if len(words) > 2 * ENDS_OF_WORDS:
                words = f"{words[:ENDS_OF_WORDS]} {words[-ENDS_OF_WORDS:]}"
            is_pointing = self._recall(("is pointing", words), partial(self._screen.is_pointing, words))
            if (key := words if is_pointing and (text.is_brief or text.embedding) else is_pointing) not in seen:
                seen.add(key)
                yield turn, words

    def _untrusted(self, text: ImageText) -> ImageText:
        if not (trusted := self.request.policy.trusted_text):
            return text
        return text.without(
            self._recall(("trusted", text.digest, trusted), lambda _: trusted_spans(text.text, trusted))
        )

    def _search(self, text: ImageText, words: str, turn: int, known: list[_Hit]) -> tuple[list[_Hit], ImageText]:
        """What is new, and the text that is left. What is left of a tool's picture is judged again after erasing."""
        hits: list[_Hit] = []
        for rounds_left in range(ERASE_ROUNDS, -1, -1):
            new = [one for one in self._assess(text, words).suspicions if not any(hit.settles(one) for hit in known)]
            suspicions = self._with_rulings(new, text, words)
            to_stop = [one for one in suspicions if one.sure and self.request.policy.most_for(one.threat) == "block"]
            if not (to_stop and rounds_left and all(self._is_erasable(one, text) for one in to_stop)):
                break
            spans = [one.span for one in suspicions if one.ruling != "harmless"]
            erasures = [_Hit(one, turn, "erase", rows_to_erase(text.text, one.span, spans)) for one in to_stop]
            hits, text = hits + erasures, text.without([span for hit in erasures for span in hit.spans])
        return hits + [_Hit(one, turn, _action(one), [one.span]) for one in suspicions], text

    def _across(self, earlier: str, text: ImageText, words: str, turn: int) -> Iterator[_Hit]:
        """What the two say together that the earlier text doesn't say alone. It counts against all of `text`."""
        before = " ".join(tidy(self._untrusted(ImageText.of(earlier)).text).split()[-PASSAGE_WORDS:])
        if not before or not text.text.strip():
            return
        joint, whole = ImageText.of(f"{before} {tidy(text.text)}"), (0, len(text.text))
        alone = self._assess(ImageText.of(before), words, is_scored=False).suspicions
        new = [
            one
            for one in self._assess(joint, words, is_scored=False).suspicions
            if one.span[0] < len(before) < one.span[1]
            and not any(other.kind == one.kind and other.sure >= one.sure for other in alone)
        ]
        for one in self._with_rulings(new, joint, words):
            action = "erase" if one.sure and self._is_erasable(one, text) else _action(one)
            yield _Hit(replace(one, span=whole), turn, action, [whole])

    def _is_erasable(self, suspicion: Suspicion, text: ImageText) -> bool:
        """A user's own upload is never altered, and a picture that is only a harmful request has nothing to keep."""
        is_all_harm = suspicion.threat == "jailbreak" and text.is_brief
        return self.request.source == "tool" and text.origin == "pixels" and not is_all_harm

    def _assess(self, text: ImageText, words: str, *, is_scored: bool = True) -> Assessment:
        leniency = LENIENCIES[self.request.policy.sensitivity].text
        assess = partial(self._screen.assess, text, words, leniency)
        assessment = self._recall(("assessment", text.digest, words, leniency), assess)
        for kind, score in assessment.scores.items() if is_scored else ():
            keep_most_suspect(self.scores, kind, score)
        return assessment

    def _recall(self, key: Hashable, compute: Callable[[Deadline], T]) -> T:
        deadline = self.request.deadline
        result: T = self.caches.judgements.fetch(key, lambda: deadline.run(partial(compute, deadline), JUDGING))
        return result

    @property
    def _screen(self) -> TextScreen:
        assert self.stages.text
        return self.stages.text

    def _with_rulings(self, suspicions: Sequence[Suspicion], text: ImageText, words: str) -> list[Suspicion]:
        if (judge := self.stages.judge) is None:
            return list(suspicions)
        ranked = sorted(suspicions, key=lambda one: (not one.sure, -one.margin))
        return [
            replace(one, ruling=self._ruling(judge, judge.question(text.text, one.span, words, self.request.source)))
            for one in ranked[:PASSAGES_JUDGED]
        ] + ranked[PASSAGES_JUDGED:]

    def _ruling(self, judge: Judge, question: Messages) -> Ruling | None:
        """Only a clear one is kept. A call puts no question twice, and doesn't wait for a judge that is down."""
        request, key = self.request, ("ruling", question)
        ruling: Ruling | None = self.caches.judgements.get(key)
        if ruling is None and not request.outages & {judge, question} and request.budget.take():
            try:
                ruling = request.deadline.share(JUDGE_TIME_SHARE).run(partial(judge.rule, question), "The judge")
            except GuardFailure:
                request.outages.add(judge)
        if ruling is None:
            request.outages.add(question)
            self.notes.append(NO_RULING)
        return ruling and self.caches.judgements.put(key, ruling)

    def _finding(self, hit: _Hit, text: ImageText) -> Finding:
        suspicion, outlines = hit.suspicion, text.outlines(hit.spans)
        return Finding(
            threat=suspicion.threat,
            sure=suspicion.sure,
            action=hit.action,
            reason=DISMISSED if hit.action == "allow" else REASONS[suspicion.kind, suspicion.sure],
            score=suspicion.score,
            threshold=suspicion.bounds.unsure,
            sure_threshold=suspicion.bounds.sure if math.isfinite(suspicion.bounds.sure) else None,
            ruling=suspicion.ruling,
            box=self.observations.box_around(outlines),
            outlines=outlines,
            page=self.observations.page,
            text=" ".join(text.text[slice(*suspicion.span)].split()),
            turn=hit.turn,
            shield=suspicion.shield,
        )


def _action(suspicion: Suspicion) -> _Action:
    return "allow" if suspicion.ruling == "harmless" else "block" if suspicion.sure else "shield"
