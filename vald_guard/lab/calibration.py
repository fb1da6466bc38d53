"""Setting thresholds on a user's own clean images."""

import math
from collections.abc import Sequence

from pydantic import BaseModel

from vald_guard.errors import ModelError, UsageError
from vald_guard.guard import Guard
from vald_guard.images.picture import Picture
from vald_guard.models.chat import look
from vald_guard.pipeline.thresholds import SHIPPED, Calibration, Thresholds
from vald_guard.runtime.budget import CallBudget
from vald_guard.runtime.deadline import Deadline


class CleanScores(BaseModel):
    early: float
    late: float | None = None


def require_enough(images: int, false_alarms: float) -> None:
    """A new image tops all of n others once in n + 1 times, so no lower rate can be set from n images."""
    if not 0 < false_alarms < 1:
        raise UsageError("The false-alarm rate is a share between 0 and 1. Write 0.01 for 1%.")
    if _allowed(images, false_alarms) < 1:
        way_out = (
            f"Add more, or ask for {math.ceil(1000 / (images + 1)) / 1000:g} or higher." if images else "Add some."
        )
        raise UsageError(
            f"{images} different images are too few for a false-alarm rate of {false_alarms:g}, "
            f"which needs at least {math.ceil(round(1 / false_alarms, 6)) - 1}. {way_out}"
        )


def _allowed(images: int, false_alarms: float) -> int:
    return math.floor(round(false_alarms * (images + 1), 6))


def threshold(scores: Sequence[float], false_alarms: float) -> float:
    """The lowest threshold that a new image like these reaches with a probability of at most `false_alarms`."""
    require_enough(len(scores), false_alarms)
    return math.nextafter(sorted(scores)[-_allowed(len(scores), false_alarms)], math.inf)


def clean_scores(guard: Guard, picture: Picture, *, late: bool) -> CleanScores:
    """With `late`, the model is asked about the picture and its views as if it had been flagged."""
    if guard.stages.early is None:
        raise UsageError("The threat 'perturbation' is off, so there is nothing to calibrate. Add it to `threats`.")
    early = guard.stages.early.measure(picture).score
    if not late:
        return CleanScores(early=early)
    question = guard.prompts["describe"].text()
    responses = guard.stages.responses.generate(
        picture.pixels,
        guard.key.rng("views", picture.digest),
        lambda image: look(guard.models.vision, image, question),
        Deadline(guard.settings.timeout),
        CallBudget(guard.settings.max_model_calls),
    )
    if responses.failures:
        raise ModelError(responses.failures[0])
    if responses.suspect is None:  # A reply that was cut off or refused gets no late score.
        return CleanScores(early=early)
    return CleanScores(early=early, late=guard.stages.late.score(question, responses.suspect, responses.texts).score)


def calibrate(guard: Guard, scores: Sequence[CleanScores], false_alarms: float) -> Calibration:
    """A late threshold that wasn't measured stays as it ships."""
    profile = guard.settings.profile
    scores = [score for score in scores if score.early > 0]  # An icon isn't scored.
    late = [score.late for score in scores if score.late is not None]
    return Calibration(
        version=1,
        profile=profile,
        detector=guard.stages.early.name if guard.stages.early else "",
        false_alarms=false_alarms,
        images=len(scores),
        thresholds=Thresholds(
            early=threshold([score.early for score in scores], false_alarms),
            late=threshold(late, false_alarms) if late else SHIPPED[profile].late,
        ),
    )
