"""The cap on the model calls that one request may cause."""

import threading


class CallBudget:
    """Shared by all the images of a request, so that an attacker can't run up the bill by sending more."""

    def __init__(self, calls: int) -> None:
        self._left = threading.Semaphore(calls)

    def take(self) -> bool:
        """Whether one more call is allowed. If so, it is counted."""
        return self._left.acquire(blocking=False)
