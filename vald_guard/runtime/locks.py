"""Locks that a forked process never inherits held.

Only the forking thread lives on in the child, so what another thread held would stay held, over half-changed data. A
fork therefore waits for a moment when every such lock is free.
"""

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Generic, TypeVar
from weakref import WeakSet

T = TypeVar("T")

FORK_SECONDS = 60

_locks: WeakSet["Lock"] = WeakSet()
_registry = threading.RLock()
_held_for_fork: list["Lock"] = []


class Lock:
    """A thread may take it again while it holds it."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        with _registry:
            _locks.add(self)

    def acquire(self, timeout: float = -1) -> bool:
        return self._lock.acquire(timeout=timeout)

    def release(self) -> None:
        self._lock.release()

    def renew(self) -> None:
        self._lock = threading.RLock()

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()


class lazy(Generic[T]):
    """`functools.cached_property` without the one lock that, before Python 3.12, all instances of a class share."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        value: T = vars(instance).setdefault(self._compute.__name__, self._compute(instance))
        return value


def at_fork(**handlers: Callable[[], object]) -> None:
    with suppress(AttributeError):  # Windows has no fork.
        os.register_at_fork(**handlers)


def _hold_all() -> None:
    """It never waits for one while it holds another, since threads take them in any order."""
    end = time.monotonic() + FORK_SECONDS
    while True:
        _registry.acquire()
        busy: list[Lock] = []
        for lock in list(_locks):
            (_held_for_fork if lock.acquire(0) else busy).append(lock)
        if not busy or time.monotonic() > end:
            return
        _release_all()
        if busy[0].acquire(1):
            busy[0].release()


def _release_all() -> None:
    while _held_for_fork:
        _held_for_fork.pop().release()
    _registry.release()


def _renew_all() -> None:
    _release_all()
    for lock in list(_locks):
        lock.renew()


at_fork(before=_hold_all, after_in_parent=_release_all, after_in_child=_renew_all)
