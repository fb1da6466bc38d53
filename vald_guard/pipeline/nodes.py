"""The graph's nodes. Each gathers one kind of evidence, decides on it, or delivers, and says whether it had work."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from PIL import Image

from vald_guard.errors import GuardFailure, ImageError, is_lasting
from vald_guard.images.keyed import Key
from vald_guard.images.noise_level import has_heavy_noise
from vald_guard.images.picture import LazyPicture, Picture
from vald_guard.images.pixel_art import is_pixel_art
from vald_guard.images.views import strong_view
from vald_guard.models.chat import ModelKey, look
from vald_guard.pipeline.caches import Caches
from vald_guard.pipeline.copies import Copier, remaining_edits, uncleaned
from vald_guard.pipeline.decision import decide
from vald_guard.pipeline.observations import CopyRecord, Observations, Recovery
from vald_guard.pipeline.profiles import Stages
from vald_guard.pipeline.request import Delivery, Request
from vald_guard.pipeline.state import Check
from vald_guard.report import Consolidation, ImageFacts
from vald_guard.stages.ocr.image_text import ImageText
from vald_guard.stages.recovery.consolidation import Case
from vald_guard.stages.recovery.responses import Responses
from vald_guard.stages.scaling.detector import averaged
from vald_guard.stages.shields.choice import with_shield

T = TypeVar("T")

# The views and the consolidator may each use this much of the time left, so that the fallback still has some.
TIME_SHARE = 0.7


@dataclass(frozen=True, kw_only=True)
class Nodes:
    """`setup` names all that observations and recoveries depend on in the guard's configuration."""

    stages: Stages
    caches: Caches
    key: Key
    setup: str

    def is_known(self, picture: LazyPicture, request: Request) -> bool:
        return bool(request.previous or self.caches.results.get(("intake", picture.key)))

    def intake(self, picture: LazyPicture, request: Request) -> Check:
        if (record := request.previous) and record.setup == self.setup:
            known, recovery = record.observations, record.recovery
            return Check(
                request=request, picture=picture, identity=str(picture.key), observations=known, recovery=recovery
            )
        observations = self._first_look(picture, request)
        check = Check(request=request, picture=picture, identity=observations.image.sha256, observations=observations)
        if record:
            self._inherit(check, record)
        if picture.is_loaded:
            Copier(self.stages, self.key).start_likely(check)
        return check

    def text_screen(self, check: Check) -> bool:
        scaling, read, deadline = self.stages.scaling, self.stages.read, check.request.deadline
        if scaling:
            self._observe(check, "scaling", lambda: scaling.inspect(check.picture.get().pixels, deadline))
        if read:
            self._observe(check, "text", lambda: read(_seen(check), deadline))
        # A block needs no more evidence, unless the app may lift it.
        if check.request.policy.overrule is None:
            self.decision(check)
        return bool(scaling or read)

    def early_detection(self, check: Check) -> bool:
        if detector := self.stages.early:
            self._observe(check, "noise", lambda: detector.measure(_seen_picture(check)))
        return bool(detector)

    def is_flagged(self, check: Check) -> bool:
        noise, sensitivity = check.observations.noise, check.request.policy.sensitivity
        return bool(noise and self.stages.thresholds.early_score(noise, sensitivity).flagged)

    def cleaned_text_screen(self, check: Check) -> bool:
        """Noise can blind OCR, so a flagged image is read again without it."""
        if not (read := self.stages.read_cleaned) or not self.is_flagged(check):
            return False
        rng = self.key.rng("views", check.identity)
        self._observe(check, "cleaned_text", lambda: read(strong_view(_seen(check), rng), check.request.deadline))
        return True

    def decision(self, check: Check) -> bool:
        check.decision = decide(check.observations, check.recovery, check.request, self.stages, self.caches)
        return True

    def response_generation(self, check: Check) -> bool:
        request, delivery = check.request, _delivery(check)
        # A shield for a later message is left out, so that the recovery holds for the rest of the conversation.
        shield = "\n\n".join(shield.text for shield in check.decided.shields if not shield.turn)
        question, edits = with_shield(delivery.question(request.words), shield), remaining_edits(check)

        def generate() -> Responses:
            return self.stages.responses.generate(
                uncleaned(check, edits),
                self.key.rng("views", check.identity),
                lambda image: look(delivery.model, image, question),
                request.deadline.share(TIME_SHARE),
                request.budget,
            )

        key = ("responses", check.identity, edits, question, ModelKey(delivery.model))
        check.responses, check.viewed = _recall(check, key, generate, lambda found: not found.failures), edits
        failures = check.responses.failures and ["Some of the views got no response.", *check.responses.failures]
        check.recovery = Recovery(
            model_name=delivery.model_name,
            can_clear=not (delivery.is_stand_in or request.previous),
            failures=tuple(failures),
        )
        return True

    def late_detection(self, check: Check) -> bool:
        suspect, views = check.responses.suspect, check.responses.texts
        if suspect and views:
            question = _delivery(check).question(check.request.words)
            score = partial(self.stages.late.score, question, suspect, views)
            check.recovery = replace(_recovery(check), late=_recall(check, ("late", question, suspect, *views), score))
        self.decision(check)
        return bool(suspect and views)

    def consolidation(self, check: Check) -> bool:
        request, delivery, responses, recovery = check.request, _delivery(check), check.responses, _recovery(check)
        if not responses.views:
            return False
        question = delivery.question(request.words)
        case = Case(question=question, views=responses.texts, suspect=responses.suspect, llm=delivery.consolidator)
        key = ("consolidation", question, responses.suspect, *responses.texts, ModelKey(delivery.consolidator))

        def consolidate() -> Consolidation:
            return self.stages.consolidation.consolidate(case, request.deadline.share(TIME_SHARE), request.budget)

        try:
            result = _recall(check, key, consolidate, lambda written: not written.failure)
        except GuardFailure as error:
            check.recovery = replace(recovery, failures=(*recovery.failures, str(error)))
        else:
            check.recovery = replace(recovery, consolidation=result)
        return True

    def description_screen(self, check: Check) -> bool:
        """The recovered text is evidence too."""
        return bool(self.stages.read_cleaned and _recovery(check).consolidation) and self.decision(check)

    def _inherit(self, check: Check, record: CopyRecord) -> None:
        """From a guard with another setup, what its copy no longer shows: a PDF's text, and noise that it flagged."""
        check.observations = replace(check.observations, text_layer=record.observations.text_layer)
        as_found = replace(check, observations=replace(check.observations, noise=record.observations.noise))
        if self.stages.early and self.is_flagged(as_found):
            check.observations, check.recovery = as_found.observations, record.recovery

    def _first_look(self, picture: LazyPicture, request: Request) -> Observations:
        """A file that can't be read never will be, so that is kept too."""
        key = ("intake", picture.key)
        known: Observations | str | None = self.caches.results.get(key)
        if isinstance(known, str):
            raise ImageError(known)
        try:
            known = known or request.deadline.run(lambda: _observations_of(picture.get()), "The stage intake")
        except ImageError as error:
            if picture.key and is_lasting(error):
                self.caches.results.put(key, str(error))
            raise
        if picture.key:
            self.caches.results.put(key, known)
        return known

    def _observe(self, check: Check, name: str, look_for: Callable[[], object]) -> None:
        """Fill in one of the observations, from the cache if it can be."""
        if getattr(check.observations, name) is None:
            run = partial(check.request.deadline.run, look_for, f"The stage {check.stage}")
            found = self.caches.results.fetch((name, check.identity), run)
            check.observations = replace(check.observations, **{name: found})


