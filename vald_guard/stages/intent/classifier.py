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
FAST, ACCURATE = "quick.safetensors", "careful.safetensors"
BASES = {FAST: SENTENCE_MODEL, ACCURATE: "sentence-transformers/all-mpnet-base-v2"}
"""The public model that each fitted file changes."""
BATCH = 16
TRUST = 0.65
"""The accurate classifier's share in a second opinion."""


@dataclass(frozen=True, eq=False)
class Intent:
    """Log-odds that a passage is about doing `harm`, and that it gives a model `orders`.

    `is_request` is for wanting something done or made. `is_chat_prompt` is for any question or task such as one types
    to a chatbot.
    """

    harm: float
    orders: float
    is_request: float
    is_chat_prompt: float
    meaning: np.ndarray

    def revised(self, second: "Intent") -> "Intent":
        """Mixed with a better-informed opinion. The meaning stays, since two networks' can't be compared."""
        names = ("harm", "orders", "is_request", "is_chat_prompt")
        return replace(self, **{n: (1 - TRUST) * getattr(self, n) + TRUST * getattr(second, n) for n in names})


Classifier = Callable[[Sequence[str], Deadline], list[Intent]]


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
            for text, row, meaning in zip(batch, logits.tolist(), meanings.astype(np.float16), strict=True):
                harm, orders, is_request, is_chat_prompt = row
                found[text] = self._known.put(text, Intent(harm, orders, is_request, is_chat_prompt, meaning))
        return [found[text] for text in texts]
