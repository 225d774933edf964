"""The certificate that the master serves: its own, kept fresh, or the operator's, checked."""

import logging
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from croupier.base.scratch import scratch_folder
from croupier.errors import InputError, StorageError
from croupier.rpc import certificates
from croupier.rpc.certificates import OWN_NAME, KeyPair, further_names, names_in, time_left
from croupier.rpc.credentials import write_private
from ps.security import chains
from ps.security.handshakes import check_handshakes
from ps.settings import Settings

# Renewal happens at start, so this is how long a master can run before it needs a restart.
_RENEW_BELOW = timedelta(days=730)
_WARN_BELOW = timedelta(days=30)
_AUTHORITY = "authority.pem"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ServerCertificate:
    certificate_file: Path
    key_file: Path
    # What clients are told to expect.
    authority: bytes
    server_name: str
    other_names: tuple[str, ...]


def check_certificate(settings: Settings) -> None:
    """Raises what serving it would, and writes nothing to the state folder."""
    if settings.tls_cert:
        with scratch_folder() as scratch:  # for a leaf that is renewed
            _operators_certificate(replace(settings, state_dir=scratch))
    else:
        certificates.leaf_names(settings.tls_names)
        _own_authority(settings)


def _own_authority(settings: Settings) -> KeyPair | None:
    # Not replaced automatically if damaged, since every client would then need new credentials.
    path = settings.keys_folder / _AUTHORITY
    return _read_authority(path, "Restore it, or delete it to get another")


def own_certificate(settings: Settings) -> ServerCertificate:
    """A key shares one file with its certificate, so that a crash cannot separate them."""
    names = certificates.leaf_names(settings.tls_names)
    authority = _own_authority(settings)
    if authority is None or time_left(authority.certificate) < _RENEW_BELOW:
        authority = certificates.make_authority()
        write_private(_private_folder(settings) / _AUTHORITY, authority.pem)
        log.info("Made a certificate authority. Workers and clients need the new credentials")
    leaf_file, leaf = _current_leaf(settings, authority, names)
    others = further_names(leaf, settings.tls_names)
    return ServerCertificate(leaf_file, leaf_file, authority.certificate_pem, OWN_NAME, others)


def _private_folder(settings: Settings) -> Path:
    folder = settings.keys_folder
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def _read_authority(path: Path, remedy: str) -> KeyPair | None:
    try:
        return KeyPair.from_pem(path.read_bytes())
    except FileNotFoundError:
        return None
    except (ValueError, TypeError):
        raise StorageError(f"{path} is damaged. {remedy}") from None


def _current_leaf(
    settings: Settings, authority: KeyPair, names: certificates.Names
) -> tuple[Path, x509.Certificate]:
    """The leaf in the state folder, made anew unless it is young and is the one asked for."""
    path = _private_folder(settings) / "leaf.pem"
    with suppress(FileNotFoundError, ValueError, TypeError):
        leaf = KeyPair.from_pem(path.read_bytes()).certificate
        fits = chains.is_issuer(authority.certificate, leaf) and set(names_in(leaf)) == set(names)
        if fits and time_left(leaf) > _RENEW_BELOW:
            return path, leaf
    made = certificates.make_leaf(authority, names)
    write_private(path, made.pem)
    log.info("Made a certificate for %s", ", ".join(str(name.value) for name in names))
    return path, made.certificate


def operators_certificate(settings: Settings) -> ServerCertificate:
    served, warnings = _operators_certificate(settings)
    for each in warnings:
        log.warning("%s", each)
    return served


def _operators_certificate(settings: Settings) -> tuple[ServerCertificate, list[str]]:
    """With the warnings that it calls for."""
    assert settings.tls_cert and settings.tls_key
    files, option = (settings.tls_cert, settings.tls_key), f"--tls-cert {settings.tls_cert}"
    chain = _read_certificates("--tls-cert", settings.tls_cert)
    trusted = _trusted(settings, chain)
    path = chains.path_from(leaf := chain[0], [*trusted, *chain])
    chains.check_keys(path, option)
    names = [*settings.tls_names, *(str(name.value) for name in names_in(leaf))]
    if not names:
        raise InputError(f"{option} has no subjectAltName")
    if authority := _renewing_authority(settings.tls_cert, leaf):
        leaf_file, leaf = _current_leaf(settings, authority, names_in(leaf))
        files = leaf_file, leaf_file
    server_name = names[0].replace("*", "ps")
    others = tuple(name for name in further_names(leaf, settings.tls_names) if name != server_name)
    # Written anew from what was parsed, because the operator's file may hold a key as well.
    shared = b"".join(each.public_bytes(Encoding.PEM) for each in trusted)
    check_handshakes(*files, shared, server_name)
    warnings = []
    if not (chains.is_root(path[-1]) and path[-1] in trusted):
        warnings.append(
            f"ca.pem lacks the root of {option}, so clients that need one, as Node.js does by "
            f"default, will refuse it. Give the certificate of {path[-1].issuer.rfc4514_string()} "
            "as --tls-ca"
        )
    if time_left(leaf) < _WARN_BELOW:
        expiry = leaf.not_valid_after_utc.date()
        warnings.append(f"The certificate expires on {expiry}. Replace it, and restart the master")
    return ServerCertificate(*files, shared, server_name, others), warnings


def _trusted(settings: Settings, chain: list[x509.Certificate]) -> list[x509.Certificate]:
    if settings.tls_ca:
        return _read_certificates("--tls-ca", settings.tls_ca)
    root = None if chains.is_root(chain[-1]) else chains.system_root(chain[-1])
    return [chain[-1], root] if root else [chain[-1]]


def _renewing_authority(certificate_file: Path, leaf: x509.Certificate) -> KeyPair | None:
    """The authority that `croupier credentials` put beside the leaf, once the leaf needs renewal."""
    path = certificate_file.with_name(certificates.RENEWAL_FILE)
    authority = _read_authority(path, "Restore it, or run `croupier credentials` again")
    if authority is None or time_left(leaf) >= _RENEW_BELOW:
        return None
    return authority if chains.is_issuer(authority.certificate, leaf) else None


def _read_certificates(option: str, path: Path) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(path.read_bytes())
    except ValueError:
        raise InputError(f"{option} {path} holds no certificate in PEM") from None
