"""Fencing. A descriptor stands for the handle that an NFS client keeps of a file or a folder."""

import os
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import count
from pathlib import Path

import pytest

from ps.storage.generations import Generations, ReplacedError

FILES = {
    "timeline.jsonl": "events",
    "jobs/a/plan": "plan",
    "jobs/a/checkpoint-1": "weights",
    "datasets/b/labels": "labels",
    "attachments/c": "model",
}


def contents(folder):
    files = filter(Path.is_file, folder.rglob("*"))
    return {str(path.relative_to(folder)): path.read_text() for path in files}


def start(generations, instance):
    generations.take_over(claim := generations.claim(instance))
    return claim


@pytest.fixture
def generations(tmp_path):
    (generations := Generations(tmp_path)).path.mkdir()
    return generations


@pytest.fixture
def old(generations):
    claim = start(generations, "old")
    for name, text in FILES.items():
        (claim / name).parent.mkdir(parents=True, exist_ok=True)
        (claim / name).write_text(text)
    return claim


def test_the_new_master_has_everything_with_its_age(generations, old):
    os.utime(old / "datasets/b", (1000, 1000))
    new = start(generations, "new")
    assert contents(new) == FILES
    assert (new / "datasets/b").stat().st_mtime == 1000
    assert sorted(each.name for each in generations.path.iterdir()) == ["1", "2", "2.new"]


def test_the_old_master_cannot_write_by_path(generations, old):
    start(generations, "new")
    with pytest.raises(FileExistsError):
        (old / "jobs/new").mkdir(parents=True, exist_ok=True)
    with pytest.raises(FileNotFoundError):
        (old / "jobs/a/plan").unlink()
    with pytest.raises(ReplacedError):
        generations.check(old)


@pytest.mark.parametrize("name", ["", "jobs", "jobs/a", "datasets/b"])
def test_nor_through_a_folder_that_it_has_looked_up(generations, old, name):
    handle = os.open(old / name, os.O_RDONLY)
    start(generations, "new")
    with pytest.raises(FileNotFoundError):
        os.open("late", os.O_CREAT | os.O_WRONLY, dir_fd=handle)
    assert os.listdir(handle) == []  # noqa: PTH208
    os.close(handle)


@pytest.mark.parametrize("name", ["timeline.jsonl", "jobs/a/.checkpoint-2.partial"])
def test_nor_through_a_file_that_it_has_open(generations, old, name):
    with (old / name).open("a") as file:
        new = start(generations, "new")
        file.write("late")
    assert contents(new) == FILES


@pytest.mark.parametrize("under_way", [False, True])
def test_nor_to_its_database_though_it_holds_the_lock(generations, old, under_way):
    insert = "INSERT INTO jobs VALUES (zeroblob(100000))"
    with closing(sqlite3.connect(old / "jobs.sqlite", isolation_level=None)) as database:
        database.executescript(f"PRAGMA cache_size = 1; CREATE TABLE jobs (job); {insert};")
        if under_way:  # and too large for the cache, so the file is changed already
            database.executescript(f"BEGIN; DELETE FROM jobs; {insert}; {insert};")
        new = start(generations, "new")
        with closing(sqlite3.connect(new / "jobs.sqlite", timeout=0)) as inherited:
            with pytest.raises(sqlite3.OperationalError):
                database.execute("COMMIT" if under_way else insert)
            assert inherited.execute("SELECT count(*) FROM jobs").fetchone() == (1,)
            assert inherited.execute("PRAGMA integrity_check").fetchone() == ("ok",)


def test_what_it_writes_during_the_move_is_moved_too(generations, old, monkeypatch):
    handle, rmdir, late = os.open(old / "jobs/a", os.O_RDONLY), Path.rmdir, ["checkpoint-2"]

    def write_first(path):
        if path.name == "a" and late:
            os.close(os.open(late.pop(), os.O_CREAT, dir_fd=handle))
        rmdir(path)

    monkeypatch.setattr(Path, "rmdir", write_first)
    assert contents(start(generations, "new")) == FILES | {"jobs/a/checkpoint-2": ""}
    os.close(handle)


def before_change(patch, number, action):
    """Runs `action` ahead of that change to the file system."""
    changes = count()

    def hooked(change):
        def call(*arguments, **options):
            if next(changes) == number:
                action()
            return change(*arguments, **options)

        return call

    for name in ("symlink", "mkdir", "rename", "replace", "rmdir"):
        patch.setattr(os, name, hooked(getattr(os, name)))


CHANGES = range(20)


@pytest.mark.parametrize("change", CHANGES)
def test_a_crash_at_any_point_loses_nothing(generations, old, change):
    def crash():
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        before_change(patch, change, crash)
        start(generations, "crashing")
    assert contents(start(generations, "new")) == FILES


@pytest.mark.parametrize("change", CHANGES[1:])
def test_a_master_that_is_overtaken_at_any_point_gives_way(generations, old, change):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(ReplacedError):
        before_change(patch, change, lambda: start(generations, "quick"))
        start(generations, "slow")
    assert generations.latest().readlink().name == "3.quick"
    assert contents(generations.latest()) == FILES
    assert contents(start(generations, "next")) == FILES


def test_of_masters_that_start_together_the_last_has_everything(generations, old):
    def attempt(instance):
        with suppress(ReplacedError):
            start(generations, str(instance))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(attempt, range(12)))
    assert generations.latest().name == "13"
    assert contents(generations.latest()) == FILES


def test_a_restart_is_not_a_replacement(generations, old):
    start(generations, "old")
    assert not generations.has_replaced("old") and not generations.has_replaced("new")
    start(generations, "new")
    assert generations.has_replaced("old") and not generations.has_replaced("new")
