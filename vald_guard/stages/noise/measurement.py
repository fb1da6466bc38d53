"""What an early detector gives. It knows no threshold, since that depends on the app's policy."""

from dataclasses import dataclass, field
from typing import Protocol

from vald_guard.images.picture import Picture


@dataclass(frozen=True)
class Measurement:
    """`signals` holds the parts that `score` was made from."""

    score: float
    signals: dict[str, float] = field(default_factory=dict)


class EarlyDetector(Protocol):
    @property
    def name(self) -> str:
        """Tells this detector from any that would measure otherwise."""

    def measure(self, picture: Picture) -> Measurement: ...
