"""A fake guard whose classifier a test scripts."""

from unittest.mock import patch

import numpy as np

from vald_guard.stages.intent.classifier import Intent
from vald_guard.testing import FakeGuard

HARMLESS = {"harm": -8, "orders": -8, "is_request": -8, "is_chat_prompt": -8, "meaning": np.zeros(1)}


def guard_with_intents(log_odds, kind=FakeGuard, **settings):
    """`log_odds` gives, for a passage or a user's words, those that differ from a harmless statement's."""

    def classify(texts, deadline):
        return [Intent(**HARMLESS | log_odds(text)) for text in texts]

    with patch("vald_guard.testing.guard.classify_samples", classify):
        return kind(**settings)
