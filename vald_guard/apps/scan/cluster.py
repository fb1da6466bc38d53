"""Running batches on a Dask cluster."""

import logging
import os
from concurrent.futures import CancelledError
from contextlib import suppress
from pathlib import Path

from cachetools.func import ttl_cache
from distributed import Client, Future, KilledWorker

from vald_guard.apps.scan.checker import Checker, Result
from vald_guard.apps.scan.pools import Batch
from vald_guard.errors import GuardFailure, UsageError

CONNECT_SECONDS = 10
FIRST_WORKER_SECONDS = 120
NEXT_WORKER_SECONDS = 60
POLL_SECONDS = 2

logger = logging.getLogger(__name__)


class Cluster:
    """Workers read the files themselves, so each must see `paths` where this machine does."""

    def __init__(self, address: str, paths: list[Path]) -> None:
        try:
            self._client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise UsageError(
                f"No Dask scheduler answers at {address}. Start one with `dask scheduler`, or leave out --scheduler."
            ) from error
        try:
            self._check_workers(paths)
        except BaseException:
            self.close()
            raise

    @property
    def size(self) -> int:
        return _threads(self._client)

    def start(self, checker: Checker, files: list[str]) -> Batch:
        if self._client.status != "running":
            raise _lost()
        future = self._client.submit(checker, files, pure=False)
        return lambda: self._results(future)

    def close(self) -> None:
        self._client.close()

    def _results(self, future: Future) -> list[Result] | None:
        """Dask itself runs a dead worker's batch elsewhere, and gives up only on one that has killed several.

        With no worker left it would wait for ever.
        """
        try:
            while True:
                with suppress(TimeoutError):
                    return list(future.result(timeout=POLL_SECONDS))
                self._wait_for_a_worker(NEXT_WORKER_SECONDS)
        except KilledWorker:
            return None
        except (CancelledError, OSError) as error:
            raise _lost() from error

    def _wait_for_a_worker(self, seconds: float) -> None:
        if self._client.status != "running":
            raise _lost()
        if self._client.nthreads():
            return
        logger.warning("The Dask cluster has no workers. Waiting up to %g s for one.", seconds)
        try:
            self._client.wait_for_workers(1, timeout=seconds)
        except TimeoutError as error:
            raise GuardFailure(
                "The Dask cluster has no workers. Start some with `dask worker`, and run the scan again."
            ) from error

    def _check_workers(self, paths: list[Path]) -> None:
        self._wait_for_a_worker(FIRST_WORKER_SECONDS)
        path = str(paths[0].absolute())
        if not all(self._client.run(os.path.exists, path, on_error="ignore").values()):
            raise UsageError(f"A Dask worker can't see {path}. Mount the files at the same path on every worker.")


@ttl_cache(maxsize=1, ttl=2)  # Workers come and go.
def _threads(client: Client) -> int:
    try:
        return max(1, int(client.scheduler_info().get("total_threads", 1)))
    except OSError as error:
        raise _lost() from error


def _lost() -> GuardFailure:
    return GuardFailure("The connection to the Dask scheduler was lost. With --output, run the scan again to resume.")
