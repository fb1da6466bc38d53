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
from vald_guard.models.replies import Ending, Reply, ReplyText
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
    """`images` are the views that were answered, in the order of `views`. `endings` has one for each view's reply."""

    original: Reply | None = None
    views: list[Response] = field(default_factory=list)
    images: list[Encoded] = field(default_factory=list)
    calls: int = 0
    failures: list[str] = field(default_factory=list)
    endings: list[Ending] = field(default_factory=list)

    @property
    def suspect(self) -> str | None:
        """The response to the original, if it can be compared. Replies that were cut may differ in what is missing."""
        is_whole = self.original and self.original.ending == "finished" and "cut" not in self.endings
        return self.original.text if self.original and is_whole else None

    @property
    def is_refused(self) -> bool:
        return 0 < len(self.views) <= self.endings.count("refused")

    @property
    def texts(self) -> list[str]:
        return [response.text for response in self.views]

    @property
    def everything(self) -> list[Response]:
        return ([Response(view=ORIGINAL, text=self.original.text)] if self.original else []) + self.views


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
        if responses.is_refused:  # Or each view would be one more try at a request that the model refuses.
            responses.views, responses.images = [], []
        return responses

    def _settled(self, responses: Responses) -> bool:
        if responses.is_refused:
            return True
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
            reply = text.reply if isinstance(text, ReplyText) else Reply(text, tokens=0)
            answered = answered or bool(reply.evidence)
            if name == ORIGINAL:
                responses.original = reply
                continue
            responses.endings.append(reply.ending)
            if reply.evidence:
                responses.views.append(Response(view=name, text=reply.evidence))
                responses.images.append(image)
            else:
                responses.failures.append(reply.shortcoming)
        return answered and deadline.remaining > 0
