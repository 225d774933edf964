"""Operators' keys and chains, the name that clients send, and the renewal of Kubernetes' Secrets."""

import base64
import json
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from functools import partial

import grpc
import pytest
from click.testing import CliRunner
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding

from croupier.cli.commands.credentials import command
from croupier.errors import InputError, StorageError
from croupier.rpc import certificates
from croupier.rpc.addresses import host_of
from croupier.rpc.certificates import RENEWAL_FILE, make_authority, make_leaf, names_in, time_left
from croupier.rpc.channels import open_channel
from croupier.rpc.credentials import Credentials, read_credentials
from tests.deploy.test_examples import EXAMPLES, run_example
from tests.ps.security.authorities import KEYS, issue, three_levels, tls_files


def grpc_accepts(key_file, certificate_file, credentials):
    server = grpc.server(ThreadPoolExecutor(1))
    pair = key_file.read_bytes(), certificate_file.read_bytes()
    try:
        port = server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([pair]))
    except RuntimeError:
        return False
    server.start()
    with (
        open_channel(f"127.0.0.1:{port}", credentials) as channel,
        pytest.raises(grpc.RpcError) as caught,
    ):
        channel.unary_unary("/no/method")(b"")
    server.stop(0).wait()
    return caught.value.code() == grpc.StatusCode.UNIMPLEMENTED


@pytest.mark.parametrize("kind", sorted(KEYS.keys() - {"RSA of 1024 bits"}))
@pytest.mark.parametrize("holder", ["leaf", "root"])
def test_the_master_starts_with_just_the_keys_that_grpc_takes(establish, tmp_path, holder, kind):
    root = issue("Root", kind if holder == "root" else "P-256", is_authority=True)
    leaf = issue("localhost", kind if holder == "leaf" else "P-256", root)
    files = tls_files(tmp_path, [leaf], [root])
    credentials = Credentials("", root.certificate_pem, "localhost")
    if grpc_accepts(files["tls_key"], files["tls_cert"], credentials):
        assert establish(**files).certificate_file == files["tls_cert"]
    else:
        with pytest.raises(InputError, match=f"is {kind}, and gRPC takes only RSA .* P-256"):
            establish(**files)


def test_a_short_key_is_named(establish, tmp_path):
    with pytest.raises(InputError, match="its key is RSA of 1024 bits"):
        establish(**tls_files(tmp_path, [issue("localhost", "RSA of 1024 bits")]))


def test_a_signature_that_only_openssl_takes_is_refused(establish, tmp_path):
    root = issue("Root", "RSA", is_authority=True)
    long_salt = padding.PSS(padding.MGF1(hashes.SHA256()), padding.PSS.MAX_LENGTH)
    leaf = issue("localhost", issuer=root, rsa_padding=long_salt)
    with pytest.raises(InputError, match="gRPC cannot verify it"):
        establish(**tls_files(tmp_path, [leaf], [root]))


def test_a_bundle_may_hold_other_roots_of_any_kind(establish, tmp_path, caplog):
    leaf, middle, root = three_levels()
    other = issue("Another root", "Ed448", is_authority=True)
    establish(**tls_files(tmp_path, [leaf, middle], [other, root]))
    assert not caplog.text


def test_a_missing_root_comes_from_the_systems_store(establish, tmp_path, monkeypatch, caplog):
    leaf, middle, root = three_levels()
    namesake = issue("Root", is_authority=True)
    (store := tmp_path / "store").write_bytes(namesake.certificate_pem + root.certificate_pem)
    monkeypatch.setenv("SSL_CERT_FILE", str(store))
    establish(**tls_files(tmp_path, [leaf, middle]))
    trusted = read_credentials(tmp_path / "credentials").authority
    assert trusted == middle.certificate_pem + root.certificate_pem and not caplog.text


@pytest.mark.parametrize("is_given", [False, True])
def test_an_intermediate_alone_gets_a_warning(establish, tmp_path, caplog, is_given):
    leaf, middle, _ = three_levels()
    establish(**tls_files(tmp_path, [leaf, middle], [middle] if is_given else []))
    assert read_credentials(tmp_path / "credentials").authority == middle.certificate_pem
    assert "Node.js" in caplog.text and "CN=Root as --tls-ca" in caplog.text


