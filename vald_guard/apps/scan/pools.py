"""Where batches run: in this process, or in one process per core."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from multiprocessing.connection import Connection, wait
from typing import Protocol

from vald_guard.apps.scan.checker import Checker, Result

THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENCV_FOR_THREADS_NUM",
    "RAYON_NUM_THREADS",
)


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
        # Forking would copy the locks of this process's threads in whatever state they are.
        self._context = multiprocessing.get_context("spawn")
        self._lifeline, self._our_end = self._context.Pipe(duplex=False)
        self._executor = self._new_executor()

    def start(self, checker: Checker, files: list[str]) -> Batch:
        try:
            future = self._executor.submit(checker, files)
        except BrokenProcessPool:
            self._executor = self._new_executor()
            future = self._executor.submit(checker, files)
        return lambda: _results(future)

    def close(self) -> None:
        self._our_end.close()
        self._executor.shutdown()
        self._lifeline.close()

    def _new_executor(self) -> ProcessPoolExecutor:
        return ProcessPoolExecutor(self.size, self._context, _become_worker, (self._lifeline,))


def _results(future: Future[list[Result]]) -> list[Result] | None:
    try:
        return future.result()
    except BrokenProcessPool:
        return None


def _become_worker(lifeline: Connection) -> None:
    os.environ.update(dict.fromkeys(THREAD_VARIABLES, "1"))
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches every process, and is the scan's to handle.

    def end_with_the_scan() -> None:
        wait([lifeline])
        os._exit(0)

    threading.Thread(target=end_with_the_scan, daemon=True).start()
