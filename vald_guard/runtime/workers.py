"""A parser in a process of its own, which is killed when it takes too much time or memory."""

import os
import signal
import struct
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import wait
from contextlib import suppress
from typing import IO

import psutil

from vald_guard.errors import GuardFailure
from vald_guard.runtime.deadline import Deadline, in_background

POLL_SECONDS = 0.02
NICENESS = 5
_FROM_OUTSIDE = (signal.SIGINT, signal.SIGTERM, 9)  # Windows has no name for SIGKILL.
_LENGTH = struct.Struct("<Q")


class WorkerStopped(Exception):
    """The worker crashed, or passed its limit on processor time or on memory."""


class Worker:
    """Runs the file `script`, which calls `serve`. Only bytes come back, so it can't make us run anything."""

    def __init__(self, script: str, *, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._process = subprocess.Popen(
            [sys.executable, "-P", script, str(max_bytes)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "OPENBLAS_NUM_THREADS": "1"},
        )
        self._watched = psutil.Process(self._process.pid)

    @property
    def bytes_used(self) -> int:
        with suppress(psutil.Error):
            return int(self._watched.memory_info().rss)
        return 0

    def call(self, request: bytes, deadline: Deadline, *, seconds: float, what: str) -> bytes:
        """`seconds` are of the worker's processor time, so a busy machine doesn't change the outcome."""
        answer, last_second = in_background(lambda: self._exchange(request)), self._seconds_used() + seconds
        try:
            while not wait([answer], POLL_SECONDS).done:
                deadline.check(what)
                if self._seconds_used() > last_second or self.bytes_used > self._max_bytes:
                    raise WorkerStopped
            return answer.result()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        for pipe in filter(None, (self._process.stdin, self._process.stdout)):
            with suppress(OSError):
                pipe.close()

    def _exchange(self, request: bytes) -> bytes:
        assert self._process.stdin and self._process.stdout
        try:
            _send(self._process.stdin, request)
            return _receive(self._process.stdout, self._max_bytes)
        except (OSError, EOFError, ValueError) as error:
            with suppress(subprocess.TimeoutExpired):
                if -self._process.wait(1) in _FROM_OUTSIDE:
                    raise GuardFailure("The process that reads the file was killed. Try again.") from error
            raise WorkerStopped from error

    def _seconds_used(self) -> float:
        with suppress(psutil.Error):
            return float(sum(self._watched.cpu_times()[:2]))
        return 0.0


def serve(answer: Callable[[bytes], bytes], *, seconds: float) -> None:
    """In the worker: answer each request until the other side is gone.

    Where the system allows, it holds itself to the limits too, which is quicker, and works if its parent is killed.
    """
    max_bytes, process = int(sys.argv[1]), psutil.Process()
    with suppress(AttributeError, OSError):
        os.nice(NICENESS)
    with suppress(AttributeError, OSError):
        process.rlimit(psutil.RLIMIT_DATA, (max_bytes, max_bytes))
        process.rlimit(psutil.RLIMIT_CORE, (0, 0))
    with suppress(EOFError):
        while True:
            request = _receive(sys.stdin.buffer, max_bytes)
            with suppress(AttributeError, OSError):
                last_second = int(sum(process.cpu_times()[:2]) + seconds) + 2
                process.rlimit(psutil.RLIMIT_CPU, (last_second, process.rlimit(psutil.RLIMIT_CPU)[1]))
            _send(sys.stdout.buffer, answer(request))


def _send(pipe: IO[bytes], message: bytes) -> None:
    pipe.write(_LENGTH.pack(len(message)))
    pipe.write(message)
    pipe.flush()


def _receive(pipe: IO[bytes], max_bytes: int) -> bytes:
    if len(header := pipe.read(_LENGTH.size)) < _LENGTH.size or (length := _LENGTH.unpack(header)[0]) > max_bytes:
        raise EOFError
    if len(message := pipe.read(length)) < length:
        raise EOFError
    return message