@pytest.mark.slow
@pytest.mark.skipif(
    not (shutil.which("node") and (EXAMPLES / "javascript/node_modules").exists()),
    reason="needs Node.js, and `npm install --prefix examples/javascript`",
)
def test_the_javascript_example_trusts_an_intermediate(cluster, tmp_path):
    version = subprocess.check_output(["node", "-p", "process.versions.node"], text=True)
    if tuple(map(int, version.split("."))) < (20, 18):
        pytest.skip("this Node.js has no allowPartialTrustChain")
    files = tls_files(tmp_path, three_levels()[:2])
    cluster.start(1, ["--tls-cert", files["tls_cert"], "--tls-key", files["tls_key"]])
    output = run_example(cluster, "node", EXAMPLES / "javascript/train.mjs")
    assert "predictions: above below" in output


@pytest.mark.parametrize(
    ("address", "name"),
    [
        ("Train.Example.org:443", "train.example.org"),
        ("dns:///train.example.org.:443", "train.example.org"),
        ("a.lab.example.org:443", "a.lab.example.org"),
        ("a.b.lab.example.org:443", "croupier-ps"),
        ("lab.example.org:443", "croupier-ps"),
        ("192.0.2.7:443", "croupier-ps"),
        ("ps:50051", "croupier-ps"),
        ("unix:/run/socket", "croupier-ps"),
    ],
)
def test_clients_send_the_dialled_name_if_the_master_has_it(establish, tmp_path, address, name):
    establish(tls_names=("train.example.org", "*.lab.example.org", "192.0.2.7"))
    assert read_credentials(tmp_path / "credentials").name_to_expect(host_of(address)) == name


def test_an_earlier_copy_outlives_a_change_of_names(establish, tmp_path):
    establish(tls_names=("train.example.org",))
    earlier = read_credentials(tmp_path / "credentials")
    identity = establish()
    assert not (tmp_path / "credentials/other-names").exists()
    assert grpc_accepts(identity.key_file, identity.certificate_file, earlier)


def mount_secrets(folder, monkeypatch, days_left):
    life = timedelta(days=days_left)
    monkeypatch.setattr(certificates, "make_leaf", partial(make_leaf, life=life))
    done = CliRunner().invoke(command, ["--namespace", "lab", "--tls-name", "train.example.org"])
    monkeypatch.undo()
    for secret in json.loads(done.stdout)["items"]:
        (mount := folder / secret["metadata"]["name"]).mkdir()
        for name, content in secret["data"].items():
            (mount / name).write_bytes(base64.b64decode(content))
    shared, private = folder / "croupier-credentials", folder / "croupier-tls"
    assert not any(b"PRIVATE" in path.read_bytes() for path in shared.iterdir())
    return {
        "token_file": shared / "token",
        "tls_ca": shared / "ca.pem",
        "tls_cert": private / "tls.crt",
        "tls_key": private / "tls.key",
    }


@pytest.mark.parametrize("days_left", [820, 700, -0.5])
def test_the_secrets_leaf_is_renewed_and_the_credentials_stay(
    establish, tmp_path, monkeypatch, days_left
):
    files = mount_secrets(tmp_path, monkeypatch, days_left)
    identity = establish(**files)
    served, given = (
        x509.load_pem_x509_certificate(path.read_bytes())
        for path in (identity.certificate_file, files["tls_cert"])
    )
    assert time_left(served) > timedelta(days=730) and names_in(served) == names_in(given)
    assert (served == given) == (days_left == 820)
    credentials = read_credentials(tmp_path / "croupier-credentials")
    assert read_credentials(tmp_path / "credentials") == credentials
    assert grpc_accepts(identity.key_file, identity.certificate_file, credentials)
    assert (
        establish(**files).certificate_file.read_bytes() == identity.certificate_file.read_bytes()
    )


@pytest.mark.parametrize(
    "beside", [b"", make_authority().pem], ids=["nothing", "another authority"]
)
def test_a_leaf_that_cannot_be_renewed_is_served_with_a_warning(
    establish, tmp_path, monkeypatch, caplog, beside
):
    files = mount_secrets(tmp_path, monkeypatch, days_left=10)
    (path := files["tls_cert"].with_name(RENEWAL_FILE)).unlink()
    if beside:
        path.write_bytes(beside)
    assert establish(**files).certificate_file == files["tls_cert"]
    assert "expires on" in caplog.text


def test_a_damaged_authority_is_found_before_it_is_needed(establish, tmp_path, monkeypatch):
    files = mount_secrets(tmp_path, monkeypatch, days_left=820)
    files["tls_cert"].with_name(RENEWAL_FILE).write_text("half")
    with pytest.raises(StorageError, match="damaged"):
        establish(**files)
