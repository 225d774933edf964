"""A job that is too large for the master costs no other job anything."""

import asyncio
import os
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import pytest
from scipy import sparse

from croupier.base.memory import cgroup_limits
from croupier.errors import JobFailedError, LimitError
from ps.jobs.admission import Admission
from tests.support import make_data, wait_until

MIB = 1 << 20


def wide(classes, bits):
    rows, width = np.arange(4 * classes), 1 << bits
    X = sparse.csr_array((np.ones(len(rows)), (rows, width - 1 - rows)), shape=(len(rows), width))
    return X, np.arange(4 * classes) % classes


@pytest.mark.parametrize(
    ("memberships", "files", "limits"),
    [
        ("0::/pod/box", {"pod/box/memory.max": "max", "pod/memory.max": "900"}, [900]),
        ("0::/", {"memory.max": "700\n"}, [700]),
        ("4:memory:/docker/abc\n0::/", {"memory/memory.limit_in_bytes": "500"}, [500]),
        ("3:cpu:/abc", {"cpu/abc/memory.limit_in_bytes": "1"}, []),
    ],
)
def test_the_limit_is_read_from_either_kind_of_cgroup(tmp_path, memberships, files, limits):
    for name, text in (files | {"cgroup": memberships}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(cgroup_limits(tmp_path / "cgroup", tmp_path)) == limits


def test_jobs_that_do_not_fit_together_take_turns():
    async def story():
        admission = Admission(1192 * MIB)
        first, second, small = (
            admission.request(name, size * MIB) for name, size in [("a", 600), ("b", 600), ("c", 9)]
        )
        assert first.done() and small.done() and not second.done()
        assert "600 MiB, and running jobs leave 391 MiB of 1000" in admission.why_waiting("b")
        admission.release("a")
        assert second.done() and admission.largest() == "b"

    asyncio.run(story())


def test_a_job_that_cannot_fit_is_refused_with_the_figures(rig):
    rig.start_master(prefix=["prlimit", f"--data={1500 * MIB}"])
    rig.start_worker()
    with pytest.raises(LimitError, match=r"needs about [\d.]+ GiB .* has [\d.]+ GiB for jobs"):
        rig.client.submit(wide(50, 22), model="softmax")
    assert not list(rig.client.jobs())
    rig.assert_undisturbed([rig.submit("dense")])


# Runs the master with a fault put in: sys.argv[1] is code to run first.
RIGGED = "import sys; exec(sys.argv.pop(1)); from ps.__main__ import main; main()"


def start_rigged_master(rig, code, prefix=()):
    (rig.folder / "rigged_master.py").write_text(RIGGED)
    where = ["--listen", rig.address, "--state-dir", rig.state_dir]
    env = {"PYTHONPATH": os.pathsep.join([str(rig.folder), *sys.path])}
    rig.master = rig.spawn("master", "rigged_master", code, *where, prefix=prefix, env=env)


def exhausting(target, method, seed_of):
    """Code that makes `method` raise MemoryError for a job with the seed 13."""
    return f"""
import {target.rpartition(".")[0]}
def rigged(*arguments, real={target}.{method}):
    if {seed_of}.plan.spec.seed == 13:
        bytearray(1 << 62)
    return real(*arguments)
{target}.{method} = rigged
"""


@pytest.mark.slow
def test_a_job_that_exhausts_memory_all_the_same_fails_and_says_so(rig):
    storing = exhausting(
        "croupier.training.lifecycle.Lifecycle", "store_result", "arguments[0].training"
    )
    stepping = exhausting("croupier.training.state.Training", "apply", "arguments[0]").replace(
        "13", "14"
    )
    start_rigged_master(rig, storing + stepping)
    rig.start_worker()
    for seed, message in [(13, "cannot be stored: .* out of memory"), (14, "out of memory")]:
        with pytest.raises(JobFailedError, match=message):
            rig.client.wait(rig.submit("dense", seed=seed, epochs=1))
    rig.assert_undisturbed([rig.submit("dense")])


@contextmanager
def memory_cgroup(limit):
    """Gives a prefix that runs a command in a new cgroup below this process's own."""
    lines = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    own = next((path for _, controllers, path in lines if controllers == "memory"), None)
    group = Path(f"/sys/fs/cgroup/memory{own}/croupier-test-{os.getpid()}")
    if own is None or not os.access(group.parent, os.W_OK):
        pytest.skip("needs the right to make a memory cgroup, under cgroups v1")
    group.mkdir()
    try:
        (group / "memory.limit_in_bytes").write_text(str(limit))
        yield ["sh", "-c", 'echo $$ > "$0/cgroup.procs" && exec "$@"', group]
    finally:
        for pid in (group / "cgroup.procs").read_text().split():
            psutil.Process(int(pid)).kill()
        wait_until(lambda: not (group / "cgroup.procs").read_text())
        group.rmdir()


@pytest.mark.slow
def test_large_jobs_take_turns_in_a_container(rig):
    with memory_cgroup(1000 * MIB) as prefix:
        rig.start_master(prefix=prefix)
        with pytest.raises(LimitError, match="memory"):
            rig.client.submit(wide(50, 22), model="softmax")
        names = [
            rig.client.submit(wide(12, 20), model="softmax", epochs=2, seed=seed).name
            for seed in range(3)
        ]
        wait_until(lambda: "Waiting for memory" in rig.client.job(names[-1]).reason)
        rig.start_worker()
        for name in names:
            wait_until(lambda: rig.master.poll() or rig.client.job(name).weights_sha256)  # noqa: B023
        assert rig.master.poll() is None


@pytest.mark.slow
def test_a_job_that_gets_the_master_killed_does_so_only_twice(rig):
    leak = exhausting("croupier.training.state.Training", "apply", "arguments[0]").replace(
        "bytearray(1 << 62)", "[bytearray(b'x') * (1 << 20) for _ in range(2000)]"
    )
    with memory_cgroup(600 * MIB) as prefix:
        start_rigged_master(rig, leak, prefix)
        name = rig.submit("shared", seed=13)
        rig.start_worker()
        for _ in range(2):
            assert rig.master.wait() == -9
            start_rigged_master(rig, leak, prefix)
        with pytest.raises(JobFailedError, match=r"ran out of memory.* 600 MiB"):
            rig.client.wait(name)
        rig.assert_undisturbed([rig.submit("dense")])


@pytest.mark.slow
def test_a_finished_job_gives_its_memory_back(rig):
    start_rigged_master(rig, "import gc; gc.disable()")
    rig.start_worker()
    rig.client.wait(rig.submit("dense"))
    master = psutil.Process(rig.master.pid)
    before = master.memory_info().rss
    rig.brake.touch()  # so that it runs for long enough to be monitored
    name = rig.client.submit(make_data(32, 5000), model="mlp:8000", batch_size=1, epochs=5).name
    rig.client.wait(name)
    wait_until(lambda: master.memory_info().rss < before + 140 * MIB, timeout_s=20)  # it has 153
