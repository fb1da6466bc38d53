"""AdaShield's adaptive shield as published: retrieve the nearest shield, and use none below β."""

import math

import numpy as np
from PIL import Image

from vald_guard.images.keyed import Key
from vald_guard.models.clip import Clip
from vald_guard.report import Score
from vald_guard.runtime.cache import Cache
from vald_guard.runtime.deadline import Deadline
from vald_guard.stages.assessment import Assessment, Bounds, Suspicion
from vald_guard.stages.ocr.image_text import ImageText
from vald_guard.stages.shields.pool import ShieldPool, joint_key


class AdaptiveShield:
    """It reads no text and is never sure: whether a request is refused is left to the model."""

    def __init__(self, pool: ShieldPool, key: Key, clip: Clip | None = None) -> None:
        self._pool, self._key, self._clip = pool, key, clip or Clip(pool.encoder)
        self._embeddings: Cache[np.ndarray] = Cache(4096)

    def embed(self, image: Image.Image, deadline: Deadline) -> ImageText:
        """In the place of reading."""
        return ImageText(embedding=tuple(self._clip.picture(image).tolist()))

    def assess(self, text: ImageText, words: str, leniency: float, deadline: Deadline) -> Assessment:
        """β is the pool's own, whatever the leniency."""
        if not text.embedding or not self._pool.entries:
            return Assessment((), {})
        signature = self._key.sign("shield words", words)
        embedded = self._embeddings.fetch(signature, lambda: self._clip.text(words))
        entry, similarity = self._pool.nearest(joint_key(np.array(text.embedding), embedded))
        score = Score.against(similarity, self._pool.beta)
        suspicion = Suspicion(
            kind="similarity",
            span=(0, 1),
            score=similarity,
            bounds=Bounds(self._pool.beta, math.inf),
            shield=entry.shields[self._key.rng("shield", signature).integers(len(entry.shields))],
        )
        return Assessment((suspicion,) if score.flagged else (), {"similarity": score})

    def is_pointing(self, words: str, deadline: Deadline) -> bool:
        """Any words are half of what it retrieves by."""
        return True

    def warm_up(self) -> None:
        self._clip.picture(Image.new("RGB", (32, 32)))
