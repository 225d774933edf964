import sys

import pytest

from tests.faults.rig import Rig

collect_ignore_glob = [] if sys.platform == "linux" else ["test_*.py"]  # they read /proc


@pytest.fixture
def rig(tmp_path):
    """Nothing runs until the test starts it."""
    with Rig(tmp_path / "cluster") as rig:
        yield rig


@pytest.fixture(scope="package")
def _fleet(tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("fleet")) as rig:
        rig.start_master("--max-dataset-gib", 0.02)
        rig.start_worker(name="near")
        rig.start_worker("--no-shared-memory", name="far")
        yield rig


@pytest.fixture
def fleet(_fleet):
    """A master and the workers "near" and "far", shared by tests that leave them running."""
    _fleet.await_workers(2)
    yield _fleet
    _fleet.release()
    for job in _fleet.client.jobs():
        if job.state in (job.WAITING, job.RUNNING):
            _fleet.client.wait(job.name)
