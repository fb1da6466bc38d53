"""Stage 3: do the views support what the model said about the original?"""

from dataclasses import dataclass

import numpy as np

from vald_guard.models.sentences import Embed
from vald_guard.report import Score
from vald_guard.stages.recovery.evidence import Evidence, claims, is_exact

# Each signal is divided by its limit, so that 1 is the threshold for all of them.
DISTANCE_LIMIT = 0.25
UNSUPPORTED_LIMIT = 0.34


@dataclass(frozen=True)
class ConsensusCheck:
    """Ours. The original's response is a suspect: it stands only if the views say the same, in meaning and in words."""

    embed: Embed
    threshold: float

    def score(self, question: str, suspect: str, views: list[str]) -> Score:
        evidence = Evidence(question, views, self.embed)
        unsupported = evidence.unsupported(suspect)
        wrong = {*evidence.contradictions(suspect), *filter(is_exact, unsupported)}
        signals = {
            "distance": max(0.0, evidence.central_closeness - evidence.closeness(suspect)) / DISTANCE_LIMIT,
            "unsupported": len(unsupported) / max(1, len(claims(suspect))) / UNSUPPORTED_LIMIT,
            "exact claims": 1.5 * len(wrong),
            "reversals": 1.1 * bool(evidence.reversals(suspect)),
        }
        return Score.against(max(signals.values()), self.threshold, signals)


@dataclass(frozen=True)
class RowDivergence:
    """VALD's. The largest KL divergence between two rows of the responses' similarity matrix."""

    embed: Embed
    threshold: float

    def score(self, question: str, suspect: str, views: list[str]) -> Score:
        vectors = self.embed([suspect, *views])
        rows = np.maximum(vectors @ vectors.T, 0.01)
        rows /= rows.sum(axis=1, keepdims=True)
        divergence = (rows[:, None] * np.log(rows[:, None] / rows[None])).sum(axis=2)
        return Score.against(float(divergence.max()), self.threshold)
