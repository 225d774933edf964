"""gs:// addresses, against an emulator on loopback, which asks for no credentials."""

import socket
import subprocess
import sys
from contextlib import suppress
from datetime import timedelta

import pytest
from pyarrow import fs

from croupier import load
from croupier.base.stores import as_address, downloads
from tests.stores.test_reading import csv_text
from tests.support import free_port, train_here, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture
def emulator(tmp_path):
    pytest.importorskip("gcp_storage_emulator")
    port = free_port()
    options = f"start --host 127.0.0.1 --port {port} --in-memory --default-bucket data".split()
    server = subprocess.Popen(
        [sys.executable, "-m", "gcp_storage_emulator", *options], cwd=tmp_path
    )

    def listens():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True
        return False

    try:
        wait_until(listens)
        yield f"127.0.0.1:{port}"
    finally:
        server.kill()
        server.wait()


def test_data_and_results_have_the_local_bits(emulator, reader, temporary, monkeypatch):
    monkeypatch.setattr(downloads, "RANGE_BYTES", 1000)
    files = fs.GcsFileSystem(
        anonymous=True, scheme="http", endpoint_override=emulator, retry_time_limit=timedelta(0, 5)
    )

    def at(key):
        return f"gs://anonymous@data/{key}?scheme=http&endpoint_override={emulator}"

    for day in range(3):
        path = reader.file(key := f"t/day={day}/part.csv", csv_text(40, day))
        with files.open_output_stream(f"data/{key}") as sink:
            sink.write(path.read_bytes())
    first = train_here(here := reader.folder / "t", epochs=1)
    second = train_here(here, epochs=1, init=first)
    assert (
        train_here(at("t/*/*.csv"), epochs=1, out=at("run")).weights_sha256 == first.weights_sha256
    )
    again = train_here(at("t"), epochs=1, init=at("run"), out=at("run"), overwrite=True)
    assert again.weights_sha256 == second.weights_sha256
    found = load(at("run")).probabilities(at("t/day=1"))
    assert found.tolist() == second.model.probabilities(here / "day=1").tolist()
    assert len(as_address(at("run")).objects()) == 5
    assert sorted(each.name for each in as_address(at("")).iterdir()) == ["run", "t"]
