"""Stand-ins for a scan's checker, in a module that a new worker imports at once."""

import os


def die(files):
    os._exit(1)


def die_on_poison(files):
    if "poison" in files:
        die(files)
    return [{"file": file, "threads": os.environ.get("OMP_NUM_THREADS")} for file in files]
