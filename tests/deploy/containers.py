"""What the scenarios share. They need a Docker engine, so pytest runs them only by name."""

import http.client
import json
import os
import ssl
import subprocess
import sys
import time
from functools import cache
from pathlib import Path

from sklearn.datasets import dump_svmlight_file

from tests.support import make_data, wait_until

ROOT = Path(__file__).parents[2]
IMAGE = "croupier:0.1.0"
WORKER_IMAGE = "croupier-worker:0.1.0"
# .ci/tools puts programs beside the interpreter.
TOOLS = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
PATIENCE_S = 600
ROWS = 1600


def run(*command, input=None, check=True):
    done = subprocess.run(
        list(map(str, command)), cwd=ROOT, input=input, capture_output=True, text=True
    )
    assert not (check and done.returncode), f"{command}\n{done.stdout}\n{done.stderr}"
    return done.stdout


@cache
def build_images():
    build = ["docker", "build", "--file", "docker/Dockerfile", "."]
    run(*build, "--tag", IMAGE)
    run(*build, "--tag", WORKER_IMAGE, "--target", "worker")


def eventually(condition):
    """As wait_until, for a condition that costs a process each time."""
    return wait_until(lambda: condition() or time.sleep(0.5), PATIENCE_S)


def write_rows(path):
    """Sparse, so that the compiled kernels run in the read-only containers."""
    X, y = make_data(rows=ROWS, features=5000, density=0.004)
    X.indices, X.indptr = X.indices.astype("int32"), X.indptr.astype("int32")
    dump_svmlight_file(X, y, str(path))


def in_image(folder, *command, network="none"):
    """As the caller's own user, with `folder` as the working directory."""
    user = f"{os.getuid()}:{os.getgid()}"
    options = ["--network", network, "--user", user, "-v", f"{folder}:/data", "-w", "/data"]
    return run("docker", "run", "--rm", *options, IMAGE, *command)


def long_job(client):
    """Options for a job that outlasts the start of a few containers, at the sample job's pace."""
    sample = client.wait("sample")
    steps = max(5000, 60 * sample.steps / sample.train_seconds)
    return {"epochs": int(steps * 2 * 8 / ROWS), "batch_size": 2, "shards": 8, "spread": "always"}


def undisturbed_hash(rows, job):
    """From the image, since the host's libraries may give other bits."""
    options = [f"--{name.replace('_', '-')}={value}" for name, value in job.items()]
    train = ["croupier", "train", rows.name, "--workers=0", "--json", *options]
    return json.loads(in_image(rows.parent, *train))["weights_sha256"]


def advance(client, name, steps=100):
    """Waits for that much progress, and asserts that the job is then still unfinished."""
    goal = client.job(name).step + steps

    def reached():
        job = client.job(name)
        assert job.state in (job.WAITING, job.RUNNING), job
        return job.step >= goal

    eventually(reached)


def holders(client):
    return [each.name for each in client.workers() if any(job.shards for job in each.holdings)]


def page_status(port, credentials, path, token=None):
    trust = ssl.create_default_context(cafile=credentials / "ca.pem")
    page = http.client.HTTPSConnection("localhost", port, context=trust)
    page.request("GET", path, headers={"Authorization": f"Bearer {token}"} if token else {})
    with page.getresponse() as response:
        return response.status


def check_access(port, credentials):
    """Returns the token."""
    assert {path.name for path in credentials.iterdir()} == {"token", "ca.pem", "server-name"}
    assert all("PRIVATE" not in path.read_text() for path in credentials.iterdir())
    token = (credentials / "token").read_text()
    assert page_status(port, credentials, "/metrics") == 401
    assert page_status(port, credentials, "/metrics", token) == 200
    return token
