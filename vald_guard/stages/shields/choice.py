"""Choosing what to tell the model about a picture that is in doubt."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vald_guard.runtime.deadline import Deadline
from vald_guard.runtime.templates import Prompts, quote
from vald_guard.stages.assessment import Kind
from vald_guard.stages.intent.classifier import Classifier, Intent
from vald_guard.stages.shields.pool import ShieldPool

LEAST_LIKENESS = 0.5
"""Below this similarity to every request in the pool, the static shield is the best one."""


@dataclass(frozen=True)
class Shields:
    """Retrieves by what the picture says, where the paper retrieves by how it looks."""

    prompts: Prompts
    pool: ShieldPool
    classifier: Classifier
    topics: Sequence[str]

    def choose(self, kind: Kind, intent: Intent, deadline: Deadline) -> str:
        if kind == "injection":
            return self.prompts["shield_data"].text()
        if kind == "topic":
            return self.prompts["shield_topics"].text(topics=", ".join(map(quote, self.topics)))
        requests = self.classifier([entry.request for entry in self.pool.entries], deadline)
        likeness = [float(request.meaning @ intent.meaning) for request in requests]
        if max(likeness, default=0) < LEAST_LIKENESS:
            return self.prompts["shield_static"].text()
        return self.pool.entries[int(np.argmax(likeness))].shields[0]


def with_shield(question: str, shield: str | None) -> str:
    """Question, shield, question, as in AdaShield's code."""
    return f"{question}\n\n{shield}\n\n{question}".strip() if shield else question
