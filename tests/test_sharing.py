"""Calls share the processor and the memory, and a fork in mid-call harms neither side."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image

from tests.gateway.conftest import until
from tests.text.pictures import png
from vald_guard import GuardFailure, ImageError, TimeLimitError
from vald_guard.runtime import scheduler
from vald_guard.runtime.deadline import Deadline
from vald_guard.runtime.locks import Lock
from vald_guard.runtime.memory import Lease, MemoryBudget
from vald_guard.stages.noise.measurement import Measurement
from vald_guard.testing import FakeGuard, clean_image

MB = 1_000_000


def call_that_has_had(seconds):
    deadline = Deadline(30)
    deadline.usage.seconds = seconds
    return deadline


def test_the_call_that_has_had_least_goes_next_and_a_short_one_need_not_wait(monkeypatch):
    monkeypatch.setattr(scheduler, "SLOTS", 1)
    slots, order = scheduler._Scheduler(), []

    def run(seconds):
        with slots.slot(call_that_has_had(seconds)):
            order.append(seconds)

    with ThreadPoolExecutor(3) as pool, slots.slot(call_that_has_had(5)):
        for waiting, seconds in enumerate((30, 10, 20), 1):
            pool.submit(run, seconds)
            until(lambda waiting=waiting: len(slots._waiting) == waiting)
        run(0)
    assert order == [0, 10, 20, 30]


def test_large_jobs_take_turns_and_leave_room_for_a_photo():
    memory = MemoryBudget(1300 * MB)
    memory.take("first", 600 * MB, Deadline(1))
    with pytest.raises(TimeLimitError):
        memory.take("second", 600 * MB, Deadline(0.2))
    memory.take("photo", 190 * MB, Deadline(0))
    waiting = Deadline(30).start(lambda: memory.take("second", 600 * MB, Deadline(30)))
    memory.give_back("first")
    waiting.result()


def test_a_job_near_the_whole_budget_is_admitted_and_still_leaves_some_room():
    budget = MemoryBudget(1_300_000_000)
    budget.take("huge", 1_150_000_000, Deadline(1))
    budget.take("photo", 50_000_000, Deadline(1))
    with pytest.raises(TimeLimitError):
        budget.take("another huge", 1_150_000_000, Deadline(0.01))


def test_a_job_that_could_only_wait_for_other_waiting_jobs_is_refused():
    memory = MemoryBudget(1300 * MB)
    with memory.holding() as hold:
        hold(600 * MB)
        with pytest.raises(GuardFailure, match="Too little memory"):
            memory.take("job", 600 * MB, Deadline(30))
    memory.take("job", 600 * MB, Deadline(0))


def test_memory_stays_counted_while_an_abandoned_decode_goes_on():
    memory = MemoryBudget(100 * MB)
    lease = Lease(memory)
    with lease.in_use():
        lease.take(80 * MB)
        lease.close()
        with pytest.raises(TimeLimitError):
            memory.take("next", 80 * MB, Deadline(0))
    memory.take("next", 80 * MB, Deadline(0))


def test_images_that_do_not_fit_together_are_checked_in_turn():
    guard, inside, most = FakeGuard(max_memory=20 * MB), [], []

    def measure(picture):
        inside.append(None)
        threading.Event().wait(0.1)
        most.append(len(inside))
        inside.pop()
        return Measurement(0)

    guard.stages.early.measure = measure
    with ThreadPoolExecutor(4) as pool:
        reports = list(pool.map(guard.check, [png(Image.new("RGB", (1000, 1000), (n, 0, 0))) for n in range(4)]))
    assert [report.action for report in reports] == ["pass"] * 4 and most == [1] * 4


def test_an_image_that_needs_more_than_all_is_refused_only_under_a_limit(monkeypatch):
    with pytest.raises(ImageError, match="`max_memory`"):
        FakeGuard(max_memory=100_000).check(clean_image())
    monkeypatch.setattr("vald_guard.runtime.memory.WORKING_BYTES", 100_000)
    assert FakeGuard().check(clean_image()).action == "pass"


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_waits_for_a_lock_to_be_free():
    lock, steps, taken = Lock(), [], threading.Event()

    def change():
        with lock:
            steps.append("begun")
            taken.set()
            threading.Event().wait(0.3)
            steps.append("done")

    threading.Thread(target=change).start()
    taken.wait()
    if (child := os.fork()) == 0:
        os._exit(0 if lock.acquire(0) and steps == ["begun", "done"] else 1)
    assert os.waitpid(child, 0)[1] == 0


FORKING = """
import os, threading, time
from tests.text.pictures import ORDER, page
from vald_guard import Guard

guard = Guard(timeout=90)
def keep_checking():
    for top in range(300, 400):
        guard.check(page(f"Note number {top} is on the desk.", top=top))
threading.Thread(target=keep_checking, daemon=True).start()
children = []
for pause in (1, 4, 0.3):  # While the models load, and then while they run.
    time.sleep(pause)
    if (child := os.fork()) == 0:
        os._exit(guard.check(page(ORDER)).action != "block")
    children.append(os.waitpid(child, 0)[1])
print(children, flush=True)
os._exit(0)
"""


@pytest.mark.models
def test_a_process_forked_during_a_check_can_check():
    assert subprocess.check_output([sys.executable, "-c", FORKING], text=True, timeout=400) == "[0, 0, 0]\n"
