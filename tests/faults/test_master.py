"""The master dies under three running jobs, a watcher and workers that came before it."""

import re
import signal
from concurrent.futures import Future
from threading import Thread

import pytest

import croupier
from croupier.training.folder import JobFolder
from tests.faults.rig import undisturbed
from tests.support import free_port, send, wait_until


def checkpoints(rig, name):
    return sorted(JobFolder(rig.state_dir, name).path.glob("checkpoint-*"))


def step_of(checkpoint):
    return int(checkpoint.stem.partition("-")[2])


def resumed_at(rig, name):
    pattern = rf"Job {name} goes on from its checkpoint at step (\d+)"
    return int(wait_until(lambda: re.findall(pattern, rig.log()))[-1])


def start_watching(rig, name):
    """Returns once the stream is open. The future gives every evaluation that came."""
    client = croupier.Client(rig.address, rig.credentials)
    updates = client.watch(name)
    first = next(updates)

    def watch():
        with client:
            return [dict(each.values) for update in (first, *updates) for each in update.metrics]

    watched = Future()
    Thread(target=lambda: watched.set_result(watch()), daemon=True).start()
    return watched


@pytest.mark.slow
def test_sigkill_then_sigterm(rig):
    workers = [rig.start_worker(), rig.start_worker()]
    wait_until(lambda: "Waiting" in rig.log("worker-0"))
    rig.start_master()
    names = rig.under_way()
    watched = [start_watching(rig, name) for name in names]

    for name in names:
        wait_until(lambda: len(checkpoints(rig, name)) >= 2)  # noqa: B023
    rig.assert_running(names)
    rig.master.kill()
    rig.master.wait()
    saved = [checkpoints(rig, name) for name in names]
    # One job's newest checkpoint has rotted, and one's was being written.
    rotted = bytearray(saved[0][-1].read_bytes())
    rotted[-5] ^= 1
    saved[0][-1].write_bytes(rotted)
    (cut_short := saved[1][-1].with_name(".checkpoint-7.safetensors.partial")).touch()
    rig.start_master()
    expected = [step_of(saved[0][-2]), step_of(saved[1][-1]), step_of(saved[2][-1])]
    assert [resumed_at(rig, name) for name in names] == expected
    assert not cut_short.exists()

    reached = [rig.await_step(name, resumed_at(rig, name) + 2).step for name in names]
    rig.assert_running(names)
    rig.master.terminate()
    assert rig.master.wait() == 0
    for name, step in zip(names, reached, strict=True):
        assert step_of(checkpoints(rig, name)[-1]) >= step
        assert len(checkpoints(rig, name)) <= 2
    rig.start_master()
    assert all(rig.client.job(name).step >= step for name, step in zip(names, reached, strict=True))

    rig.assert_undisturbed(names)
    for name, metrics in zip(names, watched, strict=True):
        expected = undisturbed(name.partition("-")[0]).metrics
        assert [(each["step"], each["objective"]) for each in metrics.result(120)] == [
            (each["step"], each["objective"]) for each in expected
        ]
        assert not checkpoints(rig, name)
    assert all(worker.poll() is None for worker in workers)


@pytest.mark.slow
def test_a_master_frozen_until_everyone_has_given_up_on_it(rig):
    rig.start()
    names = rig.under_way()
    rig.assert_running(names)
    send(rig.master, signal.SIGSTOP)
    wait_until(lambda: all("Lost the master" in rig.log(name) for name in rig.workers))
    send(rig.master, signal.SIGCONT)
    rig.assert_undisturbed(names)


@pytest.mark.slow
def test_a_waiting_train_command_outlives_the_master(rig, tmp_path):
    rig.start(workers=1)
    rig.brake.touch()
    options = ["--name", "digits", "--epochs", 14, "--out", tmp_path / "out"]
    train = rig.spawn("train", "croupier", "train", "sample:digits", *rig.options, *options)
    wait_until(lambda: list(rig.client.jobs()))
    rig.await_step("digits", 30)
    rig.master.kill()
    rig.master.wait()
    rig.release()
    rig.start_master()
    assert train.wait() == 0
    assert "Lost the master" in rig.log("train")
    expected = croupier.train("sample:digits", epochs=14, workers=0, progress=False)
    assert expected.weights_sha256 in rig.log("train")
    assert len((tmp_path / "out/metrics.csv").read_text().splitlines()) == 1 + 14


@pytest.mark.parametrize("same", ["folder", "port"])
def test_a_second_master_refuses_to_start(fleet, tmp_path, same):
    folder = fleet.state_dir if same == "folder" else tmp_path
    address = fleet.address if same == "port" else f"127.0.0.1:{free_port()}"
    second = fleet.spawn(same, "ps", "--listen", address, "--state-dir", folder)
    assert second.wait() == 2
    assert {"folder": "another master is using", "port": "in use"}[same] in fleet.log(same)
    assert len(fleet.connected()) == 2
