import os
import threading
from contextlib import ExitStack

import pytest

from croupier.base.formats import NewerFormatError
from croupier.errors import InputError
from ps.storage import ownership
from ps.storage.generations import ReplacedError
from ps.storage.records import Records


@pytest.fixture(autouse=True)
def hurry(monkeypatch):
    monkeypatch.setattr(ownership, "_LOCK_WAIT_S", 0.05)
    monkeypatch.setattr(ownership, "_HEARTBEAT_S", 0.01)
    monkeypatch.setattr(ownership, "_RESERVE_BYTES", 1)


def owning(folder, instance, on_replaced=lambda: None):
    return ownership.owning(folder, instance, on_replaced, [folder / "credentials/file"])


def test_a_plain_folder_keeps_its_state_and_its_credentials(tmp_path):
    for name in ("jobs", "of-a-new-module", "credentials", "lost+found", ".snapshot"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "file").write_text(name)
    with owning(tmp_path, "a") as folder:
        assert {each.name for each in folder.iterdir()} == {"jobs", "of-a-new-module"}
        assert (folder / "jobs/file").read_text() == "jobs"
    assert (tmp_path / "credentials/file").exists()


def test_a_master_that_cannot_be_fenced_is_not_replaced(tmp_path):
    with owning(tmp_path, None), pytest.raises(InputError, match="another master is using"):
        ExitStack().enter_context(owning(tmp_path, "a"))
    assert [each.name for each in tmp_path.iterdir()] == ["lock"]


def test_nobody_takes_a_folder_with_generations_for_an_empty_one(tmp_path):
    with owning(tmp_path, "a"):
        pass
    with pytest.raises(InputError, match="--take-over-as"):
        ExitStack().enter_context(owning(tmp_path, None))
    with pytest.raises(NewerFormatError):
        Records(tmp_path / "jobs.sqlite")


@pytest.mark.parametrize("lock", ["held", "lost"])
def test_the_old_master_hears_of_it_whatever_became_of_its_lock(tmp_path, lock):
    replaced = threading.Event()
    with pytest.raises(ReplacedError), owning(tmp_path, "a", replaced.set) as folder:
        (folder / "file").write_text("kept")
        if lock == "lost":
            (tmp_path / "lock").unlink()
        with owning(tmp_path, "b") as folder:
            assert replaced.wait(60)
            assert (folder / "file").read_text() == "kept"


def test_a_replaced_master_comes_back_only_once_its_successor_is_silent(tmp_path, monkeypatch):
    for instance in ("a", "b"):
        with owning(tmp_path, instance) as successor:
            pass
    monkeypatch.setattr(ownership, "_HEARTBEAT_S", 1000)
    waits = []

    def sleep(_):
        waits.append(successor.is_dir())
        if len(waits) <= 3:
            os.utime(successor, (len(waits), len(waits)))

    monkeypatch.setattr(ownership.time, "sleep", sleep)
    with owning(tmp_path, "a"):
        assert waits == [True] * 4 and not successor.is_dir()


def test_what_an_operator_left_in_the_folder_is_moved_whole(tmp_path):
    (notes := tmp_path / "state/notes/.git").mkdir(parents=True)
    (notes / ".keep").write_text("mine")
    (outside := tmp_path / "outside").mkdir()
    (outside / "file").touch()
    (tmp_path / "state/link").symlink_to(outside)
    with owning(tmp_path / "state", "a") as folder:
        assert (folder / "notes/.git/.keep").read_text() == "mine"
        assert (folder / "link").is_symlink() and (outside / "file").exists()
