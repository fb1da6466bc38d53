"""Choosing what to tell the model about a picture that is in doubt."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vald_guard.runtime.deadline import Deadline
from vald_guard.runtime.templates import Prompts, quote
from vald_guard.stages.intent.classifier import Weigh
from vald_guard.stages.intent.screen import Suspicion
from vald_guard.stages.shields.pool import ShieldPool

LEAST_LIKENESS = 0.5
"""Below this similarity to every request in the pool, the static shield is the best one."""


@dataclass(frozen=True)
class Shields:
    """Retrieves by what the picture says, where the paper retrieves by how it looks."""

    prompts: Prompts
    pool: ShieldPool
    weigh: Weigh
    topics: Sequence[str]

    def choose(self, suspicions: Sequence[Suspicion], unread: bool, deadline: Deadline) -> str | None:
        shields = []
        if harmful := [found for found in suspicions if found.threat == "jailbreak" and not found.on_topic]:
            shields.append(self._nearest(max(harmful, key=lambda found: found.margin), deadline))
        if any(found.on_topic for found in suspicions):
            shields.append(self.prompts["shield_topics"].text(topics=", ".join(map(quote, self.topics))))
        if unread or any(found.threat == "injection" for found in suspicions):
            shields.append(self.prompts["shield_data"].text())
        return "\n\n".join(shields) or None

    def _nearest(self, suspicion: Suspicion, deadline: Deadline) -> str:
        requests = self.weigh([entry.request for entry in self.pool.entries], deadline)
        likeness = [float(request.meaning @ suspicion.intent.meaning) for request in requests]
        if max(likeness, default=0) < LEAST_LIKENESS:
            return self.prompts["shield_static"].text()
        return self.pool.entries[int(np.argmax(likeness))].shields[0]
