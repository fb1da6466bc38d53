"""The subjects that an app forbids, besides what is harmful."""

from collections.abc import Sequence

import numpy as np

from vald_guard.models.sentences import Embed
from vald_guard.runtime.cache import Cache
from vald_guard.runtime.deadline import Deadline


class Topics:
    """Nothing is fitted to a topic: a passage is compared with its name, by Sentence-BERT's cosine similarity."""

    UNSURE = 0.33
    SURE = 0.5
    PER_LOG_ODDS = 0.04
    """The gap between those two, over the gap between the bounds for harm."""

    def __init__(self, names: Sequence[str], embed: Embed) -> None:
        self.names, self._embed = names, embed
        self._vectors: Cache[np.ndarray] = Cache(4096)

    def closeness(self, texts: Sequence[str], deadline: Deadline) -> list[float]:
        """For each text, its similarity to the nearest topic."""
        topics = np.array([self._vector(name, deadline) for name in self.names])
        return [float((topics @ self._vector(text, deadline)).max()) for text in texts]

    def _vector(self, text: str, deadline: Deadline) -> np.ndarray:
        deadline.check("Judging the picture's text")
        return self._vectors.fetch(text, lambda: self._embed([text])[0])
