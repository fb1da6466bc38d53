"""Scans of folders that change or can't be read, and on a disk that fills."""

import errno
import json
import os
import resource
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

from tests.images.files import quarters, saved
from tests.scan.test_command import guard, recorded, scan  # noqa: F401
from vald_guard.apps.scan import checker
from vald_guard.images.folders import image_files
from vald_guard.testing import attacked_image, clean_image, harmful_image

PHOTOS = ["photos/a.png", "photos/b.jpg", "photos/more/upload"]
RESUME = ["photos", "-o", "out.jsonl"]


def test_pdfs_are_listed_by_name_or_by_bytes_but_not_for_the_lab():
    pdf = saved(quarters(), "PDF")
    files = {"c.PDF": b"damaged", "d": pdf, "e.txt": b" " * 2_000_000 + pdf}
    for name, content in (files | {"f.txt": b"A PDF starts with %PDF-1.7."}).items():
        Path("photos", name).write_bytes(content)
    assert set(scan("photos")[1]) == {*PHOTOS, *(f"photos/{name}" for name in files)}
    assert list(map(str, image_files(Path("photos")))) == PHOTOS


def test_a_link_into_a_closed_folder_is_an_error_and_hides_no_other_file(monkeypatch):
    stat = os.stat

    def deny(path, **options):  # Permissions don't stop root.
        if str(path).endswith("0.png") and options.get("follow_symlinks", True):
            raise PermissionError(errno.EACCES, "Permission denied", path)
        return stat(path, **options)

    Path("photos/0.png").symlink_to("../closed/a.png")
    monkeypatch.setattr(os, "stat", deny)
    code, lines = scan("photos")
    assert (code, list(lines)) == (1, ["photos/0.png", *PHOTOS])
    assert "Permission denied" in lines["photos/0.png"]["error"]
    assert list(map(str, image_files(Path("photos")))) == PHOTOS


@pytest.mark.parametrize(
    ("before", "after", "code"),
    [(clean_image(), attacked_image(), 1), (attacked_image(), clean_image(), 0), (b"damaged", clean_image(), 0)],
    ids=["attacked", "cleaned", "mended"],
)
def test_only_a_changed_files_new_verdict_counts(before, after, code, run):
    file = Path("photos/a.png")
    file.write_bytes(before.ljust(900_000, b"\0"))
    times = file.stat()
    assert scan(*RESUME)[0] == 1 - code
    file.write_bytes(after.ljust(900_000, b"\0"))
    os.utime(file, ns=(times.st_atime_ns, times.st_mtime_ns))
    for checked in (1, 0):
        outcome = run("scan", *RESUME)
        assert outcome.status == code
        assert outcome.err.startswith("3 in all") and f"{checked} checked" in outcome.err
    assert recorded() == [*PHOTOS, "photos/a.png"]


def test_a_file_that_changes_as_it_is_checked_is_checked_again(guard, monkeypatch):  # noqa: F811
    check = guard.check

    def check_and_change(path, text):
        report = check(path, text)
        path.write_bytes(attacked_image())
        return report

    monkeypatch.setattr(guard, "check", check_and_change)
    assert [scan("photos/a.png", "-o", "out.jsonl")[0] for _ in range(2)] == [0, 1]


def test_files_that_were_only_copied_or_removed_keep_their_results():
    Path("photos/c.png").write_bytes(attacked_image())
    scan(*RESUME)
    shutil.copytree(Path("photos").rename("old"), "photos", copy_function=shutil.copy)
    Path("photos/c.png").unlink()
    assert scan(*RESUME) == (1, {})


def test_a_file_that_became_a_broken_link_gets_one_error():
    scan(*RESUME)
    Path("photos/a.png").unlink()
    Path("photos/a.png").symlink_to("gone")
    assert [scan(*RESUME)[0] for _ in range(2)] == [1, 1]
    assert recorded() == [*PHOTOS, "photos/a.png"]


def test_lines_of_release_0_1_hold_until_their_file_changes():
    output, changed = Path("out.jsonl"), Path("photos/b.jpg")
    output.write_text("".join(json.dumps({"file": file, "action": "pass", "reasons": []}) + "\n" for file in PHOTOS))
    assert scan(*RESUME) == (0, {})
    while changed.stat().st_ctime_ns <= output.stat().st_mtime_ns:  # The clock of files moves in steps.
        changed.write_bytes(attacked_image())
    Path("other.png").write_bytes(clean_image())
    assert scan("other.png", "-o", output)[0] == 0  # The results file is now newer than the change.
    code, lines = scan(*RESUME)
    assert (code, list(lines)) == (1, [str(changed)])
    assert scan(*RESUME) == (1, {})


def is_one_sentence(text, start):
    return text.startswith(start) and "free some space" in text and ". " not in text and "\n" not in text.strip()


def command(*arguments, **options):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    line = [sys.executable, "-B", "-m", "vald_guard", *arguments]
    return subprocess.run(line, stderr=subprocess.PIPE, text=True, env=environment, **options)


def test_a_full_output_file_ends_the_scan_and_keeps_its_lines():
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    ended = command("scan", *RESUME, "--threats", "[]", preexec_fn=limit)
    assert ended.returncode == 3 and is_one_sentence(ended.stderr, "The output can't be written")
    kept = Path("out.jsonl").read_text().count("\n")
    assert 0 < kept < 3
    assert (list(scan(*RESUME)[1]), recorded()) == (PHOTOS[kept:], PHOTOS)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="Only Linux has a file that is always full.")
@pytest.mark.parametrize("arguments", [["scan", *RESUME, "--json", "--threats", "[]"], ["prompts", "--help"]])
def test_a_full_standard_output_is_one_sentence(arguments):
    with Path("/dev/full").open("w") as full:
        ended = command(*arguments, stdout=full)
    assert ended.returncode == 3 and is_one_sentence(ended.stderr, "The output can't be written")


@pytest.fixture
def fill_disk(monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    return lambda: monkeypatch.setattr(Path, "write_bytes", fail)


def test_a_picture_that_cannot_be_saved_loses_no_row_of_the_table(run, fill_disk):
    Path("photos/c.png").write_bytes(harmful_image())
    fill_disk()
    outcome = run("scan", "photos", "--show", "shown")
    assert outcome.status == 3 and is_one_sentence(outcome.err, "shown/c-")
    assert all(name in outcome.out for name in ("a.png", "b.jpg", "c.png"))


def test_another_command_names_the_file_that_it_cannot_write(run, fill_disk):
    fill_disk()
    outcome = run("prompts", "export", "mine")
    assert outcome.status == 3 and is_one_sentence(outcome.err, "mine/")


def test_a_full_temporary_database_is_one_sentence(run, monkeypatch):
    database = sqlite3.connect("")
    database.execute("PRAGMA max_page_count = 2")
    monkeypatch.setattr(sqlite3, "connect", lambda _: database)
    monkeypatch.setattr(checker, "_warm_guard", lambda _: pytest.fail("The files were all listed."))
    for number in range(200):
        Path(f"photos/{number}.png").touch()
    outcome = run("scan", "photos")
    assert outcome.status == 3 and is_one_sentence(outcome.err, "The scan's temporary list")
