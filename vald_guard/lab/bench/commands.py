"""Running `vald-guard` as a user does, in a new process, with its time and its peak memory."""

import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import IO

import psutil
from pydantic import BaseModel

from vald_guard.errors import GuardFailure
from vald_guard.lab.bench.workloads import Workload
from vald_guard.runtime.cores import usable_cores
from vald_guard.runtime.deadline import in_background

SAMPLE_SECONDS = 0.01
SCANNED_PER_CORE = 128


@dataclass
class Running:
    """`lines` are what the command prints, on either stream. `peak_mb` counts its workers too."""

    lines: IO[str]
    peak_mb: float = 0
    started: float = field(default_factory=time.perf_counter)


class Start(BaseModel):
    """From starting the command to its end."""

    seconds: float
    peak_mb: float


class Throughput(BaseModel):
    """`per_second` is over the second half of the scan, when every worker has started."""

    images: int
    cores: int
    per_second: float
    peak_mb: float


@contextmanager
def running(*arguments: object) -> Iterator[Running]:
    command = [sys.executable, "-m", "vald_guard", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        assert process.stdout
        result, over = Running(process.stdout), threading.Event()
        in_background(lambda: _watch_memory(psutil.Process(process.pid), result, over))
        try:
            yield result
        finally:
            over.set()
            process.terminate()


def failure(name: str, lines: list[str]) -> GuardFailure:
    return GuardFailure(f"`vald-guard {name}` failed in the benchmark: {''.join(lines[-1:]).strip()}")


def time_help() -> Start:
    with running("--help") as command:
        command.lines.read()
        return Start(seconds=time.perf_counter() - command.started, peak_mb=command.peak_mb)


def time_first_check(workload: Workload, folder: Path, options: list[str]) -> Start:
    command, times = _scan(workload, 1, folder, options)
    return Start(seconds=times[0] - command.started, peak_mb=command.peak_mb)


def time_scan(workload: Workload, folder: Path, options: list[str]) -> Throughput:
    cores = usable_cores()
    command, times = _scan(workload, cores * SCANNED_PER_CORE, folder, [*options, f"--workers={cores}"])
    half = len(times) // 2
    rate = (len(times) - half) / (times[-1] - times[half - 1])
    return Throughput(images=len(times), cores=cores, per_second=rate, peak_mb=command.peak_mb)


def _scan(workload: Workload, images: int, folder: Path, options: list[str]) -> tuple[Running, list[float]]:
    """Scan so many new files, and note when each result came."""
    folder.mkdir()
    for number, file in zip(range(images), workload.files(), strict=False):
        (folder / str(number)).write_bytes(file.data)
    with running("scan", "--json", folder, *options) as command:
        printed = [(line, time.perf_counter()) for line in command.lines]
    times = [moment for line, moment in printed if line.startswith("{") and '"action"' in line]
    if len(times) != images:
        raise failure("scan", [line for line, _ in printed])
    return command, times


def _watch_memory(process: psutil.Process, result: Running, over: threading.Event) -> None:
    workers: list[psutil.Process] = []
    for sample in count():
        if over.wait(SAMPLE_SECONDS):
            return
        with suppress(psutil.Error):
            # Listing processes is slow enough to disturb the timings.
            workers = workers if sample % 25 else process.children()
        result.peak_mb = max(sum(map(_resident_bytes, [process, *workers])) / 1e6, result.peak_mb)


def _resident_bytes(process: psutil.Process) -> int:
    with suppress(psutil.Error):  # It may have ended.
        return int(process.memory_info().rss)
    return 0
