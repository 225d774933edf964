"""An interrupted local run leaves nothing behind but what `--resume` needs."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

import pytest

import croupier
from croupier.base.tensorfile import read_bundle
from croupier.client.observer import Observer
from croupier.errors import InputError
from tests.support import make_data, train_here, wait_until

DATA = make_data(8, 40, density=0.1)
# Whole numbers, which reach a master as 1.0 and 0.0.
SHORT = {"epochs": 100, "shards": 8, "batch_size": 1, "lr": 1, "l2": 0}
LONG = {"epochs": 20, "shards": 1, "batch_size": 1}


def newest_checkpoint(out):
    return max(out.glob(".unfinished/jobs/*/checkpoint-*"), default=None)


def assert_went_on(result, checkpoint):
    """A run that began again would have timed its first epoch anew."""
    assert result.metrics[0]["train_seconds"] == checkpoint.facts["history"][0]["train_seconds"]


@pytest.mark.slow
def test_from_this_process_to_a_cluster(tmp_path):
    class Dawdler(Observer):
        def progress(self, _):
            if newest_checkpoint(tmp_path):
                raise KeyboardInterrupt
            time.sleep(0.21)  # so that each step is reported

    with pytest.raises(KeyboardInterrupt):
        croupier.train(DATA, workers=0, out=tmp_path, progress=Dawdler(), **SHORT)
    checkpoint = read_bundle(newest_checkpoint(tmp_path), "checkpoint")
    with pytest.raises(InputError, match="--resume to go on"):
        train_here(DATA, out=tmp_path, **SHORT)
    with pytest.raises(InputError, match="another --seed"):
        train_here(DATA, out=tmp_path, resume=True, seed=1, **SHORT)
    result = croupier.train(DATA, workers=2, out=tmp_path, resume=True, progress=False, **SHORT)
    assert result.weights_sha256 == train_here(DATA, **SHORT).weights_sha256
    assert_went_on(result, checkpoint)
    assert not (tmp_path / ".unfinished").exists()


def processes_using(folder):
    found = []
    for environment in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            if f"TMPDIR={folder}\0".encode() in environment.read_bytes():
                found.append(environment.parent)
    return found


@cache
def undisturbed_digits():
    return train_here("sample:digits", **LONG).weights_sha256


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=lambda each: each.name)
def test_from_a_cluster_to_this_process(tmp_path, number):
    out, scratch, log = tmp_path / "out", tmp_path / "tmp", tmp_path / "log"
    scratch.mkdir()
    options = [f"--{name.replace('_', '-')}={value}" for name, value in LONG.items()]
    options.append("--workers=2")
    with log.open("w") as sink:
        train = subprocess.Popen(
            [sys.executable, "-m", "croupier", "train", "sample:digits", "--out", out, *options],
            stderr=sink,
            env=os.environ | {"TMPDIR": str(scratch)},
            start_new_session=True,
            # A shell's background jobs ignore it, and would hand that on.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
    try:
        wait_until(lambda: "objective" in log.read_text())
        # The command, its plotter, a master, and two for each worker.
        assert len(processes_using(scratch)) == 7
        os.killpg(train.pid, number)
        assert train.wait() == (130 if number == signal.SIGINT else -number)
    finally:
        train.kill()
        train.wait()
    # Shared memory has no name, so it goes with the last of these.
    wait_until(lambda: not processes_using(scratch))
    assert not list(scratch.iterdir())
    assert "Traceback" not in log.read_text()
    checkpoint = read_bundle(newest_checkpoint(out), "checkpoint")
    result = train_here("sample:digits", out=out, resume=True, **LONG)
    assert checkpoint.facts["step"] < result.job["steps"]
    assert_went_on(result, checkpoint)
    assert result.weights_sha256 == undisturbed_digits()
