"""Where batches run: in this process, or in one process per core."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import Future
from multiprocessing.connection import Connection, wait
from typing import Any, Protocol

from loky import BrokenProcessPool, get_reusable_executor

from vald_guard.apps.scan.checker import Checker, Result
from vald_guard.runtime.cores import WORKER_BYTES

THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENCV_FOR_THREADS_NUM",
    "RAYON_NUM_THREADS",
)
WORKER_ENVIRONMENT = dict.fromkeys(THREAD_VARIABLES, "1") | {
    # loky replaces a worker that has grown by this much. A few large pictures can pass its own 300 MB.
    "LOKY_MAX_MEMORY_LEAK_SIZE": str(WORKER_BYTES),
}

Batch = Callable[[], list[Result] | None]
"""Waits for the results of a batch that was started. They are `None` if its worker died."""


class WorkerPool(Protocol):
    @property
    def size(self) -> int:
        """How many batches run at once."""

    def start(self, checker: Checker, files: list[str]) -> Batch: ...

    def close(self) -> None:
        """Stop, without waiting for work in progress."""


class ThisProcess:
    size = 1

    def start(self, checker: Checker, files: list[str]) -> Batch:
        return lambda: checker(files)

    def close(self) -> None:
        pass


class Processes:
    """Workers with one thread each, which end when this process does, however it ends."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._lifeline, self._our_end = multiprocessing.Pipe(duplex=False)

    def start(self, checker: Checker, files: list[str]) -> Batch:
        try:
            future = self._executor().submit(checker, files)
        except BrokenProcessPool:  # A worker died just as the batch was handed over.
            return lambda: None
        return lambda: _results(future)

    def close(self) -> None:
        self._executor().shutdown(kill_workers=True)
        self._our_end.close()
        self._lifeline.close()

    def _executor(self) -> Any:
        """The same one each time, until a worker dies. Idle workers stay, since their models take seconds to load."""
        return get_reusable_executor(
            self.size, timeout=None, initializer=_become_worker, initargs=(self._lifeline,), env=WORKER_ENVIRONMENT
        )


def _results(future: Future[list[Result]]) -> list[Result] | None:
    try:
        return future.result()
    except BrokenProcessPool:
        return None


def _become_worker(lifeline: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches every process, and is the scan's to handle.

    def end_with_the_scan() -> None:  # loky's workers would outlive a scan that is killed.
        wait([lifeline])
        os._exit(0)

    threading.Thread(target=end_with_the_scan, daemon=True).start()
