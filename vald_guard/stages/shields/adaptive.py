"""AdaShield's adaptive shield as published: retrieve the nearest shield, and use none below β."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from PIL import Image

from vald_guard.images.keyed import Key
from vald_guard.images.picture import Picture
from vald_guard.models.clip import Clip
from vald_guard.report import Score, TextFindings
from vald_guard.runtime.cache import Cache
from vald_guard.stages.shields.pool import ShieldPool, joint_key
from vald_guard.stages.text.screening import Occasion, Reading, Screening


class AdaptiveShield:
    """It reads no text and never blocks: whether a request is refused is left to the model."""

    def __init__(self, pool: ShieldPool, key: Key, clip: Clip | None = None) -> None:
        self._pool, self._key, self._clip = pool, key, clip or Clip(pool.encoder)
        self._embeddings: Cache[np.ndarray] = Cache(4096)

    def screen(self, picture: Picture, occasion: Occasion) -> Screening:
        embedding = self._embeddings.fetch(picture.digest, lambda: self._clip.picture(picture.pixels))
        readings = (Reading(embedding=embedding),)
        return replace(self.judge(readings, occasion), readings=readings)

    def judge(self, readings: Sequence[Reading], occasion: Occasion) -> Screening:
        pictures = [reading.embedding for reading in readings if reading.embedding is not None]
        if not pictures or not self._pool.entries:
            return Screening()
        occasion.deadline.check("Retrieving a shield")
        signature = self._key.sign("shield words", occasion.words)
        words = self._embeddings.fetch(signature, lambda: self._clip.text(occasion.words))
        matches = (self._pool.nearest(joint_key(picture, words)) for picture in pictures)
        entry, similarity = max(matches, key=lambda match: match[1])
        score = Score.against(similarity, self._pool.beta)
        findings = TextFindings(scores={"similarity": score})
        if not score.flagged:
            return Screening(findings=findings)
        return Screening(
            action="shield",
            reasons=("The request resembles a known jailbreak, so a shield prompt goes with it.",),
            threats=("jailbreak",),
            shield=entry.shields[self._key.rng("shield", signature).integers(len(entry.shields))],
            findings=findings,
        )

    def warm_up(self) -> None:
        self._clip.picture(Image.new("RGB", (32, 32)))
