"""A cluster whose jobs can be held mid-way, and one job for each way that tensors travel."""

import secrets
from contextlib import suppress
from functools import cache
from pathlib import Path

from tests.support import Cluster, make_data, train_here, wait_until

ROOT = Path(__file__).parents[2]
_LENGTH = {"batch_size": 2, "epochs": 32}  # 320 steps
JOBS = {
    "sparse": (make_data(160, 300, density=0.03), {"average": True, **_LENGTH}),
    "dense": (make_data(160, 12, classes=3), {"order": "balanced", **_LENGTH}),
    # Large enough for shared memory.
    "shared": (make_data(160, 100), {"model": "mlp:100", "optimizer": "adamw", **_LENGTH}),
}
PATHS = tuple(JOBS)
JOBS |= {
    "leased": (JOBS["sparse"][0], {"optimizer": "adagrad", "spread": "auto", **_LENGTH}),
    "local": (
        JOBS["shared"][0],
        {"model": "mlp:9", "local_steps": 3, "compress": "int8", **_LENGTH},
    ),
}


@cache
def undisturbed(path):
    data, options = JOBS[path]
    result = train_here(data, **options)
    assert result.job["sparse_path"] == (path in ("sparse", "leased"))
    return result


class Rig(Cluster):
    def __init__(self, folder, **how):
        super().__init__(folder, **how)
        self.brake = folder / "brake"

    def spawn(self, name, module, *arguments, prefix=(), env=None):
        if module == "worker":
            module = "tests.faults.rigged_worker"
            env = {"BRAKE": str(self.brake), "PYTHONPATH": str(ROOT)} | (env or {})
        return super().spawn(name, module, *arguments, prefix=prefix, env=env)

    def submit(self, path, **changes):
        data, options = JOBS[path]
        name = f"{path}-{secrets.token_hex(3)}"
        return self.client.submit(
            data, name=name, **({"spread": "always"} | options | changes)
        ).name

    def under_way(self, paths=PATHS, step=13):
        """Returns the jobs' names. They stay unfinished until `release`."""
        self.brake.touch()
        names = [self.submit(path) for path in paths]
        for name in names:
            self.await_step(name, step)
        return names

    def await_holding(self, worker, names):
        wait_until(lambda: all(worker in self.holders(name) for name in names))

    def release(self):
        self.brake.unlink(missing_ok=True)

    def assert_running(self, names):
        for job in map(self.client.job, names):
            assert job.state == job.RUNNING and 0 < job.step < job.steps, job

    def assert_undisturbed(self, names):
        self.release()
        for name in names:
            expected = undisturbed(name.partition("-")[0]).weights_sha256
            assert self.client.wait(name).weights_sha256 == expected, name

    def connected(self):
        return {worker.name for worker in self.client.workers()}


def family(pid):
    """A process and its children, as a worker is two."""
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return [pid, *map(int, children)]


def is_running(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return False
