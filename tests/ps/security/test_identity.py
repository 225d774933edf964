import base64
import json
import socket
import ssl
from datetime import timedelta

import pytest
from cryptography import x509

import croupier
from croupier.errors import AccessError, InputError, StorageError
from croupier.rpc import credentials as files
from croupier.rpc.certificates import KeyPair, leaf_names, make_authority, make_leaf, names_in
from croupier.rpc.credentials import read_credentials
from tests.support import Cluster, run_cli


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def leaf_of(identity):
    return KeyPair.from_pem(identity.certificate_file.read_bytes()).certificate


def operators_files(folder, names=("*.example.org",), **life):
    authority = make_authority()
    leaf = make_leaf(authority, list(map(x509.DNSName, names)), **life)
    pems = {"cert": leaf.key_pem + leaf.certificate_pem, "key": leaf.key_pem}
    for name, pem in (pems | {"ca": authority.certificate_pem}).items():
        (folder / name).write_bytes(pem)
    return {f"tls_{name}": folder / name for name in ("cert", "key", "ca")}


def test_the_first_start_and_the_second(establish, tmp_path):
    identity = establish(tls_names=("Train.example.org", "192.0.2.7"))
    names = {str(name.value) for name in names_in(leaf_of(identity))}
    assert names > {"localhost", "127.0.0.1", "ps", "ps.croupier.svc", "train.example.org"}
    assert "192.0.2.7" in names
    shared, private = contents(tmp_path / "credentials"), contents(tmp_path / "tls")
    assert shared.keys() == {"token", "ca.pem", "server-name", "other-names"}
    assert b"PRIVATE" not in b"".join(shared.values())
    assert not any(path.stat().st_mode & 0o077 for path in tmp_path.rglob("*"))
    assert identity.token not in repr(identity) + repr(read_credentials(tmp_path / "credentials"))

    assert establish(tls_names=("192.0.2.7", "train.example.org")) == identity
    assert (contents(tmp_path / "credentials"), contents(tmp_path / "tls")) == (shared, private)


def test_the_token_comes_last(establish, monkeypatch):
    written, write = [], files.write_private
    monkeypatch.setattr(files, "write_private", lambda *a: (written.append(a[0].name), write(*a)))
    establish()
    assert written[-3:] == ["server-name", "ca.pem", "token"]


@pytest.mark.parametrize("cause", ["age", "names", "damage", "another authority"])
def test_a_new_leaf_needs_no_new_credentials(establish, tmp_path, cause):
    path = establish().certificate_file
    shared = contents(tmp_path / "credentials")
    authority = KeyPair.from_pem((tmp_path / "tls/authority.pem").read_bytes())
    stale = {
        "age": make_leaf(authority, leaf_names([]), timedelta(days=300)),
        "names": make_leaf(authority, leaf_names(["dropped"])),
        "another authority": make_leaf(make_authority(), leaf_names([])),
    }.get(cause)
    path.write_bytes(stale.key_pem + stale.certificate_pem if stale else b"half")
    before = path.read_bytes()
    leaf_of(establish()).verify_directly_issued_by(authority.certificate)
    assert path.read_bytes() != before and contents(tmp_path / "credentials") == shared


def test_the_authority_is_replaced_only_when_old_or_deleted(establish, tmp_path):
    token, path = establish().token, tmp_path / "tls/authority.pem"
    path.write_text("half")
    with pytest.raises(StorageError, match="damaged"):
        establish()
    old = make_authority(timedelta(days=10))
    path.write_bytes(old.key_pem + old.certificate_pem)
    leaf = leaf_of(establish())
    credentials = read_credentials(tmp_path / "credentials")
    leaf.verify_directly_issued_by(x509.load_pem_x509_certificate(credentials.authority))
    assert credentials.authority != old.certificate_pem and credentials.token == token


def test_switching_tls_off_and_on(establish, tmp_path):
    establish(credentials_dir=(folder := tmp_path / "elsewhere"))
    secure = contents(folder)
    assert establish(tls=False, credentials_dir=folder).key_file is None
    assert contents(folder) == {"token": secure["token"], "no-tls": b""}
    establish(credentials_dir=folder)
    assert contents(folder) == secure


