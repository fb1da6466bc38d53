"""Our early detector. It needs nothing of the app's model."""

import hashlib
from pathlib import Path
from typing import TYPE_CHECKING

from vald_guard.errors import UsageError
from vald_guard.images.keyed import Key
from vald_guard.images.picture import Picture
from vald_guard.models.hub import once
from vald_guard.runtime.locks import lazy
from vald_guard.runtime.scheduler import turn_on_processor
from vald_guard.stages.noise.measurement import Measurement
from vald_guard.stages.noise.tiles import TILE

if TYPE_CHECKING:
    from vald_guard.stages.noise.fitted import Fitted

SHIPPED_WEIGHTS = Path(__file__).with_name("detector.safetensors")
DOUBLING = 5.0
"""The score doubles with each rise of this much in log-odds. It is 1 at the fitted threshold."""


class NoiseDetector:
    def __init__(self, key: Key, weights: Path | None = None) -> None:
        if weights and not weights.is_file():
            raise UsageError(f"The detector {weights} doesn't exist. Make one with `vald-guard fit`.")
        self._key = key
        self._weights = weights or SHIPPED_WEIGHTS

    @lazy
    def name(self) -> str:
        return f"fitted {hashlib.sha256(self._weights.read_bytes()).hexdigest()[:12]}"

    def measure(self, picture: Picture) -> Measurement:
        fitted = _load(self._weights, self.name)
        if max(picture.pixels.size) < TILE:
            # An icon is all fine detail, so it can't be told from noise.
            return Measurement(0.0)
        with turn_on_processor():
            signals = fitted.inspect(picture.pixels, self._key.rng("tiles", picture.digest))
        score = 2 ** ((sum(signals) - float(fitted.threshold)) / DOUBLING)
        return Measurement(score, signals._asdict())


@once
def _load(weights: Path, name: str) -> "Fitted":
    """`name` tells apart two files that were written to one path."""
    from vald_guard.stages.noise.fitted import Fitted

    return Fitted.load(weights)
