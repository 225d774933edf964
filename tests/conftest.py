import os
from pathlib import Path

import matplotlib.figure  # noqa: F401, so that no test waits for a plotter to load it
import pytest

from tests.support import Cluster


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("CROUPIER_TEST_DATA"):
        pytest.skip("CROUPIER_TEST_DATA names no folder of real data")
    return Path(os.environ["CROUPIER_TEST_DATA"])


@pytest.fixture
def cluster(tmp_path):
    """Nothing runs until the test starts it."""
    with Cluster(tmp_path / "cluster") as cluster:
        yield cluster


@pytest.fixture(scope="session")
def running_cluster(tmp_path_factory):
    """A master and two workers, shared by the tests that harm neither."""
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster.start(workers=2)
