"""Each fault strikes three running jobs: a sparse one, a dense one and one in shared memory."""

import os
import re
import signal
import subprocess
import sys
import time
from itertools import chain
from pathlib import Path

import pytest

from croupier.errors import JobFailedError
from tests.faults import network
from tests.faults.rig import ROOT, family, is_running
from tests.faults.rigged_worker import MINED, MINED_SHARD, MINED_STEP, PONDEROUS, PONDEROUS_S
from tests.support import make_data, send, wait_until


@pytest.fixture
def struck(fleet):
    """A third worker, which has joined the running jobs and pushes through shared memory."""
    victim = fleet.start_worker(name="victim")
    fleet.await_workers(3)
    names = fleet.under_way()
    fleet.await_holding("victim", names)
    maps = Path(f"/proc/{family(victim.pid)[1]}/maps")
    wait_until(lambda: maps.read_text().count("/memfd:croupier") >= 2)
    yield victim, names
    if victim.poll() is None:
        send(victim, signal.SIGKILL)
    victim.wait()


def how_it_left(fleet):
    return [each.text for each in fleet.client.events() if each.kind == "left"][-1]


def test_sigkill(fleet, struck):
    victim, names = struck
    processes = family(victim.pid)
    victim.kill()
    wait_until(lambda: not any(map(is_running, processes)) and "victim" not in fleet.connected())
    assert how_it_left(fleet).startswith("Worker victim left: its connection was lost")
    fleet.assert_running(names)
    fleet.assert_undisturbed(names)


@pytest.mark.parametrize("to_all", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_sigterm(fleet, struck, to_all):
    victim, names = struck
    send(victim, signal.SIGTERM) if to_all else victim.terminate()
    assert victim.wait() == 0
    wait_until(lambda: "victim" not in fleet.connected())
    assert how_it_left(fleet) == "Worker victim left: it was stopped"
    fleet.assert_running(names)
    for name in names:
        assert sorted(chain(*fleet.holders(name).values())) == list(range(8))
    fleet.assert_undisturbed(names)


@pytest.mark.slow
def test_a_worker_that_is_killed_after_a_long_idleness_was_not_silent(fleet):
    victim = fleet.start_worker(name="idler")
    fleet.await_workers(3)
    time.sleep(10)
    send(victim, signal.SIGKILL)
    wait_until(lambda: "idler" not in fleet.connected())
    assert how_it_left(fleet).startswith("Worker idler left: its connection was lost")


@pytest.mark.parametrize("spread", ["always", "auto"])
def test_a_failure_names_the_step_that_the_status_shows(fleet, spread):
    options = {"task": "regression", "lr": 1e3, "epochs": 5, "spread": spread}
    name = fleet.client.submit(make_data(classes=0), **options).name
    with pytest.raises(JobFailedError, match="diverged"):
        fleet.client.wait(name)
    (failed,) = (x.text for x in fleet.client.events() if (x.kind, x.job) == ("failed", name))
    assert re.findall(r"step (\d+)", failed) == [str(fleet.client.job(name).step)]


def test_sigstop_and_waking_too_late(fleet, struck):
    victim, names = struck
    send(victim, signal.SIGSTOP)
    fleet.assert_running(names)
    for name in names:
        fleet.await_step(name, fleet.client.job(name).step + 3)
    send(victim, signal.SIGCONT)
    fleet.assert_running(names)
    fleet.assert_undisturbed(names)


@pytest.mark.slow
def test_a_frozen_worker_is_dropped_and_comes_back_by_itself(fleet, struck):
    victim, names = struck
    send(victim, signal.SIGSTOP)
    fleet.assert_running(names)
    fleet.assert_undisturbed(names)
    wait_until(lambda: "victim" not in fleet.connected())
    assert how_it_left(fleet).startswith("Worker victim left: it was silent for ")
    send(victim, signal.SIGCONT)
    wait_until(lambda: "victim" in fleet.connected())


@pytest.mark.slow
def test_a_computing_process_that_is_killed_is_started_again(fleet, struck):
    victim, names = struck
    os.kill(family(victim.pid)[1], signal.SIGKILL)
    fleet.assert_running(names)
    wait_until(lambda: "Starting another" in fleet.log("victim"))
    fleet.assert_undisturbed(names)
    fleet.await_workers(3)


@pytest.mark.slow
def test_a_batch_that_crashes_workers_fails_its_job_and_nothing_else(fleet):
    names = fleet.under_way(["shared"])
    with pytest.raises(
        JobFailedError, match=rf"shard {MINED_SHARD} at step {MINED_STEP} .*SIGSEGV"
    ):
        fleet.client.wait(fleet.submit("sparse", seed=MINED))
    fleet.await_step(names[0], 1)
    fleet.assert_undisturbed(names)
    wait_until(lambda: fleet.connected() == {"near", "far"})


@pytest.mark.slow
def test_a_long_step_is_no_death(fleet):
    connections = [worker.id for worker in fleet.client.workers()]
    job = fleet.client.wait(fleet.submit("dense", seed=PONDEROUS, epochs=1))
    assert job.train_seconds >= PONDEROUS_S
    assert [worker.id for worker in fleet.client.workers()] == connections


@pytest.mark.slow
def test_a_cut_link(tmp_path):
    if not network.is_possible():
        pytest.skip("needs iproute2, and the right to make network namespaces")
    command = [*network.ISOLATED, sys.executable, "-m", "tests.faults.cut_link", tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
