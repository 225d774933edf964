"""Runs examples/nginx.conf on loopback, with only its addresses and paths changed."""

import grp
import os
import pwd
import shutil
import socket
import subprocess
import sys
from pathlib import Path

from cryptography import x509

import croupier
from croupier.rpc.certificates import make_authority, make_leaf
from tests.support import free_port, wait_until

EXAMPLE = Path(__file__).parents[2] / "examples/nginx.conf"
# .ci/tools puts nginx beside the interpreter.
NGINX = shutil.which("nginx", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
HOST = "train.example.org"
_TEMPORARY = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")


class Nginx:
    """It ends TLS with a certificate of its own, and refuses any SNI but its server's name."""

    def __init__(self, folder, cluster):
        self.folder, self.cluster, self.port = folder, cluster, free_port()
        self.address, self.credentials = f"127.0.0.1:{self.port}", folder / "credentials"
        self.options = ["--address", self.address, "--credentials", self.credentials]
        self._process = None
        self.credentials.mkdir(parents=True)
        authority = make_authority()
        leaf = make_leaf(authority, [x509.DNSName(HOST), x509.DNSName("localhost")])
        (folder / "proxy.crt").write_bytes(leaf.certificate_pem)
        (folder / "proxy.key").write_bytes(leaf.key_pem)
        shutil.copy(cluster.credentials / "ca.pem", folder / "master-ca.pem")
        shutil.copy(cluster.credentials / "token", self.credentials)
        (self.credentials / "ca.pem").write_bytes(authority.certificate_pem)
        (self.credentials / "server-name").write_text(HOST)

    def client(self, **options):
        return croupier.Client(self.address, self.credentials, **options)

    def start(self, *changes):
        """Each change is a pair: some text of the example, and what takes its place."""
        self.stop()
        server = EXAMPLE.read_text()
        for old, new in [
            ("listen 443", f"listen {self.address}"),
            ("127.0.0.1:50051", self.cluster.address),
            ("/etc/croupier", str(self.folder)),
            *changes,
        ]:
            assert old in server, old
            server = server.replace(old, new)
        (self.folder / "nginx.conf").write_text(f"""
            daemon off; master_process off; pid pid; error_log error.log;
            user {pwd.getpwuid(os.getuid()).pw_name} {grp.getgrgid(os.getgid()).gr_name};
            events {{}}
            http {{
                access_log off;
                {" ".join(f"{kind}_temp_path temporary;" for kind in _TEMPORARY)}
                server {{ listen {self.address} default_server; ssl_reject_handshake on; }}
                {server}
            }}""")
        self._process = subprocess.Popen(
            [NGINX, "-p", self.folder, "-e", "error.log", "-c", "nginx.conf"]
        )
        wait_until(self._listens)
        return self

    def _listens(self):
        assert self._process.poll() is None, self.log()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def log(self):
        return (self.folder / "error.log").read_text()

    def stop(self):
        if self._process:
            self._process.kill()
            self._process.wait()
