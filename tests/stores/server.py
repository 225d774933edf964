"""A real S3 server on loopback, and an environment in which no client can look anywhere else."""

import os
import shutil
import subprocess
import sys
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from pyarrow import fs

from tests.support import free_port, wait_until

# With the characters that break a careless parser.
USER, SECRET = "croupier-user", "sEcr3t/w1th+s@lt"


def client_environment(endpoint):
    return {
        "AWS_ENDPOINT_URL": f"http://{endpoint}",
        "AWS_ENDPOINT_URL_S3": f"http://{endpoint}",
        "AWS_ACCESS_KEY_ID": USER,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }


@contextmanager
def minio(folder):
    """Gives its HOST:PORT."""
    program = shutil.which("minio", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    if not program:
        pytest.skip("minio is not installed")
    endpoint = f"127.0.0.1:{free_port()}"
    settings = {"MINIO_ROOT_USER": USER, "MINIO_ROOT_PASSWORD": SECRET, "HOME": str(folder)}
    quiet = dict.fromkeys(("MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"), "off")
    command = [program, "server", "--quiet", "--address", endpoint, folder / "objects"]
    with (folder / "log").open("w") as log:
        server = subprocess.Popen(command, env=settings | quiet, stdout=log, stderr=log)

    def is_ready():
        assert server.poll() is None, (folder / "log").read_text()
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with suppress(OSError), direct.open(f"http://{endpoint}/minio/health/cluster"):
            return True
        return False

    try:
        wait_until(is_ready)
        yield endpoint
    finally:
        server.kill()
        server.wait()


class Bucket:
    """Fills and inspects a bucket, without any of Croupier's code."""

    def __init__(self, endpoint, name):
        self.endpoint, self.name, self.url = endpoint, name, f"s3://{name}"
        self.files = fs.S3FileSystem(
            access_key=USER,
            secret_key=SECRET,
            region="us-east-1",
            scheme="http",
            endpoint_override=endpoint,
            allow_bucket_creation=True,
            allow_delayed_open=True,
        )
        self.files.create_dir(name)

    def put(self, key, content):
        with self.files.open_output_stream(f"{self.name}/{key}", compression=None) as sink:
            sink.write(content)
        return f"{self.url}/{key}"

    def copy(self, folder, key):
        for path in folder.rglob("*"):
            if path.is_file():
                self.put(f"{key}/{path.relative_to(folder)}", path.read_bytes())
        return f"{self.url}/{key}"

    def contents(self, key):
        """By name, the bytes of every object below `key`."""
        root = f"{self.name}/{key}"
        found = self.files.get_file_info(fs.FileSelector(root, True, True))
        return {
            each.path.removeprefix(root + "/"): self.files.open_input_file(each.path).read()
            for each in found
            if each.is_file
        }
