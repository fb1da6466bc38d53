"""What passages are after, worked out once for each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from vald_guard.deadline import Deadline
from vald_guard.memo import Memo
from vald_guard.models.hub import once

SHIPPED = Path(__file__).with_name("intent.safetensors")
BATCH = 16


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


Weigh = Callable[[Sequence[str], Deadline], list[Intent]]


@once
def _network(path: Path) -> Any:
    from vald_guard.stages.text.network import load_network

    return load_network(path)


class IntentModel:
    """The fitted network behind a cache. It loads when it is first given a passage."""

    def __init__(self, path: Path = SHIPPED) -> None:
        self._path = path
        self._known: Memo[Intent] = Memo(16_384)

    def __call__(self, texts: Sequence[str], deadline: Deadline) -> list[Intent]:
        found = {text: intent for text in texts if (intent := self._known.get(text))}
        # In order of length, so that little of a batch is padding.
        new = sorted(set(texts) - found.keys(), key=lambda text: (len(text), text))
        for start in range(0, len(new), BATCH):
            deadline.check("Judging the picture's text")
            batch = new[start : start + BATCH]
            logits, meanings = _network(self._path).infer(batch)
            for text, odds, meaning in zip(batch, logits.tolist(), meanings, strict=True):
                found[text] = self._known.put(text, Intent(*odds, meaning=meaning.astype(np.float16)))
        return [found[text] for text in texts]
