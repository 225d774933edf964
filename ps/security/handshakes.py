"""Trial handshakes, so that a certificate which clients would refuse fails at the master's start."""

import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import grpc

from croupier.errors import InputError
from croupier.rpc.channels import open_channel
from croupier.rpc.credentials import Credentials

_WITHIN_S = 30.0


def check_handshakes(certificate_file: Path, key_file: Path, authority: bytes, name: str) -> None:
    """OpenSSL is first, since it says more plainly what is wrong. gRPC's BoringSSL takes less."""
    fault = _openssl_fault(certificate_file, key_file, authority, name)
    if fault := fault or _grpc_fault(certificate_file, key_file, authority, name):
        raise InputError(f"clients would refuse --tls-cert {certificate_file}: {fault}")


def _openssl_fault(certificate_file: Path, key_file: Path, authority: bytes, name: str) -> str:
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        server.load_cert_chain(certificate_file, key_file, password=lambda: "")
    except ssl.SSLError as error:
        if error.reason in ("CA_MD_TOO_WEAK", "CA_KEY_TOO_SMALL"):
            return "its chain has too weak a key or hash, such as SHA-1"
        wanted = "the certificate's key, in PEM, with no passphrase"
        raise InputError(f"--tls-key {key_file} must be {wanted}") from None
    client = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    client.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # as gRPC does
    client.load_verify_locations(cadata=authority.decode())
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    caller = client.wrap_bio(down, up, server_hostname=name)
    listener = server.wrap_bio(up, down, server_side=True)
    try:
        for side in (caller, listener) * 3:
            with suppress(ssl.SSLWantReadError):
                side.do_handshake()
    except ssl.SSLCertVerificationError as error:
        return error.verify_message
    return ""


def _grpc_fault(certificate_file: Path, key_file: Path, authority: bytes, name: str) -> str:
    """gRPC shakes hands only over a socket. This one is on loopback, and has no service behind it."""
    server = grpc.server(ThreadPoolExecutor(1))
    served = grpc.ssl_server_credentials([(key_file.read_bytes(), certificate_file.read_bytes())])
    try:
        port = server.add_secure_port("127.0.0.1:0", served)
    except RuntimeError:
        return "gRPC cannot load it with its key"
    server.start()
    try:
        with open_channel(f"127.0.0.1:{port}", Credentials("", authority, name)) as channel:
            channel.unary_unary("/no/method")(b"", timeout=_WITHIN_S)
    except grpc.RpcError as failure:
        if failure.code() == grpc.StatusCode.UNAVAILABLE:
            return f"gRPC cannot verify it ({failure.details().rpartition(f'{port}: ')[2]})"
    finally:
        server.stop(0).wait()
    return ""
