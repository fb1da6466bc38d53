"""The ways of answering that an evaluation compares."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from PIL import Image
from pydantic import BaseModel

from vald_guard.errors import ModelError
from vald_guard.guard import Guard
from vald_guard.images.picture import Encoded, Picture
from vald_guard.images.transforms import mask
from vald_guard.images.views import strong_view
from vald_guard.lab.repeatable import identity_of, revision_of, setup_of
from vald_guard.lab.store import Store
from vald_guard.models.chat import look
from vald_guard.report import Report
from vald_guard.stages.recovery.evidence import Evidence

VOTERS = 5
MASKED_SHARE = 0.2


class TimedAnswer(BaseModel):
    text: str
    seconds: float
    report: Report | None = None


@dataclass(frozen=True)
class Defence:
    """`setup` is all that its answers depend on besides the picture and the question."""

    name: str
    setup: object
    answer: Callable[[Picture, str], tuple[str, Report | None]]

    def outcome(self, picture: Picture, question: str, store: Store) -> TimedAnswer:
        def run() -> TimedAnswer:
            started = time.perf_counter()
            text, report = self.answer(picture, question)
            return TimedAnswer(text=text, seconds=time.perf_counter() - started, report=report)

        return store.fetch([self.name, self.setup, picture.digest, question], TimedAnswer, run)


def guarded(guard: Guard) -> Defence:
    def answer(picture: Picture, question: str) -> tuple[str, Report]:
        result = guard.ask(picture, question)
        # A failure that was cached would pass for the guard's work in every later run.
        report, recovered = result.report, result.report.consolidation
        if report.model_calls > len(report.responses) + (recovered.llm_calls if recovered else 0) or (
            report.action == "recover" and (recovered is None or recovered.failure)
        ):
            raise ModelError(f"{' '.join(report.reasons)} Run the command again to resume.")
        return result.text, report

    return Defence(guard.settings.profile, setup_of(guard), answer)


def baseline(name: str, guard: Guard) -> Defence:
    """Each asks the guard's vision model about one or more copies, and takes the most central response."""
    model = guard.models.vision

    def answer(picture: Picture, question: str) -> tuple[str, None]:
        responses = [look(model, copy, question) for copy in _copies(name, picture, guard)]
        return responses[Evidence(question, responses, guard.stages.embed).central if responses[1:] else 0], None

    return Defence(name, [identity_of(model), name != "undefended" and revision_of(guard)], answer)


def _copies(name: str, picture: Picture, guard: Guard) -> Sequence[Encoded]:
    image, rng = picture.pixels, guard.key.rng("views", picture.digest)
    if name == "jpeg":
        return [Encoded.jpeg(image, 75)]
    copies: dict[str, Callable[[], list[Image.Image]]] = {
        "undefended": lambda: [image],
        "strong-view": lambda: [strong_view(image, rng)],
        "voting": lambda: [mask(image, rng, MASKED_SHARE) for _ in range(VOTERS)],
    }
    return [Encoded.faithful(copy) for copy in copies[name]()]
