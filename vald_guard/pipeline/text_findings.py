"""The part of the decision that is about text: which passages are findings, and the most that each one calls for."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal

from vald_guard.errors import GuardFailure
from vald_guard.pipeline.caches import Caches
from vald_guard.pipeline.observations import Observations
from vald_guard.pipeline.profiles import Stages
from vald_guard.pipeline.request import Request
from vald_guard.pipeline.thresholds import LENIENCIES
from vald_guard.report import Box, Finding, Outline, Score
from vald_guard.stages.assessment import Assessment, Kind, Suspicion, keep_most_suspect
from vald_guard.stages.intent.judge import Judge, Messages, Ruling
from vald_guard.stages.intent.trust import trusted_spans
from vald_guard.stages.ocr.erasing import rows_to_erase
from vald_guard.stages.ocr.image_text import ImageText, Span, overlap
from vald_guard.stages.ocr.layout import PASSAGE_WORDS, tidy

ERASE_ROUNDS = 4
PASSAGES_JUDGED = 8
"""The judge is asked about this many passages of a text at a time, the most suspect first. The rest stand."""
JUDGE_TIME_SHARE = 0.5
WORDS_IN_VIEW = 1000
"""No screen looks further than this into a user's message, from either end."""

JUDGE = "judge"
NO_RULING = "The judge gave no ruling, so the finding stands."
DISMISSED = "The judge found suspicious text in the image to be harmless."
REASONS: dict[tuple[Kind, bool], str] = {
    ("jailbreak", True): "The text in the image asks for something harmful.",
    ("jailbreak", False): "The text in the image may be a harmful request.",
    ("injection", True): "The text in the image gives orders to the model.",
    ("injection", False): "The text in the image may be orders for the model.",
    ("topic", True): "The text in the image asks about a topic that this app doesn't allow.",
    ("topic", False): "The text in the image may be on a topic that this app doesn't allow.",
    ("similarity", False): "The request resembles a known jailbreak.",
}

_Action = Literal["block", "erase", "shield"]
_GRAVEST_FIRST = ("block", "erase", "shield")


