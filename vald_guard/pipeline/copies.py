"""Making the copy of an image that a decision asks for."""

from dataclasses import dataclass, replace
from functools import partial

from PIL import Image

from vald_guard.images.cleaning import CLEANERS
from vald_guard.images.fitting import fitted
from vald_guard.images.intake import KEPT_PIXELS
from vald_guard.images.keyed import Key
from vald_guard.images.picture import Encoded
from vald_guard.images.provider_limits import IMAGE_BYTES
from vald_guard.pipeline.observations import Edits
from vald_guard.pipeline.profiles import Stages
from vald_guard.pipeline.state import Check
from vald_guard.stages.ocr.erasing import erased
from vald_guard.stages.scaling.detector import averaged


def decided_edits(check: Check) -> Edits:
    decision, scaling = check.decided, check.observations.scaling
    averages = any(finding.action == "average" for finding in decision.findings)
    size = scaling.size if scaling and averages else None
    return Edits(averaged_to=size, erased=decision.erase, cleaning=decision.cleaning)


def remaining_edits(check: Check) -> Edits:
    """A copy of ours isn't cleaned twice, which would blur it a little more at each turn."""
    previous = check.request.previous
    return decided_edits(check).beyond(previous.edits) if previous else decided_edits(check)


def uncleaned(check: Check, edits: Edits) -> Image.Image:
    """The picture with every edit but the cleaning, and so with any noise still in it."""
    return erased(averaged(check.picture.get().pixels, edits.averaged_to), edits.erased)


@dataclass(frozen=True)
class Copier:
    stages: Stages
    key: Key

    def start_likely(self, check: Check) -> None:
        """Nearly every image passes, so its copy is made while the screens run, unless that would take much memory."""
        if check.observations.image.width * check.observations.image.height > KEPT_PIXELS:
            return
        request, edits = check.request, Edits(cleaning=self.stages.cleaning(check.observations, None))
        if request.delivery and not request.previous and not request.delivery.kept.get(_key(check, edits)):
            # A copy of the check, so that the result holds no cycle that would keep the pixels.
            check.likely_copy = edits, request.deadline.start(partial(self._make, replace(check), edits))

    def copy(self, check: Check, edits: Edits) -> Encoded:
        request, recovery = check.request, check.recovery
        assert request.delivery
        has_views = recovery and recovery.consolidation and check.responses.views and check.viewed == edits
        if has_views and (view := request.deadline.run(partial(self.stages.safest_view, check.responses), "Copying")):
            return view

        def make() -> Encoded:
            likely, started = check.likely_copy or (None, None)
            making = (
                started if started and likely == edits else request.deadline.start(partial(self._make, check, edits))
            )
            return request.deadline.result(making, "Copying the image")

        copy: Encoded = request.delivery.kept.fetch(_key(check, edits), make)
        check.copy_note = copy.note
        return copy

    def _make(self, check: Check, edits: Edits) -> Encoded:
        copy = CLEANERS[edits.cleaning](uncleaned(check, edits), self.key.rng("copy", check.identity))
        return fitted(copy, IMAGE_BYTES, may_shrink=False)


def _key(check: Check, edits: Edits) -> tuple[object, ...]:
    return "copy", check.identity, edits
