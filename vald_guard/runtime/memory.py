"""Admitting work by the memory that it will need."""

import ctypes
import platform
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from weakref import WeakSet

from vald_guard.errors import GuardFailure, ImageError
from vald_guard.runtime.deadline import Deadline
from vald_guard.runtime.locks import at_fork

WORKING_BYTES = 1_300_000_000
ORDINARY_BYTES = 200_000_000
"""Enough for a phone's photo. Larger jobs leave this much free, so that they never keep one waiting."""
POLL_SECONDS = 0.1
BUSY = "Too little memory is free for it now. Try again, or raise `max_memory`."

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # From glibc's malloc.h.
_lease: ContextVar["Lease | None"] = ContextVar("lease", default=None)
_budgets: WeakSet["MemoryBudget"] = WeakSet()


class MemoryBudget:
    """Jobs that don't fit in `capacity` together take turns. One that doesn't fit alone is refused if `is_strict`."""

    def __init__(self, capacity: int | None = None) -> None:
        self.capacity, self.is_strict = capacity or WORKING_BYTES, capacity is not None
        self.reset()
        _budgets.add(self)

    def reset(self) -> None:
        self._changed = threading.Condition()
        self._working: dict[object, int] = {}
        self._held = 0

    @contextmanager
    def holding(self) -> Iterator[Callable[[int], None]]:
        """Gives a function that counts bytes which wait on jobs, such as a request's body, until the block ends."""
        own, is_over = 0, False

        def hold(size: int) -> None:
            nonlocal own
            with self._changed:
                self.check_room(size, own)
                if not is_over:
                    self._held, own = self._held + size, own + size

        try:
            yield hold
        finally:
            with self._changed:
                self._held, is_over = max(0, self._held - own), True
                self._changed.notify_all()
            _return_to_system(own)

    def check_room(self, size: int, own: int = 0) -> None:
        """If `is_strict`, refuse a job that holds `own` bytes and has no room for `size` more."""
        with self._changed:
            if self.is_strict and not self._fits(size, own):
                raise self._refusal(own + size) if self._is_hopeless(own + size) else GuardFailure(BUSY)

    def take(self, job: object, size: int, deadline: Deadline) -> None:
        """Make `size` all that the job has."""
        with self._changed:
            self._working.pop(job, None)
            while not self._fits(size) and any(self._working.values()) and not self._is_hopeless(size):
                deadline.check("The wait for memory")
                self._changed.wait(POLL_SECONDS)
            self.check_room(size)
            self._working[job] = size

    def give_back(self, job: object) -> None:
        _return_to_system(self._working.get(job, 0))
        with self._changed:
            self._working.pop(job, None)
            self._changed.notify_all()

    def _needed(self, size: int) -> int:
        """With the room that a large job leaves for others, which is at most half of what it doesn't need itself."""
        room = min(ORDINARY_BYTES, self.capacity // 6, max(0, self.capacity - size) // 2)
        return size + (room if size > ORDINARY_BYTES else 0)

    def _fits(self, size: int, own: int = 0) -> bool:
        """`own` is what the same job holds already."""
        return self._held - own + sum(self._working.values()) + self._needed(own + size) <= self.capacity

    def _refusal(self, size: int) -> ImageError:
        return ImageError(
            f"It needs about {size / 1e6:,.0f} MB of memory, which is over the limit. Send less, or raise `max_memory`."
        )

    def _is_hopeless(self, size: int) -> bool:
        return self.is_strict and self._needed(size) > self.capacity


class Lease:
    """One picture's share of a budget. It is given back once it is closed and no thread is decoding under it."""

    def __init__(self, budget: MemoryBudget) -> None:
        self._budget, self._is_closed = budget, False
        self._users: list[None] = []

    @contextmanager
    def in_use(self) -> Iterator[None]:
        self._users.append(None)
        token = _lease.set(self)
        try:
            if self._is_closed:
                raise Deadline.expired("Decoding the image")
            yield
        finally:
            _lease.reset(token)
            self._users.pop()
            if self._is_closed:
                self.close()

    def take(self, size: int) -> None:
        self._budget.take(self, size, Deadline.current())

    def close(self) -> None:
        self._is_closed = True
        if not self._users:
            self._budget.give_back(self)


def reserve(size: float) -> None:
    """Wait until the picture that this thread is decoding may use this many bytes in all."""
    if lease := _lease.get():
        lease.take(int(size))


def keep_heap_small() -> None:
    """For a process that is ours alone: have glibc hand large blocks back as they are freed, and keep few arenas."""
    for option, value in ((_M_MMAP_THRESHOLD, 8_000_000), (_M_TRIM_THRESHOLD, 32_000_000), (_M_ARENA_MAX, 2)):
        _call_glibc("mallopt", option, value)


def _return_to_system(freed: int) -> None:
    """glibc keeps what a thread freed for that thread's next use, so a few large files would add up."""
    if freed > ORDINARY_BYTES:
        _call_glibc("malloc_trim", 0)


def _call_glibc(name: str, *arguments: int) -> None:
    if platform.libc_ver()[0] == "glibc":
        getattr(ctypes.CDLL(None), name)(*arguments)


def _reset_budgets() -> None:
    for budget in list(_budgets):
        budget.reset()


at_fork(after_in_child=_reset_budgets)
