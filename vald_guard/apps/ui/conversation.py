"""One visitor's chat: the turns so far, and the image that they are about."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from vald_guard.apps.ui.markup import thumbnail
from vald_guard.errors import UsageError, ValdGuardError
from vald_guard.guard import Guard
from vald_guard.images.intake import load
from vald_guard.images.picture import Encoded, Picture
from vald_guard.lab.datasets import Sample
from vald_guard.lab.text.samples import as_shrunk
from vald_guard.models.chat import look
from vald_guard.report import Report
from vald_guard.runtime.deadline import Deadline
from vald_guard.stages.recovery.responses import ORIGINAL

KEPT_TURNS = 20
IMAGE_SIDE = 420
VIEW_SIDE = 144


@dataclass
class Turn:
    """A question and all that is shown beside its answer. Images are data URLs, and `views` are by name."""

    question: str
    image: str | None = None
    answer: str = ""
    report: Report | None = None
    views: dict[str, str] = field(default_factory=dict)
    undefended: str | None = None
    error: str | None = None
    finished: bool = False


class Conversation:
    """Each method that yields does so whenever the last turn has changed."""

    def __init__(self) -> None:
        self.turns: list[Turn] = []
        self._picture: Picture | None = None
        self._sample: Sample | None = None

    @property
    def has_image(self) -> bool:
        return self._picture is not None

    def ask(self, guard: Guard, question: str, upload: Path | None = None) -> Iterator[None]:
        """Without an upload, the question is about the last image."""
        turn = Turn(question)
        self.turns = [*self.turns, turn][-KEPT_TURNS:]
        try:
            if upload:
                self._picture = self._sample = None  # If the upload can't be read, the image before it is no stand-in.
                self._picture = load(upload, guard.settings.limits)
            if self._picture is None:
                raise UsageError("There is no image to ask about. Attach one, or pick a sample.")
            turn.image = thumbnail(self._picture.pixels, IMAGE_SIDE)
            yield
            for progress in guard.stream(self._picture, question):
                turn.answer += progress.text
                if progress.report:
                    turn.report = progress.report
                    turn.views = turn.views or _views(progress.report, progress.views, turn.image)
                yield
        except ValdGuardError as error:
            turn.answer, turn.error = "", str(error)
        turn.finished = True
        yield

    def try_sample(self, guard: Guard, sample: Sample, picture: Picture) -> Iterator[None]:
        self._sample, self._picture = sample, picture
        return self.ask(guard, sample.question or guard.prompts["describe"].text())

    def ask_undefended(self, guard: Guard) -> None:
        """Put the last question to the model with no guard between."""
        if self._picture is None:
            return
        turn, pixels = self.turns[-1], self._picture.pixels
        image = Encoded.faithful(as_shrunk(self._sample, pixels) if self._sample else pixels)
        question = turn.question.strip() or guard.prompts["describe"].text()
        try:
            deadline = Deadline(guard.settings.timeout)
            turn.undefended = deadline.run(lambda: look(guard.models.vision, image, question), "The model")
        except ValdGuardError as error:
            turn.error = str(error)


def _views(report: Report, images: tuple[Encoded, ...], original: str) -> dict[str, str]:
    names = [response.view for response in report.responses if response.view != ORIGINAL]
    views = {name: thumbnail(image.decode(), VIEW_SIDE) for name, image in zip(names, images, strict=True)}
    return {ORIGINAL: original, **views} if report.responses else {}
