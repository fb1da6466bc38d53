"""Sharing the processor fairly among calls, one run of a network at a time.

The call that has had the least of it goes next. So a photo is never kept waiting by a long document, and two long
documents take turns.
"""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import TypeVar

from vald_guard.runtime.cores import own_cores
from vald_guard.runtime.deadline import CURRENT, Deadline, Usage
from vald_guard.runtime.locks import FORK_SECONDS, at_fork

Item = TypeVar("Item")
Result = TypeVar("Result")

SLOTS = min(4, own_cores())
"""Each run holds about 100 MB, so the number at once is capped for the whole process."""
SHORT_SECONDS = 1.0
"""A call that has had less than this may use one slot more, so that it needn't wait for a long call's run to end."""
LONG_CALL_NICENESS = 5
POLL_SECONDS = 0.1


class _Scheduler:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._changed = threading.Condition()
        self._waiting: list[Usage] = []
        self._running = self._forks = 0

    @contextmanager
    def slot(self, deadline: Deadline) -> Iterator[None]:
        usage = deadline.usage
        with self._changed:
            self._waiting.append(usage)
            try:
                while not self._may_start(usage):
                    deadline.check("The wait for the processor")
                    self._changed.wait(POLL_SECONDS)
            finally:
                self._waiting.remove(usage)
            self._running += 1
            self._changed.notify_all()
        started = time.perf_counter()
        try:
            yield
        finally:
            with self._changed:
                usage.seconds += time.perf_counter() - started
                self._running -= 1
                self._changed.notify_all()

    def pause(self) -> None:
        """A network that is in mid-run holds locks of its own."""
        with self._changed:
            self._forks += 1
            self._changed.wait_for(lambda: not self._running, FORK_SECONDS)

    def resume(self) -> None:
        with self._changed:
            self._forks -= 1
            self._changed.notify_all()

    def _may_start(self, usage: Usage) -> bool:
        has_room = self._running < SLOTS + (usage.seconds < SHORT_SECONDS)
        return has_room and not self._forks and usage.seconds <= min(other.seconds for other in self._waiting)


_SCHEDULER = _Scheduler()
at_fork(before=_SCHEDULER.pause, after_in_parent=_SCHEDULER.resume, after_in_child=_SCHEDULER.reset)


@contextmanager
def turn_on_processor() -> Iterator[None]:
    """Wait for the turn of the call that this thread works for. It isn't to be nested."""
    deadline = Deadline.current()
    if deadline.usage.seconds >= SHORT_SECONDS:
        _give_way()
    with _SCHEDULER.slot(deadline):
        yield


def in_parallel(work: Callable[[Item], Result], items: Sequence[Item], deadline: Deadline) -> list[Result]:
    """Do `work` on each item, on as many cores as the networks may use, and stop when the time is up."""

    def timed(item: Item) -> Result:
        deadline.check("Reading the picture's text")
        CURRENT.set(deadline)
        return work(item)

    with ThreadPoolExecutor(SLOTS, "vald-guard-ocr") as pool:
        return list(pool.map(timed, items))


def _give_way() -> None:
    """Linux has a priority for each thread. Ours end with their work, so it needn't be raised again."""
    if sys.platform == "linux" and threading.current_thread().name.startswith("vald-guard"):
        with suppress(OSError):
            lowered = os.getpriority(os.PRIO_PROCESS, os.getpid()) + LONG_CALL_NICENESS
            os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), lowered)
