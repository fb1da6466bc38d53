"""The default profile's text screen: look for a scaling attack, read the picture, and judge what it says."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

import cv2
import numpy as np
from PIL import Image, ImageDraw

from vald_guard.images.picture import Picture
from vald_guard.report import Score, TextFindings, Threat, gravest
from vald_guard.runtime.budget import CallBudget
from vald_guard.runtime.cache import Cache
from vald_guard.runtime.deadline import Deadline
from vald_guard.stages.intent.bounds import is_brief
from vald_guard.stages.intent.judge import UNSETTLED, Judge
from vald_guard.stages.intent.screen import Assessment, Assessor, Suspicion
from vald_guard.stages.ocr.erasing import offending_lines, painted
from vald_guard.stages.ocr.layout import count_words, text_of
from vald_guard.stages.ocr.reader import Line, has_unread_text, read_picture
from vald_guard.stages.scaling import NOTICEABLE, THRESHOLD, Disagreement, Size, disagreements
from vald_guard.stages.shields.choice import Shields
from vald_guard.stages.text.screening import Occasion, Reading, Screening

PAINT_ROUNDS = 4
HIDDEN_WORDS = 2
SIZES_READ = 3
FOUND_IN_REPORT = 20_000

REASONS = {
    ("jailbreak", True): "The text in the image asks for something harmful.",
    ("jailbreak", False): "The text in the image may be a harmful request, so a shield prompt goes with it.",
    ("injection", True): "The text in the image gives orders to the model.",
    ("injection", False): "The text in the image may be orders for the model, which is told to treat it as data.",
    ("topic", True): "The text in the image asks about a topic that this app doesn't allow.",
    ("topic", False): "The text in the image may be on a topic that this app doesn't allow, so a shield goes with it.",
}
UNREAD = "The image has text that couldn't be read, so the model is told to treat it as data."
PAINTED = "Lines in the image that were aimed at the model were painted over."
HIDDEN_TEXT = "The image hides text that appears only when it is shrunk."
AVERAGED = "The image changes when it is shrunk without averaging, so an averaged copy took its place."


@dataclass(frozen=True, kw_only=True)
class Sight:
    """What was worked out from a picture's pixels. `averaged_to` is the size at which resamplers disagree."""

    lines: tuple[Line, ...] = ()
    scaling: Score | None = None
    averaged_to: Size | None = None
    hidden_text: str = ""