def test_a_half_copied_folder_never_means_plaintext(establish, tmp_path):
    establish()
    (tmp_path / "credentials/ca.pem").unlink()
    with pytest.raises(AccessError, match=r"cannot read .*ca\.pem"):
        read_credentials(tmp_path / "credentials")


def test_replacing_the_token(establish, tmp_path):
    first = establish().token
    (tmp_path / "credentials/token").unlink()
    assert establish().token != first
    (own := tmp_path / "own").write_text("a-token-of-my-own-choice\n")
    assert establish(token_file=own).token == "a-token-of-my-own-choice"
    assert read_credentials(tmp_path / "credentials").token == "a-token-of-my-own-choice"
    own.write_text("short")
    with pytest.raises(AccessError, match="16 to 1,000"):
        establish(token_file=own)


def test_wrong_options(establish, tmp_path):
    own = operators_files(tmp_path)
    (other := tmp_path / "other").mkdir()
    expired = operators_files(other, life=timedelta(hours=-1))
    for options, words in [
        ({"tls_names": ("host:443",)}, "--tls-name takes"),
        ({"tls": False, "tls_names": ("host",)}, "--no-tls goes with none"),
        ({"tls_cert": own["tls_cert"]}, "go together"),
        ({"tls_ca": own["tls_ca"]}, "--tls-ca needs"),
        ({"credentials_dir": tmp_path}, "must not hold"),
        (expired | {"credentials_dir": other}, "must not hold"),
        (own | {"tls_cert": own["tls_key"]}, "holds no certificate"),
        (own | {"tls_key": expired["tls_key"]}, "must be the certificate's key"),
        (own | {"tls_ca": expired["tls_ca"]}, "would refuse .* issuer"),
        (own | {"tls_names": ("example.com",)}, "would refuse .* not valid for 'example.com'"),
        (expired, "would refuse .* expired"),
    ]:
        with pytest.raises(InputError, match=words):
            establish(**options)
    assert not (tmp_path / "credentials").exists()


@pytest.mark.parametrize("given", [("cert", "key", "ca"), ("cert", "key")])
def test_the_operators_certificate(cluster, tmp_path, given):
    operators_files(tmp_path)
    cluster.start_master(*(f"--tls-{name}={tmp_path / name}" for name in given))
    assert list(cluster.client.jobs()) == []
    assert b"PRIVATE" not in b"".join(contents(cluster.credentials).values())
    assert not (cluster.state_dir / "tls").exists()


def test_clients_verify_from_an_address_that_the_leaf_does_not_name(tmp_path):
    with Cluster(tmp_path) as cluster:
        cluster.address = address = f"unix:{tmp_path.parent}/s"
        cluster.start_master()
        with croupier.Client(address, cluster.credentials, wait_s=120) as client:
            assert list(client.jobs()) == []


def test_strict_clients_accept_the_certificate(running_cluster):
    trust = ssl.create_default_context(cafile=running_cluster.credentials / "ca.pem")
    trust.verify_flags |= ssl.VERIFY_X509_STRICT
    trust.set_alpn_protocols(["h2"])
    host, port = running_cluster.address.split(":")
    with trust.wrap_socket(socket.create_connection((host, port)), server_hostname="ps") as peer:
        assert peer.selected_alpn_protocol() == "h2"


def test_the_kubernetes_secrets_fit_together(establish, tmp_path):
    done = run_cli("credentials", "--namespace", "lab", "--tls-name", "train.example.org")
    shared, private = json.loads(done.stdout)["items"]
    assert shared["data"].keys() == {"token", "ca.pem", "server-name", "other-names"}
    assert shared["metadata"]["namespace"] == private["metadata"]["namespace"] == "lab"
    for name, content in (shared["data"] | private["data"]).items():
        (tmp_path / name).write_bytes(base64.b64decode(content))
    paths = {"tls_cert": "tls.crt", "tls_key": "tls.key", "tls_ca": "ca.pem", "token_file": "token"}
    establish(**{option: tmp_path / name for option, name in paths.items()})
    assert read_credentials(tmp_path / "credentials") == read_credentials(tmp_path)
    names = names_in(x509.load_pem_x509_certificate((tmp_path / "tls.crt").read_bytes()))
    assert {"ps.lab.svc", "train.example.org"} < {name.value for name in names}
