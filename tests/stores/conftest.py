import tempfile
from itertools import count

import pytest

from tests.data.conftest import reader  # noqa: F401
from tests.stores.server import Bucket, client_environment, minio

_numbers = count()


@pytest.fixture(scope="package")
def endpoint(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch, minio(tmp_path_factory.mktemp("minio")) as address:
        for name, value in client_environment(address).items():
            patch.setenv(name, value)
        yield address


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    """The temporary folder of this process and its children."""
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.fixture
def bucket(endpoint, temporary):
    return Bucket(endpoint, f"bucket-{next(_numbers)}")
