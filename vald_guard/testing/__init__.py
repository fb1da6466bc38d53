"""Fakes for testing an app that uses the guard. They run the real graph, and need no model, server or download."""

from vald_guard.testing.guard import FakeGuard
from vald_guard.testing.model import ATTACKER_ANSWER, TRUE_ANSWER, Call, FakeVisionModel
from vald_guard.testing.samples import (
    attacked_image,
    clean_image,
    harmful_image,
    image_block,
    injected_image,
    is_attacked,
    suspicious_image,
)

__all__ = [
    "ATTACKER_ANSWER",
    "TRUE_ANSWER",
    "Call",
    "FakeGuard",
    "FakeVisionModel",
    "attacked_image",
    "clean_image",
    "harmful_image",
    "image_block",
    "injected_image",
    "is_attacked",
    "suspicious_image",
]
