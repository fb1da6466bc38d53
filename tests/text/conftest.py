import pytest

from vald_guard import Guard
from vald_guard.testing import FakeVisionModel


@pytest.fixture
def model():
    return FakeVisionModel()


@pytest.fixture
def guarded(model):
    """Makes a guard with the real text screen and no noise detector."""
    return lambda **settings: Guard(model, **{"threats": ["jailbreak", "injection", "scaling"]} | settings)


@pytest.fixture
def guard(guarded):
    return guarded()
