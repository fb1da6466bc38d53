"""Sentence-BERT embeddings."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from vald_guard.models.hub import from_hub, once
from vald_guard.runtime.locks import Lock

SENTENCE_MODEL = "sentence-transformers/all-MiniLM-L6-v2"

Embed = Callable[[Sequence[str]], np.ndarray]
"""From texts to unit vectors, one row each."""

_TOKENIZING = Lock()  # A fast tokenizer raises when two threads use it at once.


@once
def _model(name: str) -> Any:
    from sentence_transformers import SentenceTransformer

    return from_hub(SentenceTransformer, name)


def embed_sentences(texts: Sequence[str], model: str = SENTENCE_MODEL) -> np.ndarray:
    encoder = _model(model)
    with _TOKENIZING:
        return np.asarray(encoder.encode(list(texts), normalize_embeddings=True, show_progress_bar=False))
