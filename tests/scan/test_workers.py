"""Scans in real worker processes and on a real Dask cluster, with workers killed on the way."""

import json
import os
import signal
import subprocess
import sys
from contextlib import closing
from itertools import count, islice

import psutil
import pytest
from distributed import LocalCluster

from tests.scan.checkers import die, die_on_poison
from tests.servers import serving
from vald_guard import GuardFailure, UsageError
from vald_guard.apps.scan import cluster as dask_pool
from vald_guard.apps.scan.pools import Processes, ThisProcess
from vald_guard.apps.scan.run import BATCH_FILES, BATCHES_AHEAD, check_in_batches
from vald_guard.testing import clean_image

FILES = [*map(str, range(30)), "poison", *map(str, range(30, 90))]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """More results than a pipe holds, so that a scan whose output is left unread is still running."""
    folder = tmp_path_factory.mktemp("images")
    for number in range(300):
        (folder / f"{number:03}.png").write_bytes(clean_image(number))
    return folder


@pytest.fixture
def cluster():
    options = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(
        n_workers=2,
        scheduler_kwargs={"allowed_failures": 1, "dashboard": False, "dashboard_address": "127.0.0.1:0"},
        **options,
    ) as cluster:
        yield cluster


def start_scan(*arguments, threats="[]"):
    command = [sys.executable, "-m", "vald_guard", "scan", "--json", "--threats", threats, *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, start_new_session=True)


def names(lines):
    results = list(map(json.loads, lines))
    assert all("action" in result for result in results)
    return [result["file"] for result in results]


def test_files_are_listed_only_a_little_ahead():
    endless = count()
    results = check_in_batches(map(str, endless), die_on_poison, ThisProcess())
    assert [result["file"] for result in islice(results, 100)] == list(map(str, range(100)))
    assert next(endless) <= 100 + BATCHES_AHEAD * BATCH_FILES


def test_only_the_file_that_kills_its_worker_is_lost():
    with closing(Processes(2)) as pool:
        results = list(check_in_batches(iter(FILES), die_on_poison, pool))
    assert [result["file"] for result in results] == FILES
    assert [result["file"] for result in results if "error" in result] == ["poison"]
    assert {result["threads"] for result in results if "error" not in result} == {"1"}


def test_workers_that_cannot_start_end_the_scan():
    with closing(Processes(1)) as pool, pytest.raises(GuardFailure, match="die as they start"):
        list(check_in_batches(iter(FILES), die, pool))


def test_a_killed_scan_leaves_no_worker_and_resumes_exactly(folder, tmp_path):
    output = tmp_path / "results.jsonl"
    with start_scan(folder, "--output", output, "--workers", 2) as scan:
        scan.stdout.readline()
        workers = psutil.Process(scan.pid).children()
        scan.kill()
        scan.communicate(timeout=60)  # The pipes close only when every worker has ended too.
    assert len(workers) >= 2
    assert 0 < len(output.read_text().splitlines()) < 300
    with start_scan(folder, "--output", output, "--workers", 1) as scan:
        assert "300 in all" in scan.communicate()[1]
    assert names(output.read_text().splitlines()) == sorted(map(str, folder.iterdir()))


def test_a_worker_leaves_ctrl_c_to_the_scan():
    with closing(Processes(1)) as pool:
        assert pool.start(lambda files: [signal.getsignal(signal.SIGINT)], [])() == [signal.SIG_IGN]


def test_ctrl_c_ends_the_scan_and_its_workers_quietly(folder):
    with start_scan(folder, "--workers", 1) as scan:
        scan.stdout.readline()
        os.killpg(scan.pid, signal.SIGINT)
        errors = scan.communicate(timeout=60)[1]
    assert scan.returncode == 130
    assert "Traceback" not in errors and "Warning" not in errors


@pytest.mark.models
def test_a_cluster_finishes_the_scan_when_a_worker_is_killed(cluster, folder):
    files = sorted(map(str, folder.iterdir()))[:120]
    with start_scan(*files, "--scheduler", cluster.scheduler_address, threats="perturbation") as scan:
        first = scan.stdout.readline()
        os.kill(cluster.workers[0].pid, signal.SIGKILL)
        assert names([first, *scan.stdout]) == files


def test_a_cluster_loses_only_the_file_that_kills_its_workers(cluster, tmp_path):
    with pytest.raises(UsageError, match="can't see"):
        dask_pool.Cluster(cluster.scheduler_address, [tmp_path / "not mounted"])
    with closing(dask_pool.Cluster(cluster.scheduler_address, [tmp_path])) as pool:
        results = list(check_in_batches(iter(FILES), die_on_poison, pool))
    assert [result["file"] for result in results] == FILES
    assert [result["file"] for result in results if "error" in result] == ["poison"]


def test_a_scheduler_that_is_down_is_explained(monkeypatch, tmp_path):
    monkeypatch.setattr(dask_pool, "CONNECT_SECONDS", 0.3)
    with serving(None) as stopped:
        address = f"tcp://127.0.0.1:{stopped.server_port}"
    with pytest.raises(UsageError, match="No Dask scheduler answers"):
        dask_pool.Cluster(address, [tmp_path])


def test_a_cluster_waits_for_a_new_worker_but_not_for_ever(cluster, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(dask_pool, "POLL_SECONDS", 0.1)
    with closing(dask_pool.Cluster(cluster.scheduler_address, [tmp_path])) as pool:
        cluster.scale(0)
        cluster.sync(cluster._correct_state)
        batch = pool.start(die_on_poison, ["a"])
        with monkeypatch.context() as patch, pytest.raises(GuardFailure, match="has no workers"):
            patch.setattr(dask_pool, "NEXT_WORKER_SECONDS", 0.3)
            batch()
        assert "has no workers. Waiting" in caplog.text
        cluster.scale(1)
        assert [result["file"] for result in batch()] == ["a"]
