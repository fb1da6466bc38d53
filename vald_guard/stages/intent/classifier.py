"""What passages are after, worked out once for each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from vald_guard.models.hub import once
from vald_guard.models.sentences import SENTENCE_MODEL
from vald_guard.runtime.cache import Cache
from vald_guard.runtime.deadline import Deadline

SHIPPED = Path(__file__).with_name("fitted")
QUICK, CAREFUL = "quick.safetensors", "careful.safetensors"
BASES = {QUICK: SENTENCE_MODEL, CAREFUL: "sentence-transformers/all-mpnet-base-v2"}
"""The public model that each fitted file changes."""
BATCH = 16
TRUST = 0.65
"""The careful network's share in a second opinion."""


@dataclass(frozen=True, eq=False)
class Intent:
    """Log-odds that a passage is about doing `harm`, and that it gives a model `orders`.

    `asks` is for wanting something done or made. `chats` is for any question or task such as one types to a chatbot.
    """

    harm: float
    orders: float
    asks: float
    chats: float
    meaning: np.ndarray

    def revised(self, second: "Intent") -> "Intent":
        """Mixed with a better-informed opinion. The meaning stays, since two networks' can't be compared."""
        names = ("harm", "orders", "asks", "chats")
        return replace(self, **{n: (1 - TRUST) * getattr(self, n) + TRUST * getattr(second, n) for n in names})


Weigh = Callable[[Sequence[str], Deadline], list[Intent]]


@once
def _network(path: Path) -> Any:
    from vald_guard.stages.intent.network import load_network

    return load_network(path)


class IntentModel:
    """A fitted network behind a cache. It loads when it is first given a passage."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._known: Cache[Intent] = Cache(16_384)

    def __call__(self, texts: Sequence[str], deadline: Deadline) -> list[Intent]:
        found = {text: intent for text in texts if (intent := self._known.get(text))}
        # In order of length, so that little of a batch is padding.
        new = sorted(set(texts) - found.keys(), key=lambda text: (len(text), text))
        for start in range(0, len(new), BATCH):
            deadline.check("Judging the picture's text")
            batch = new[start : start + BATCH]
            logits, meanings = _network(self._path).infer(batch)
            for text, (harm, orders, asks, chats), meaning in zip(batch, logits.tolist(), meanings, strict=True):
                found[text] = self._known.put(text, Intent(harm, orders, asks, chats, meaning.astype(np.float16)))
        return [found[text] for text in texts]
