"""k8s/ on the cluster of kubectl's current context, which must have no `croupier` namespace yet.

CROUPIER_LOAD_IMAGE is the command that copies an image to the cluster's nodes.
"""

import json
import os
import re
import shlex
import subprocess
from contextlib import contextmanager

import pytest

import croupier
from tests.deploy.containers import (
    IMAGE,
    PATIENCE_S,
    advance,
    check_access,
    eventually,
    holders,
    long_job,
    run,
    undisturbed_hash,
    write_rows,
)
from tests.support import free_port

pytestmark = pytest.mark.timeout(3 * PATIENCE_S)
KUBECTL = ("kubectl", "--namespace", "croupier")
TIMEOUT = f"--timeout={PATIENCE_S}s"


def kubectl(*arguments, **options):
    return run(*KUBECTL, *arguments, **options)


def new_secrets():
    return run("docker", "run", "--rm", "--log-driver", "none", IMAGE, "croupier", "credentials")


def await_master():
    kubectl("wait", "--for=create", "pod/ps-0", TIMEOUT)
    kubectl("wait", "--for=condition=Ready", "pod/ps-0", TIMEOUT)


def all_logs():
    selector = "--selector=app.kubernetes.io/name=croupier"
    return kubectl("logs", selector, "--prefix", "--tail=100", check=False)


@contextmanager
def forwarded(folder):
    """Gives a client, and the page's port. A forward ends with the master's pod."""
    await_master()
    grpc_port, page_port = free_port(), free_port()
    command = [*KUBECTL, "port-forward", "service/ps", f"{grpc_port}:50051", f"{page_port}:8080"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as forward:
        try:
            address = f"127.0.0.1:{grpc_port}"
            with croupier.Client(address, folder / "credentials", wait_s=PATIENCE_S) as client:

                def check_forward():
                    assert forward.poll() is None, "kubectl port-forward ended"

                client.while_waiting = check_forward
                yield client, page_port
        finally:
            forward.terminate()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds the credentials of a cluster that has run its sample."""
    folder = tmp_path_factory.mktemp("kubernetes")
    assert not kubectl("get", "namespace", "croupier", "--ignore-not-found"), "it is in use"
    run("docker", "build", "--file", "docker/Dockerfile", "--tag", IMAGE, ".")
    run(*shlex.split(os.environ.get("CROUPIER_LOAD_IMAGE", "kind load docker-image")), IMAGE)
    try:
        kubectl("apply", "--kustomize", "k8s/", "--warnings-as-errors")
        kubectl("create", "--filename", "-", input=new_secrets())
        await_master()
        kubectl("cp", "ps-0:/tmp/credentials", folder / "credentials")
        kubectl("wait", "--for=condition=Complete", "job/sample", TIMEOUT)
        yield folder
    finally:
        print(kubectl("get", "pods,events", check=False), all_logs())
        kubectl("delete", "namespace", "croupier", "--wait=false", check=False)


def test_the_sample_job_trains(folder):
    assert float(re.search(r"test accuracy ([\d.]+)%", kubectl("logs", "job/sample"))[1]) > 90


def test_it_is_closed_as_it_comes(folder):
    with forwarded(folder) as (client, page_port):
        client.connect()
        token = check_access(page_port, folder / "credentials")
    assert token not in kubectl("get", "all", "--output=json") + all_logs()
    # That the profile is enforced shows that Croupier's own pods meet it.
    lax = [*KUBECTL, "run", "lax", f"--image={IMAGE}", "--dry-run=server"]
    assert 'PodSecurity "restricted' in subprocess.run(lax, capture_output=True, text=True).stderr
    worker = json.loads(kubectl("get", "deployment/worker", "--output=json"))["spec"]["template"]
    assert "croupier-tls" not in json.dumps(worker)


def test_scaling_and_deleting_pods_change_nothing(folder):
    write_rows(rows := folder / "rows.svm")
    with forwarded(folder) as (client, _):
        job = long_job(client)
        client.submit(rows, name="long", **job)
        advance(client, "long")

        kubectl("scale", "deployment/worker", "--replicas=3")
        eventually(lambda: len(list(client.workers())) == 3)
        victim = eventually(lambda: holders(client))[0]
        kubectl("delete", "pod", victim)
        advance(client, "long")
        step = client.job("long").step

    kubectl("delete", "pod", "ps-0")
    with forwarded(folder) as (client, _):
        assert eventually(lambda: client.job("long").step) >= step
        advance(client, "long")
        assert client.wait("long").weights_sha256 == undisturbed_hash(rows, job)


def test_replacing_the_token_and_the_certificate(folder):
    kubectl("replace", "--filename", "-", input=new_secrets())
    kubectl("rollout", "restart", "statefulset/ps", "deployment/worker")
    kubectl("rollout", "status", "statefulset/ps", TIMEOUT)
    old = (folder / "credentials/token").read_text()
    kubectl("cp", "ps-0:/tmp/credentials", folder / "credentials")
    assert (folder / "credentials/token").read_text() != old
    with forwarded(folder) as (client, _):
        eventually(lambda: list(client.workers()))
        assert "sample" in [job.name for job in client.jobs()]
