"""How many worker processes this machine has room for."""

WORKER_BYTES = 1_000_000_000


def usable_cores() -> int:
    """One worker per core that a container's quota allows, unless memory runs out first."""
    import loky
    import psutil

    return int(max(1, min(loky.cpu_count(), psutil.virtual_memory().available // WORKER_BYTES)))
