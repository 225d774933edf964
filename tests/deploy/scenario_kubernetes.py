"""k8s/ on the cluster of kubectl's current context, which must have no `croupier` namespace yet.

One test adds a Node that has no machine behind it, and removes it again.
"""

import json
import re
import subprocess
from contextlib import contextmanager

import pytest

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
from tests.deploy.kube import TIMEOUT, Namespace

pytestmark = pytest.mark.timeout(3 * PATIENCE_S)
kubectl = Namespace("croupier")
DOOMED = "croupier-test-doomed"


def new_secrets():
    return run("docker", "run", "--rm", "--log-driver", "none", IMAGE, "croupier", "credentials")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds the credentials of a cluster that has run its sample."""
    folder = tmp_path_factory.mktemp("kubernetes")
    with kubectl.in_use():
        kubectl("apply", "--kustomize", "k8s/", "--warnings-as-errors")
        kubectl("create", "--filename", "-", input=new_secrets())
        kubectl.copy_credentials(folder)
        kubectl("wait", "--for=condition=Complete", "job/sample", TIMEOUT)
        yield folder


def test_the_sample_job_trains(folder):
    assert float(re.search(r"test accuracy ([\d.]+)%", kubectl("logs", "job/sample"))[1]) > 90


def test_it_is_closed_as_it_comes(folder):
    with kubectl.forwarded(folder) as (client, page_port):
        client.connect()
        token = check_access(page_port, folder / "credentials")
    assert token not in kubectl("get", "all", "--output=json") + kubectl.logs()
    # That the profile is enforced shows that Croupier's own pods meet it.
    lax = [*kubectl.command, "run", "lax", f"--image={IMAGE}", "--dry-run=server"]
    assert 'PodSecurity "restricted' in subprocess.run(lax, capture_output=True, text=True).stderr
    worker = kubectl.get("deployment/worker")["spec"]["template"]
    assert "croupier-tls" not in json.dumps(worker)


def test_both_ports_answer_over_ipv6(folder):
    connect = "import socket; [socket.create_connection(('::1', port)) for port in (50051, 8080)]"
    assert kubectl("exec", "ps-0", "--", "python", "-c", f"{connect}; print('open')") == "open\n"


def report_readiness(status):
    condition = {"type": "Ready", "status": status}
    patch = json.dumps({"status": {"conditions": [condition]}})
    kubectl("patch", "node", DOOMED, "--subresource=status", "--patch", patch)


@contextmanager
def master_on_a_doomed_node():
    """The node has no kubelet, so nothing there will ever confirm that a pod has ended."""
    pod = kubectl.get("pod/ps-0")
    node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": DOOMED}}
    status = {"conditions": [{"type": "Ready", "status": "True"}]}
    kubectl.create(node | {"spec": {"unschedulable": True}, "status": status})
    try:
        # The StatefulSet adopts a pod of this name and these labels, once it exists again.
        owner = kubectl.get("statefulset/ps")
        kubectl("delete", "statefulset/ps", "--cascade=orphan")
        kubectl("delete", "pod/ps-0")
        kubectl.create(copy_of(pod, "ps-0", pod["metadata"]["labels"], nodeName=DOOMED))
        kubectl.create(copy_of(owner, "ps", owner["metadata"]["labels"]))
        eventually(lambda: kubectl.get("pod/ps-0")["metadata"].get("ownerReferences"))
        yield pod
    finally:
        kubectl("delete", "node", DOOMED)


def copy_of(manifest, name, labels, **changes):
    changed = {"metadata": {"name": name, "labels": labels}, "spec": manifest["spec"] | changes}
    return manifest | changed | {"status": {}}


def test_scaling_deleted_pods_and_a_lost_node_change_nothing(folder):
    write_rows(rows := folder / "rows.svm")
    with kubectl.forwarded(folder) as (client, _):
        job = long_job(client)
        client.submit(rows, name="long", **job)
        advance(client, "long")

        kubectl("scale", "deployment/worker", "--replicas=3")
        eventually(lambda: len(list(client.workers())) == 3)
        victim = eventually(lambda: holders(client))[0]
        kubectl("delete", "pod", victim)
        advance(client, "long")
        step = client.job("long").step

    with master_on_a_doomed_node() as pod:
        # This stands for the master that runs on, on a node that has lost only the control plane.
        # Its labels keep it out of the Service, as its node's state would.
        kubectl.create(copy_of(pod, "cut-off", {}))
        with kubectl.forwarded(folder, "cut-off") as (client, _):
            assert eventually(lambda: client.job("long").step) >= step
        assert kubectl.get("pod/ps-0")["spec"]["nodeName"] == DOOMED
        report_readiness("Unknown")
        eventually(lambda: "has been replaced" in kubectl("logs", "cut-off", check=False))
        assert "another master has taken over" in kubectl("logs", "cut-off", "--previous")

        with kubectl.forwarded(folder) as (client, _):
            advance(client, "long")
            assert client.wait("long").weights_sha256 == undisturbed_hash(rows, job)
        assert kubectl.get("pod/ps-0")["status"]["containerStatuses"][0]["restartCount"] == 0
        kubectl("delete", "pod/cut-off")


def test_replacing_the_token_and_the_certificate(folder):
    kubectl("replace", "--filename", "-", input=new_secrets())
    kubectl("rollout", "restart", "statefulset/ps", "deployment/worker")
    kubectl("rollout", "status", "statefulset/ps", TIMEOUT)
    old = (folder / "credentials/token").read_text()
    kubectl.copy_credentials(folder)
    assert (folder / "credentials/token").read_text() != old
    with kubectl.forwarded(folder) as (client, _):
        eventually(lambda: list(client.workers()))
        assert "sample" in [job.name for job in client.jobs()]
