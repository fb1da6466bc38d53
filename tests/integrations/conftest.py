import pytest

from vald_guard.messages.conversation import ConversationGuard
from vald_guard.testing import FakeGuard, FakeVisionModel


class CountingGuard(FakeGuard):
    """Keeps the arguments of each run of the graph."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.runs = []

    def protect(self, image, text="", **options):
        self.runs.append({"text": text, **options})
        return super().protect(image, text, **options)


@pytest.fixture
def guard():
    return CountingGuard()


@pytest.fixture
def model():
    return FakeVisionModel()


@pytest.fixture
def protect(guard, model):
    """Runs messages through the layer that every integration shares."""
    return lambda *messages, **options: ConversationGuard(guard, **options).protect(messages, model)