def _observations_of(picture: Picture) -> Observations:
    pixels, page, layer = picture.pixels, picture.page, None
    if page and page.text:
        outlines = (
            ((start, end), ((x0, y0), (x1, y0), (x1, y1), (x0, y1))) for start, end, (x0, y0, x1, y1) in page.lines
        )
        layer = ImageText.of(page.text, "text layer", outlines)
    return Observations(
        image=ImageFacts(sha256=picture.digest, width=pixels.width, height=pixels.height),
        file_sha256=picture.file_sha256,
        page=page.number if page else None,
        notes=picture.notes,
        is_pixel_art=is_pixel_art(pixels),
        has_heavy_noise=has_heavy_noise(pixels),
        text_layer=layer,
    )


def _seen_picture(check: Check) -> Picture:
    """What the later screens look at: the picture, less any second one that a scaling attack hid in it."""
    picture, scaling = check.picture.get(), check.observations.scaling
    is_averaged = scaling and scaling.size and not scaling.hidden
    return Picture(averaged(picture.pixels, scaling.size)) if scaling and is_averaged else picture


def _seen(check: Check) -> Image.Image:
    return _seen_picture(check).pixels


def _recall(check: Check, key: Hashable, compute: Callable[[], T], is_whole: Callable[[T], bool] = bool) -> T:
    """A step of recovery. One that a failure shaped isn't kept, so the next call tries again."""
    kept = _delivery(check).kept
    result: T | None = kept.get(key)
    if result is None:
        result = check.request.deadline.run(compute, f"The stage {check.stage}")
        if is_whole(result):
            kept.put(key, result)
    return result


def _delivery(check: Check) -> Delivery:
    assert check.request.delivery
    return check.request.delivery


def _recovery(check: Check) -> Recovery:
    assert check.recovery
    return check.recovery
