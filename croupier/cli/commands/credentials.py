"""`croupier credentials` prints a new token and certificate as Kubernetes Secrets."""

import base64
import json
import re
import sys
from typing import Any

import click

from croupier.errors import InputError


@click.command("credentials")
@click.option("--namespace", default="croupier", show_default=True, help="Where the master runs.")
@click.option("--tls-name", "tls_names", multiple=True, help="A further name for the certificate.")
def command(namespace: str, tls_names: tuple[str, ...]) -> None:
    """Make a token and a certificate, as Kubernetes Secrets.

    Pipe them to `kubectl create -f -`. The master renews the certificate by itself, with the
    authority's key, which is in the Secret croupier-tls alone.
    """
    if not re.fullmatch("[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", namespace):
        raise InputError(f"--namespace takes a Kubernetes name, not {namespace!r}")
    if sys.stdout.isatty():
        raise InputError("this prints secrets. Run: croupier credentials | kubectl create -f -")
    from croupier.rpc import certificates
    from croupier.rpc.credentials import Credentials, credential_files, new_token

    authority = certificates.make_authority()
    leaf = certificates.make_leaf(authority, certificates.leaf_names(tls_names, namespace))
    others = certificates.further_names(leaf.certificate, tls_names)
    shared = Credentials(new_token(), authority.certificate_pem, certificates.OWN_NAME, others)
    private = {
        "tls.crt": leaf.certificate_pem,
        "tls.key": leaf.key_pem,
        certificates.RENEWAL_FILE: authority.pem,
    }
    items = [
        _secret(namespace, "croupier-credentials", "Opaque", credential_files(shared)),
        _secret(namespace, "croupier-tls", "kubernetes.io/tls", private),
    ]
    click.echo(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}, indent=2))


def _secret(namespace: str, name: str, kind: str, files: dict[str, bytes]) -> dict[str, Any]:
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": name, "namespace": namespace},
        "type": kind,
        "data": {file: base64.b64encode(content).decode() for file, content in files.items()},
    }
