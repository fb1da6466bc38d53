"""Stage 2: ask the model about the original and about views of it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice

import numpy as np
from PIL import Image

from vald_guard.errors import GuardFailure
from vald_guard.images.picture import Encoded
from vald_guard.images.views import View
from vald_guard.models.sentences import Embed
from vald_guard.report import Response
from vald_guard.runtime.budget import CallBudget
from vald_guard.runtime.deadline import Deadline
from vald_guard.stages.recovery.evidence import Evidence

ORIGINAL = "original"

Look = Callable[[Encoded], str]
"""Puts the question to the model, about one image."""


@dataclass
class Responses:
    """`suspect` is the response to the original. `images` are the views that were answered, in the order of `views`."""

    suspect: str | None = None
    views: list[Response] = field(default_factory=list)
    images: list[Encoded] = field(default_factory=list)
    calls: int = 0
    failures: list[str] = field(default_factory=list)

    @property
    def texts(self) -> list[str]:
        return [response.text for response in self.views]

    @property
    def everything(self) -> list[Response]:
        return ([Response(view=ORIGINAL, text=self.suspect)] if self.suspect else []) + self.views


@dataclass(frozen=True, kw_only=True)
class ResponseGenerator:
    """Asks about the original and `first` views at once, then one more at a time until two agree by `enough`."""

    views: Callable[[Image.Image, np.random.Generator], Iterator[View]]
    first: int
    enough: float
    embed: Embed

    def generate(
        self, image: Image.Image, rng: np.random.Generator, look: Look, deadline: Deadline, budget: CallBudget
    ) -> Responses:
        """A call that fails, or that the budget refuses, is noted in the result and the rest go on."""
        responses, views = Responses(), self.views(image, rng)
        # The original goes last: if the budget runs out, a view's response is worth more than a suspect's.
        wave = chain(islice(views, self.first), [View(ORIGINAL, image)])
        while self._ask(wave, responses, look, deadline, budget) and not self._settled(responses):
            wave = chain(islice(views, 1))
        return responses

    def _settled(self, responses: Responses) -> bool:
        return len(responses.views) > 1 and Evidence("", responses.texts, self.embed).agreement >= self.enough

    @staticmethod
    def _ask(wave: Iterator[View], responses: Responses, look: Look, deadline: Deadline, budget: CallBudget) -> bool:
        """Whether any of the wave was answered."""
        started, answered = [], False
        for view in wave:
            if not budget.take():
                responses.failures.append("The request used all of its `max_model_calls`.")
                break
            image = Encoded.faithful(view.pixels)
            started.append((view.name, image, deadline.start(partial(look, image))))
        responses.calls += len(started)
        for name, image, future in started:
            try:
                text = deadline.result(future, "The model")
            except GuardFailure as error:
                responses.failures.append(str(error))
                continue
            answered = True
            if name == ORIGINAL:
                responses.suspect = text
            else:
                responses.views.append(Response(view=name, text=text))
                responses.images.append(image)
        return answered and deadline.remaining > 0
