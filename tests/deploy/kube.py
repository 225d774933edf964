"""A namespace on the cluster of kubectl's current context.

CROUPIER_LOAD_IMAGE is the command that copies images to the cluster's nodes.
"""

import json
import os
import shlex
import subprocess
from contextlib import contextmanager
from functools import cache

import croupier
from tests.deploy.containers import IMAGE, PATIENCE_S, WORKER_IMAGE, build_images, run
from tests.support import free_port

TIMEOUT = f"--timeout={PATIENCE_S}s"


@cache
def load_images():
    build_images()
    load = shlex.split(os.environ.get("CROUPIER_LOAD_IMAGE", "kind load docker-image"))
    run(*load, IMAGE, WORKER_IMAGE)


class Namespace:
    def __init__(self, name):
        self.name = name
        self.command = ("kubectl", "--namespace", name)

    def __call__(self, *arguments, **options):
        return run(*self.command, *arguments, **options)

    def get(self, name):
        return json.loads(self("get", name, "--output=json"))

    def create(self, manifest):
        self("create", "--filename=-", input=json.dumps(manifest))

    def logs(self):
        selector = "--selector=app.kubernetes.io/name=croupier"
        return self("logs", selector, "--prefix", "--tail=100", "--ignore-errors", check=False)

    @contextmanager
    def in_use(self):
        assert not self("get", "namespace", self.name, "--ignore-not-found"), "it is in use"
        load_images()
        try:
            yield
        finally:
            print(self("get", "pods,events", check=False), self.logs())
            self("delete", "namespace", self.name, "--wait=false", check=False)

    def await_pod(self, pod="ps-0"):
        self("wait", "--for=create", f"pod/{pod}", TIMEOUT)
        self("wait", "--for=condition=Ready", f"pod/{pod}", TIMEOUT)

    def copy_credentials(self, folder):
        self.await_pod()
        self("cp", "ps-0:/tmp/credentials", folder / "credentials")

    @contextmanager
    def forwarded(self, folder, pod="ps-0"):
        """Gives a client, and the page's port. A forward ends with the master's pod."""
        self.await_pod(pod)
        grpc_port, page_port = free_port(), free_port()
        command = [*self.command, "port-forward", pod, f"{grpc_port}:50051", f"{page_port}:8080"]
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