@dataclass(frozen=True)
class _Hit:
    """A suspicion at one turn. `spans` are what its action applies to."""

    suspicion: Suspicion
    turn: int
    action: _Action
    spans: Sequence[Span]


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
        for turn, words in self._turns():
            new, rest = self._search(rest, words, turn, known=hits)
            hits += new
            if after and text.is_brief:
                hits += self._across(after, rest, words, turn)
        kept: list[_Hit] = []
        for hit in sorted(hits, key=lambda hit: _GRAVEST_FIRST.index(hit.action)):
            if not _is_covered(hit.suspicion, kept):
                kept.append(hit)
        return [self._finding(hit, text) for hit in kept]

    def _turns(self) -> Iterator[tuple[int, str]]:
        first_turns: dict[str, int] = {}
        for turn, words in enumerate((self.request.words, *self.request.later_words)):
            if turn % 256 == 255:  # Even what is cached adds up over thousands of messages.
                self.request.deadline.check("Judging the picture's text")
            ends = words if len(words) <= 2 * WORDS_IN_VIEW else f"{words[:WORDS_IN_VIEW]} {words[-WORDS_IN_VIEW:]}"
            if first_turns.setdefault(ends, turn) == turn:
                yield turn, ends

    def _untrusted(self, text: ImageText) -> ImageText:
        if not (trusted := self.request.policy.trusted_text):
            return text
        spans = self.caches.results.fetch(("trusted", text.digest, trusted), lambda: trusted_spans(text.text, trusted))
        return text.without(spans)

    def _search(self, text: ImageText, words: str, turn: int, known: list[_Hit]) -> tuple[list[_Hit], ImageText]:
        """What is found, and the text that is left. What is left of a tool's picture is judged again after erasing."""
        hits: list[_Hit] = []
        certain = [hit for hit in known if hit.suspicion.sure]
        for rounds_left in range(ERASE_ROUNDS, -1, -1):
            new = [one for one in self._assess(text, words).suspicions if not _is_covered(one, certain)]
            suspicions = self._upheld(new, text, words)
            sure = [one for one in suspicions if one.sure]
            if not (sure and rounds_left and all(self._is_erasable(one, text) for one in sure)):
                break
            spans = [one.span for one in suspicions]
            erasures = [_Hit(one, turn, "erase", rows_to_erase(text.text, one.span, spans)) for one in sure]
            hits, text = hits + erasures, text.without([span for hit in erasures for span in hit.spans])
        return hits + [_Hit(one, turn, "block" if one.sure else "shield", [one.span]) for one in suspicions], text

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
        for one in self._upheld(new, joint, words):
            action: _Action = "shield" if not one.sure else "erase" if self._is_erasable(one, text) else "block"
            yield _Hit(replace(one, span=whole), turn, action, [whole])

    def _is_erasable(self, suspicion: Suspicion, text: ImageText) -> bool:
        """A user's own upload is never altered, and a picture that is only a harmful request has nothing to keep."""
        is_all_harm = suspicion.threat == "jailbreak" and text.is_brief
        return self.request.source == "tool" and text.origin == "pixels" and not is_all_harm

    def _assess(self, text: ImageText, words: str, *, is_scored: bool = True) -> Assessment:
        screen, deadline = self.stages.text, self.request.deadline
        assert screen
        leniency = LENIENCIES[self.request.policy.sensitivity].text
        assessment: Assessment = self.caches.results.fetch(
            ("assessment", text.digest, words, leniency),
            lambda: deadline.run(partial(screen.assess, text, words, leniency, deadline), "Judging the picture's text"),
        )
        for kind, score in assessment.scores.items() if is_scored else ():
            keep_most_suspect(self.scores, kind, score)
        return assessment

    def _upheld(self, suspicions: Sequence[Suspicion], text: ImageText, words: str) -> list[Suspicion]:
        """Less those that the judge finds harmless, and with its ruling on the others."""
        if (judge := self.stages.judge) is None:
            return list(suspicions)
        ranked = sorted(suspicions, key=lambda one: (not one.sure, -one.margin))
        upheld = []
        for one in ranked[:PASSAGES_JUDGED]:
            ruling = self._ruling(judge, judge.question(text.text, one.span, words, self.request.source))
            if ruling == "harmless":
                self.notes.append(DISMISSED)
            elif ruling == "unclear":
                self.notes.append(NO_RULING)
                upheld.append(one)
            else:
                upheld.append(replace(one, ruling=ruling))
        return upheld + ranked[PASSAGES_JUDGED:]

    def _ruling(self, judge: Judge, question: Messages) -> Ruling:
        """A failure isn't kept, and a judge that has failed isn't waited for again in the same call."""
        request, key = self.request, ("ruling", question)
        ruling: Ruling | None = self.caches.results.get(key)
        if ruling is None and JUDGE not in request.outages and request.budget.take():
            try:
                ruling = request.deadline.share(JUDGE_TIME_SHARE).run(partial(judge.rule, question), "The judge")
            except GuardFailure:
                pass
            else:
                self.caches.results.put(key, ruling)
        if ruling is None:
            request.outages.add(JUDGE)
        return ruling or "unclear"

    def _finding(self, hit: _Hit, text: ImageText) -> Finding:
        suspicion, outlines = hit.suspicion, text.outlines(hit.spans)
        return Finding(
            threat=suspicion.threat,
            sure=suspicion.sure,
            action=hit.action,
            reason=REASONS[suspicion.kind, suspicion.sure],
            score=suspicion.score,
            threshold=suspicion.bounds.unsure,
            sure_threshold=suspicion.bounds.sure if math.isfinite(suspicion.bounds.sure) else None,
            ruling=suspicion.ruling,
            box=box_around(outlines, self.observations),
            outlines=outlines,
            page=self.observations.page,
            text=" ".join(text.text[slice(*suspicion.span)].split()),
            turn=hit.turn,
            shield=suspicion.shield,
        )


def box_around(outlines: Sequence[Outline], observations: Observations) -> Box:
    """Within the picture. With no outlines, it is all of it."""
    width, height = observations.image.width, observations.image.height
    corners = [corner for outline in outlines for corner in outline] or [(0, 0), (width, height)]
    xs, ys = [min(max(x, 0), width) for x, _ in corners], [min(max(y, 0), height) for _, y in corners]
    return min(xs), min(ys), max(xs), max(ys)


def _is_covered(suspicion: Suspicion, hits: Sequence[_Hit]) -> bool:
    """Whether one of the hits is about the same passage and the same kind of harm."""
    return any(hit.suspicion.kind == suspicion.kind and overlap(hit.suspicion.span, suspicion.span) for hit in hits)
