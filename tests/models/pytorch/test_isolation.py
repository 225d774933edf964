"""Whatever a model's code does ends with its job, and costs other jobs nothing."""

import os
import signal
from pathlib import Path

import pytest

pytest.importorskip("torch")

from croupier import JobFailedError
from tests.faults.rig import is_running
from tests.support import Cluster, make_data, run_cli, send, train_here, wait_until

DATA = make_data(rows=24, classes=3)
RUN = {"shards": 2, "batch_size": 4, "epochs": 3}
MODELS = """
import ctypes, itertools, os, pathlib, subprocess, sys, torch

def hang(name):
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
    (pathlib.Path(__file__).parent / f"{name}.pids").write_text(f"{os.getpid()} {child.pid}")
    ctypes.PyDLL(None).sleep(600)  # without letting go of the interpreter

def interrupt():
    raise KeyboardInterrupt

def spoil():
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    torch.nn.functional.linear = lambda rows, weight, bias: 2 * rows @ weight.T

def plain(features, outputs):
    return torch.nn.Linear(features, outputs)

def deed(action, building):
    def build(features, outputs):
        module = plain(features, outputs)
        action() if building else module.register_forward_pre_hook(lambda *_: action())
        return module
    return build

for name, action in {
    "hang": lambda: hang("hang"),
    # Past the probe, which is part of loading.
    "hang_later": lambda calls=itertools.count(): next(calls) > 5 and hang("hang") or None,
    "exit": lambda: os._exit(78),
    "quit": lambda: os._exit(0),
    "interrupt": interrupt,
    "spoil": spoil,
}.items():
    globals()[f"{name}_building"] = deed(action, True)
    globals()[f"{name}_forward"] = deed(action, False)
"""


def equip(cluster):
    (cluster.folder / "deeds.py").write_text(MODELS)
    cluster.start_master()
    cluster.start_worker("--models", cluster.folder / "deeds.py", name="only")
    cluster.await_workers(1)
    return cluster


@pytest.fixture(scope="module")
def equipped(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("isolated")) as cluster:
        yield equip(cluster)


def submit(cluster, function, **options):
    return cluster.client.submit(DATA, model=f"torch:deeds.{function}", **(RUN | options)).name


def assert_sound(cluster, name=None):
    expected = train_here(DATA, model=f"{cluster.folder}/deeds.py:plain", **RUN).weights_sha256
    assert cluster.client.wait(name or submit(cluster, "plain")).weights_sha256 == expected


def hanging_processes(cluster):
    path = Path(cluster.folder / "hang.pids")
    pids = wait_until(lambda: path.exists() and path.read_text().split())
    path.unlink()
    return list(map(int, pids))


@pytest.mark.parametrize("where", ["building", "forward"])
@pytest.mark.parametrize(
    ("deed", "message"),
    [("exit", "exit status 78"), ("quit", "exit status 0"), ("interrupt", "KeyboardInterrupt")],
)
def test_leaving_fails_the_job_and_not_the_worker(equipped, deed, message, where):
    with pytest.raises(JobFailedError, match=message):
        equipped.client.wait(submit(equipped, f"{deed}_{where}"))
    assert_sound(equipped)
    assert " left" not in equipped.log()


def test_no_change_to_pytorch_reaches_another_job(equipped):
    spoiler = submit(equipped, "spoil_forward", epochs=10_000)
    equipped.await_step(spoiler, 1)
    assert_sound(equipped)
    equipped.client.cancel(spoiler)
    assert_sound(equipped)


@pytest.mark.parametrize("where", ["building", "forward"])
def test_cancelling_ends_code_that_hangs(equipped, where):
    name = submit(equipped, f"hang_{where}")
    pids = hanging_processes(equipped)
    if where == "building":
        assert_sound(equipped)
    equipped.client.cancel(name)
    wait_until(lambda: not any(map(is_running, pids)))
    assert_sound(equipped)


@pytest.mark.slow
def test_lists_say_who_is_held_by_what_before_and_after_a_restart(cluster):
    client = equip(cluster).client
    name = submit(cluster, "hang_later_forward", name="stuck")
    pids, other = hanging_processes(cluster), submit(cluster, "plain", name="other")
    held = f"computing step {client.job(name).step} of job stuck for"
    wait_until(lambda: held in client.job(other).reason and held in client.job(name).reason)
    assert run_cli("jobs", *cluster.options).stdout.count(f"only is held: it has been {held}") == 2
    assert held in run_cli("workers", *cluster.options).stdout

    send(cluster.master, signal.SIGKILL)
    wait_until(lambda: not any(map(is_running, pids)))
    cluster.start_master()
    pids = hanging_processes(cluster)
    client.cancel(name)
    wait_until(lambda: not any(map(is_running, pids)))
    assert_sound(cluster, other)


@pytest.mark.slow
def test_code_that_hangs_dies_with_its_worker(cluster):
    submit(equip(cluster), "hang_forward")
    pids = hanging_processes(cluster)
    os.killpg(cluster.workers["only"].pid, signal.SIGKILL)
    wait_until(lambda: not any(map(is_running, pids)))
