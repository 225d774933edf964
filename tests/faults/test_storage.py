"""What is stored survives damage, a full disk and a downgrade."""

import os
import sqlite3
import subprocess
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import pytest

from croupier.base import tensorfile
from croupier.base.formats import NewerFormatError
from croupier.base.tensorfile import Bundle
from croupier.errors import LimitError, StorageError
from croupier.training.folder import JobFolder
from ps.storage.records import Records
from tests.support import make_data, wait_until


@pytest.fixture
def folder(tmp_path):
    folder = JobFolder(tmp_path, "job")
    folder.path.mkdir(parents=True)
    for step in (9, 10, 11):
        folder.write_checkpoint(Bundle({"weights": np.full(4, float(step))}, {"step": step}))
    return folder


def test_two_checkpoints_are_kept(folder):
    assert len(list(folder.path.iterdir())) == 2
    assert folder.read_checkpoint().facts == {"step": 11}


def test_any_damage_to_a_checkpoint_falls_back_to_the_one_before(folder):
    newest = max(folder.path.iterdir())
    sound = newest.read_bytes()
    damaged = [sound[:length] for length in range(0, len(sound), 7)]
    for place in range(len(sound)):
        for bit in (2, 64):
            damaged.append(sound[:place] + bytes([sound[place] ^ bit]) + sound[place + 1 :])
    for content in damaged:
        newest.write_bytes(content)
        found = folder.read_checkpoint()
        assert found.facts == {"step": 10} and found.tensors["weights"].tolist() == [10] * 4


def test_a_newer_format_is_refused_and_left_alone(folder, monkeypatch, tmp_path):
    with monkeypatch.context() as future:
        future.setattr(tensorfile, "FORMAT", 3)
        for step in (12, 13):
            folder.write_checkpoint(Bundle({}, {"step": step}))
    with pytest.raises(NewerFormatError):
        folder.read_checkpoint()
    assert len(list(folder.path.iterdir())) == 2
    with closing(sqlite3.connect(tmp_path / "jobs.sqlite")) as database:
        database.execute("PRAGMA user_version = 2")
    with pytest.raises(StorageError, match="newer Croupier"):
        Records(tmp_path / "jobs.sqlite")


def test_a_saved_file_is_as_readable_as_any_other(folder):
    (plain := folder.path / "plain").touch()
    assert {path.stat().st_mode for path in folder.path.iterdir()} == {plain.stat().st_mode}


def fill(path):
    with suppress(OSError), path.open("ab", buffering=0) as file:
        while True:
            file.write(os.urandom(4096))


@pytest.mark.slow
def test_a_full_disk(rig, tmp_path):
    rig.state_dir = tmp_path / "disk"
    rig.state_dir.mkdir()
    # The small disk is mounted for the master alone, and goes when it does.
    mount = 'mount -t tmpfs -o size=8m,mode=700 disk "$0" && exec "$@"'
    on_small_disk = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, rig.state_dir]
    if subprocess.run([*on_small_disk, "true"], capture_output=True).returncode:
        pytest.skip("needs the right to make a mount namespace")
    rig.start_master("--credentials-dir", rig.credentials, prefix=on_small_disk)
    rig.start_worker()
    client, disk = rig.client, Path(f"/proc/{rig.master.pid}/root{rig.state_dir}")
    earlier = rig.submit("dense")
    client.wait(earlier)
    name, doomed = rig.under_way(["shared", "dense"])
    wait_until(lambda: list(JobFolder(disk, name).path.glob("checkpoint-*")))

    def is_stuck():
        fill(disk / "filler")
        return "No space left" in client.job(name).storage_error

    wait_until(is_stuck)
    rig.assert_running([name, doomed])
    with pytest.raises(LimitError, match="disk"):
        client.submit(make_data(seed=5))
    fill(disk / "filler")
    with pytest.raises(LimitError, match=r"No space left|disk is full"):
        rig.submit("dense")
    fill(disk / "filler")
    assert client.cancel(doomed).state == client.job(doomed).CANCELLED
    fill(disk / "filler")
    client.delete(doomed)
    fill(disk / "filler")
    rig.release()
    wait_until(lambda: "disk space" in client.job(name).reason)
    for path in JobFolder(disk, name).path.glob("checkpoint-*"):
        assert tensorfile.read_bundle(path, "checkpoint").facts["step"] > 0
    assert client.fetch(earlier).metrics
    (disk / "filler").unlink()
    rig.assert_undisturbed([earlier, name])
    assert len(list((disk / "jobs").iterdir())) == 2


def test_what_the_master_stores_is_private_in_a_folder_that_is_not(rig):
    rig.state_dir.mkdir(mode=0o755)
    rig.start_master()
    job = rig.client.submit(make_data())
    assert "running jobs" not in job.reason  # there are none to wait for
    stored = list(rig.state_dir.rglob("*"))
    assert rig.state_dir / "datasets" / job.dataset / "labels" in stored
    assert [path for path in stored if path.stat().st_mode & 0o077] == []
