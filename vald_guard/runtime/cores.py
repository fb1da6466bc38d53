"""How many cores this process may use, and how many workers this machine has room for."""

import os

WORKER_BYTES = 1_000_000_000


def own_cores() -> int:
    """The cores to use. A process that is one of several workers is given its share in `OMP_NUM_THREADS`."""
    share = os.environ.get("OMP_NUM_THREADS", "")
    if share.isdecimal() and int(share):
        return int(share)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def usable_cores() -> int:
    """One worker per core that a container's quota allows, unless memory runs out first."""
    import loky
    import psutil

    return int(max(1, min(loky.cpu_count(), psutil.virtual_memory().available // WORKER_BYTES)))