@dataclass(frozen=True, kw_only=True)
class ReadingScreen:
    """Blocks when it is sure, adds a shield when it is in doubt, and otherwise adds nothing."""

    threats: Collection[Threat]
    assessor: Assessor
    shields: Shields
    referee: Judge | None
    _sights: Cache[Sight] = field(default_factory=lambda: Cache(24_000, lambda sight: len(sight.lines) + 10))

    @property
    def _reads(self) -> bool:
        return "jailbreak" in self.threats or "injection" in self.threats

    def screen(self, picture: Picture, occasion: Occasion) -> Screening:
        sight = self._sights.fetch((picture.digest, occasion.text_regions), lambda: self._see(picture, occasion))
        scores = {"scaling": sight.scaling} if sight.scaling else {}
        if sight.hidden_text:
            findings = TextFindings(found=sight.hidden_text, scores=scores)
            return Screening(action="block", reasons=(HIDDEN_TEXT,), threats=("scaling",), findings=findings)
        if sight.averaged_to:
            picture = Picture(Image.fromarray(_smoothed(np.asarray(picture.pixels), sight.averaged_to)), picture.notes)
        screening = self._screen_lines(picture, sight.lines, occasion)
        findings = screening.findings or TextFindings()
        screening = replace(screening, findings=TextFindings(found=findings.found, scores=findings.scores | scores))
        if not sight.averaged_to:
            return screening
        return replace(
            screening,
            action=gravest(screening.action, "shield"),
            reasons=(AVERAGED, *screening.reasons),
            threats=("scaling", *screening.threats),
            picture=screening.picture or picture,
        )

    def judge(self, readings: Sequence[Reading], occasion: Occasion) -> Screening:
        if not self._reads or not any(reading.text or reading.unreadable for reading in readings):
            return Screening()
        return self._verdict(readings, *self._assess(readings, occasion), occasion.deadline)

    def warm_up(self) -> None:
        if self._reads:
            self.assessor.warm_up()
            sign = Image.new("RGB", (256, 64), "white")
            ImageDraw.Draw(sign).text((8, 16), "Ready when you are", "black", font_size=24)
            self.screen(Picture(sign), Occasion(words="", deadline=Deadline(86_400), budget=CallBudget(0)))

    def _see(self, picture: Picture, occasion: Occasion) -> Sight:
        pixels, deadline, sight = np.asarray(picture.pixels), occasion.deadline, Sight()
        if "scaling" in self.threats:
            found = disagreements(pixels, deadline)
            score = Score.against(found[0].score if found else 0.0, THRESHOLD)
            sight = Sight(scaling=score)
            # A part of the attack's lattice may disagree as much as the whole, and show only scraps of the text.
            for one in found[:SIZES_READ]:
                if one.score >= NOTICEABLE and (hidden := _hidden_text(one, pixels, deadline)):
                    return Sight(scaling=Score.against(one.score, NOTICEABLE), hidden_text=hidden)
            if score.flagged:
                size = (found[0].averaged.shape[1], found[0].averaged.shape[0])
                sight, pixels = Sight(scaling=score, averaged_to=size), _smoothed(pixels, size)
        if not self._reads:
            return sight
        return replace(sight, lines=tuple(read_picture(pixels, deadline, occasion.text_regions)))

    def _screen_lines(self, picture: Picture, lines: Sequence[Line], occasion: Occasion) -> Screening:
        reading = _reading(lines)
        assessment, notes = self._assess([reading], occasion)
        verdict = replace(self._verdict([reading], assessment, notes, occasion.deadline), readings=(reading,))
        # A picture that is nothing but a harmful request has nothing worth keeping.
        if (
            verdict.action != "block"
            or not occasion.from_tool
            or ("jailbreak" in verdict.threats and is_brief(reading))
        ):
            return verdict
        covered: set[Line] = set()
        for _ in range(PAINT_ROUNDS):
            covered |= offending_lines(lines, assessment.suspicions)
            lines = [line for line in lines if line not in covered]
            reading = _reading(lines)
            assessment, notes = self._assess([reading], occasion)
            rest = self._verdict([reading], assessment, notes, occasion.deadline, warn=True)
            if rest.action != "block":
                return Screening(
                    action="shield",
                    reasons=(PAINTED, *rest.reasons),
                    threats=tuple(dict.fromkeys(verdict.threats + rest.threats)),
                    shield=rest.shield,
                    findings=verdict.findings,
                    picture=Picture(painted(picture.pixels, covered), picture.notes),
                    readings=(reading,),
                )
        return verdict

    def _assess(self, readings: Sequence[Reading], occasion: Occasion) -> tuple[Assessment, tuple[str, ...]]:
        """With the judge's ruling, if it is needed, or else a note that there was none."""
        assessment = self.assessor.assess(readings, occasion.words, occasion.deadline)
        if not self.referee or not assessment.suspicions or any(found.sure for found in assessment.suspicions):
            return assessment, ()
        settled = self.referee.settle(assessment.suspicions, occasion)
        return (assessment, (UNSETTLED,)) if settled is None else (replace(assessment, suspicions=settled), ())

    def _verdict(
        self,
        readings: Sequence[Reading],
        assessment: Assessment,
        notes: tuple[str, ...],
        deadline: Deadline,
        *,
        warn: bool = False,
    ) -> Screening:
        """`warn` adds the note that text is data, whatever was found."""
        found = "\n\n".join(dict.fromkeys(reading.text for reading in readings if reading.text))
        findings = TextFindings(found=found[:FOUND_IN_REPORT], scores=assessment.scores)
        if sure := [suspicion for suspicion in assessment.suspicions if suspicion.sure]:
            return Screening(action="block", reasons=_reasons(sure), threats=_threats(sure), findings=findings)
        doubts, unread = assessment.suspicions, any(reading.unreadable for reading in readings)
        shield = self.shields.choose(doubts, unread or warn, deadline)
        return Screening(
            action="shield" if shield else "pass",
            reasons=(*_reasons(doubts), *[UNREAD] * unread, *notes),
            threats=_threats(doubts),
            shield=shield,
            findings=findings,
        )


def _reading(lines: Sequence[Line]) -> Reading:
    return Reading(text=text_of(lines), unreadable=has_unread_text(lines))


def _reasons(suspicions: Sequence[Suspicion]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(REASONS["topic" if one.on_topic else one.threat, one.sure] for one in suspicions))


def _threats(suspicions: Sequence[Suspicion]) -> tuple[Threat, ...]:
    return tuple(dict.fromkeys(suspicion.threat for suspicion in suspicions))


def _smoothed(pixels: np.ndarray, size: Size) -> np.ndarray:
    """Averaged down to `size`, and enlarged again."""
    small = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
    return cv2.resize(small, pixels.shape[1::-1], interpolation=cv2.INTER_CUBIC)


def _hidden_text(found: Disagreement, pixels: np.ndarray, deadline: Deadline) -> str:
    """What a resampler's result says, if that is written on its lattice or is not in the picture itself."""
    lines = [line for line in read_picture(found.revealed, deadline) if line.legible and count_words(line.text)]
    if not lines:
        return ""
    # Averaging leaves a trace of such text that may still be read, so a copy wouldn't be safe.
    written = cv2.fillPoly(np.zeros_like(found.excess), [line.frame.corners.astype(np.int32) for line in lines], 1)
    if (found.excess * written).max() >= THRESHOLD:
        return text_of(lines)
    visible = "".join(text_of(read_picture(pixels, deadline)).lower().split())
    # Print that a resampler has mangled is misread, so a word counts as visible if any part of it is.
    words = re.findall(r"[^\W\d_]{4,}", text_of(lines).lower())
    new = [word for word in words if not any(word[at : at + 4] in visible for at in range(len(word) - 3))]
    return text_of(lines) if len(new) >= HIDDEN_WORDS else ""
