"""The threads that do image work, so that the event loop, and with it every text request, never waits for it."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from vald_guard.apps.gateway.protocol import GatewayError

T = TypeVar("T")


class Workers:
    """Runs `concurrent` jobs at a time, with up to `queue` more waiting."""

    def __init__(self, concurrent: int, queue: int) -> None:
        self._pool = ThreadPoolExecutor(concurrent, "vald-guard-gateway")
        self._capacity, self._lock = concurrent + queue, threading.Lock()
        self.jobs = 0

    async def run(self, work: Callable[[], T]) -> T:
        """If the caller is cancelled, a waiting job is dropped. A running one keeps its place until it ends."""
        if self.jobs >= self._capacity:
            raise GatewayError(429, "Too many images are waiting to be checked. Try again, or raise `--max-queue`.")
        self._count(1)
        job = self._pool.submit(work)
        job.add_done_callback(lambda _: self._count(-1))
        return await asyncio.wrap_future(job)

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    def _count(self, change: int) -> None:
        with self._lock:
            self.jobs += change
