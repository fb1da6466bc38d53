"""Time limits that hold even when the work stalls."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextvars import Context, ContextVar
from dataclasses import dataclass, field
from typing import TypeVar

from vald_guard.errors import TimeLimitError

T = TypeVar("T")

CURRENT: ContextVar["Deadline | None"] = ContextVar("deadline", default=None)
"""The deadline of the work in this thread, for long loops that can stop early."""


def in_background(work: Callable[[], T]) -> Future[T]:
    """Start `work` in a thread of its own.

    The thread is a daemon, so a stalled call can't hold up the process's exit or starve a pool. Its context is
    empty, so the app's LangChain callbacks and streams never see the work.
    """
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run(outcome: Future[T]) -> None:
        try:
            outcome.set_result(Context().run(work))
        except BaseException as error:
            outcome.set_exception(error)
            # The error holds this frame. A cycle would keep the request's images until a full garbage collection.
            del outcome

    threading.Thread(target=run, args=[future], name="vald-guard", daemon=True).start()
    return future


@dataclass(eq=False)
class Usage:
    """How much of the processor one call has had. `hold` counts bytes that it keeps until it ends."""

    seconds: float = 0.0
    hold: Callable[[int], None] = field(default=lambda size: None)


class Deadline:
    """The moment by which a request must end. Those that are part of one call share its `usage`."""

    def __init__(self, seconds: float, parent: "Deadline | None" = None) -> None:
        self._end = time.monotonic() + seconds
        self._parent = parent
        self.usage: Usage = parent.usage if parent else Usage()

    @classmethod
    def unlimited(cls) -> "Deadline":
        return cls(86_400)

    @classmethod
    def current(cls) -> "Deadline":
        """That of the work in this thread."""
        return CURRENT.get() or cls.unlimited()

    @property
    def remaining(self) -> float:
        own = max(0.0, self._end - time.monotonic())
        return min(own, self._parent.remaining) if self._parent else own

    def cancel(self) -> None:
        """End it now: nobody is waiting for the result any more."""
        self._end = 0.0

    def share(self, fraction: float) -> "Deadline":
        """An earlier deadline for one step, which leaves time for a fallback."""
        return Deadline(self.remaining * fraction, self)

    def start(self, work: Callable[[], T]) -> Future[T]:
        """Start `work` in the background, unless the time is already up."""

        def timed() -> T:
            self.check("The work")
            CURRENT.set(self)
            return work()

        return in_background(timed)

    def result(self, future: Future[T], what: str) -> T:
        """Wait for started work. `what` names it in the error."""
        if not wait([future], self.remaining).done:
            raise self.expired(what)
        try:
            return future.result()
        finally:
            del future  # As in `in_background`.

    def run(self, work: Callable[[], T], what: str) -> T:
        self.check(what)
        return self.result(self.start(work), what)

    def check(self, what: str) -> None:
        if not self.remaining:
            raise self.expired(what)

    @staticmethod
    def expired(what: str) -> TimeLimitError:
        return TimeLimitError(
            f"{what} didn't finish within the time limit: raise `timeout`, or call `warm_up()` if models are loading."
        )
