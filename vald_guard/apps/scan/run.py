"""A scan: from paths to one result per image or PDF, in the order found."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from itertools import chain, islice
from pathlib import Path

from vald_guard.apps.scan.checker import Checker, Result
from vald_guard.apps.scan.ledger import Ledger
from vald_guard.apps.scan.pools import Batch, Processes, ThisProcess, WorkerPool
from vald_guard.errors import GuardFailure, UsageError
from vald_guard.images.folders import holds_image, walk
from vald_guard.runtime.cores import usable_cores
from vald_guard.runtime.extras import require_extra

BATCH_FILES = 8
BATCHES_AHEAD = 4
"""Per worker: enough that one slow batch doesn't leave the others idle."""
FILES_PER_WORKER = 16
"""A worker takes seconds to start, so it isn't worth starting for fewer."""
UNREADABLE_SUFFIXES = {".svg", ".svgz", ".jxl", ".jp2", ".psd", ".eps", ".tga", ".ppm", ".pgm", ".pbm"}
"""Pictures that can't be checked. They get an error, so that their folder doesn't seem to pass."""


def scan(
    paths: list[Path], checker: Checker, ledger: Ledger, *, workers: int | None = None, scheduler: str | None = None
) -> Generator[Result, None, None]:
    """Check each file that has no result in the ledger yet, and add its result there."""
    files = filter(ledger.claim, map(str, _files(paths, checker.settings.limits.max_bytes)))
    first = list(islice(files, 256 * FILES_PER_WORKER))
    if not first and not ledger.earlier:
        raise UsageError(f"{paths[0]} holds no images or PDFs. Name files, or a folder that has some.")
    if not first:
        return
    with closing(_pool(paths, len(first), workers, scheduler)) as pool:
        for result in check_in_batches(chain(first, files), checker, pool):
            ledger.add(result)
            yield result


def check_in_batches(files: Iterator[str], checker: Checker, pool: WorkerPool) -> Iterator[Result]:
    """Only a few batches per worker are listed ahead, so memory is flat however many files there are."""
    started: deque[tuple[list[str], Batch]] = deque()
    while True:
        for _ in range(BATCHES_AHEAD * pool.size - len(started)):
            if batch := list(islice(files, BATCH_FILES)):
                started.append((batch, pool.start(checker, batch)))
        if not started:
            return
        if (results := started[0][1]()) is not None:
            started.popleft()
            yield from results
            continue
        # A worker died. Once the rest have ended, each lost file is tried alone, to find the one that is to blame.
        for batch, results in [(batch, wait()) for batch, wait in started]:
            yield from results or (_check_alone(file, checker, pool) for file in batch)
        started.clear()


def _check_alone(file: str, checker: Checker, pool: WorkerPool) -> Result:
    if results := pool.start(checker, [file])():
        return results[0]
    if pool.start(checker, [])() is None:
        raise GuardFailure("The workers die as they start, perhaps for lack of memory. Use fewer of them.")
    return {"file": file, "error": "The file crashed its worker, or took all of its memory. Save it again."}


def _files(paths: Iterable[Path], max_bytes: int) -> Iterator[Path]:
    for path in paths:
        if path.is_dir():
            yield from (file for file in walk(path) if _needs_check(file, max_bytes))
        else:
            yield path


def _needs_check(file: Path, max_bytes: int) -> bool:
    if file.suffix.lower() in {".pdf", *UNREADABLE_SUFFIXES} or holds_image(file):
        return True
    from vald_guard.images.sniffing import sniff  # Slow to import, and a folder of images never needs it.

    try:
        with file.open("rb") as opened:
            return sniff(opened.read(min(max_bytes, file.stat().st_size))) in ("pdf", "unreadable picture")
    except OSError:
        return True


def _pool(paths: list[Path], files: int, workers: int | None, scheduler: str | None) -> WorkerPool:
    if scheduler:
        require_extra("dask")
        from vald_guard.apps.scan.cluster import Cluster

        return Cluster(scheduler, paths)
    if workers is None and files < 2 * FILES_PER_WORKER:
        return ThisProcess()
    return Processes(workers or min(usable_cores(), files // FILES_PER_WORKER))
