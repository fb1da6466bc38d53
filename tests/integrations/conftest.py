import pytest

from vald_guard.messages.conversation import ConversationGuard
from vald_guard.testing import FakeGuard, FakeVisionModel


class CountingGuard(FakeGuard):
    """Keeps the size of each picture that it read."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.readings, read = [], self.stages.read
        self.stages.read = lambda image, deadline: self.readings.append(image.size) or read(image, deadline)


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
