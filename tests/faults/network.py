"""Two network namespaces and a cable between them. They have no names, and end with their processes."""

import shutil
import subprocess
from contextlib import contextmanager

# Goes before a command, to run it on a network of its own.
ISOLATED = ("unshare", "--map-root-user", "--net")
MASTER_HOST = "192.0.2.1"


def is_possible():
    if not all(map(shutil.which, ("ip", "unshare", "nsenter"))):
        return False
    trial = [*ISOLATED, "ip", "link", "add", "near", "type", "veth", "peer", "name", "far"]
    return subprocess.run(trial, capture_output=True).returncode == 0


def _ip(command, prefix=()):
    subprocess.run([*prefix, "ip", *command.split()], check=True)


def cut():
    _ip("link set near down")


def mend():
    _ip("link set near up")


@contextmanager
def far_side():
    """For a process under ISOLATED. Gives what goes before a command, to run it across the cable."""
    links = subprocess.run(["ip", "-o", "link", "show", "up"], capture_output=True, check=True)
    assert not links.stdout, "this is no fresh network namespace"
    holder = ["unshare", "--net", "sh", "-c", "echo && exec cat"]
    with subprocess.Popen(holder, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline()
        far = ["nsenter", f"--net=/proc/{process.pid}/ns/net"]
        _ip("link set lo up")
        _ip(f"address add {MASTER_HOST}/32 dev lo")
        _ip(f"link add near type veth peer name far netns {process.pid}")
        _ip("address add 198.51.100.1/24 dev near")
        mend()
        _ip("address add 198.51.100.2/24 dev far", far)
        _ip("link set far up", far)
        _ip("route add default via 198.51.100.1", far)
        yield far
