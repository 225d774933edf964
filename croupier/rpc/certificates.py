"""Makes the master's certificates: a private authority, and a leaf that it signs.

Clients trust the authority, so the leaf can be renewed without their noticing.
"""

import ipaddress
import re
import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Self

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509 import ExtensionType
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from croupier.errors import InputError

# What Croupier's own clients look for in the leaf, unless they dial one of its further names.
OWN_NAME = "croupier-ps"
# Beside --tls-cert, a file of this name holds the key with which the master renews that certificate.
# No other tool uses the name, so an operator's own authority is never taken up by accident.
RENEWAL_FILE = "croupier-authority.pem"
# `ps` is the service under both compose and Kubernetes.
_USUAL_NAMES = (OWN_NAME, "localhost", "127.0.0.1", "::1", "ps")
_SERVICE_NAME = re.compile(r"ps\.[^.]+(\.svc(\.cluster\.local)?)?")
_AUTHORITY_LIFE = timedelta(days=20 * 365)
_LEAF_LIFE = timedelta(days=820)  # macOS refuses a leaf that lives over 825 days
_CLOCK_SKEW = timedelta(days=1)
_HOST_NAME = re.compile(r"(\*\.)?[\w-]{1,63}(\.[\w-]{1,63})*", re.ASCII)
Names = list[x509.GeneralName]


@dataclass(frozen=True)
class KeyPair:
    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey

    @classmethod
    def from_pem(cls, pem: bytes) -> Self:
        """Takes a key and its certificate in one text. Raises ValueError for anything else."""
        key = serialization.load_pem_private_key(pem, None)
        certificate = x509.load_pem_x509_certificate(pem)
        if not isinstance(key, ec.EllipticCurvePrivateKey):
            raise ValueError("the key is of another kind")
        if key.public_key() != certificate.public_key():
            raise ValueError("the key is not the certificate's")
        return cls(certificate, key)

    @property
    def certificate_pem(self) -> bytes:
        return self.certificate.public_bytes(Encoding.PEM)

    @property
    def key_pem(self) -> bytes:
        return self.key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())

    @property
    def pem(self) -> bytes:
        return self.key_pem + self.certificate_pem


def leaf_names(extra: Iterable[str], namespace: str = "croupier") -> Names:
    """`namespace` is the Kubernetes namespace of the service."""
    service = (f"ps.{namespace}{suffix}" for suffix in ("", ".svc", ".svc.cluster.local"))
    return list(dict.fromkeys(map(_name, (*_USUAL_NAMES, *service, *extra))))


def _name(text: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(text.strip("[]")))
    except ValueError:
        if len(text) > 253 or not _HOST_NAME.fullmatch(text):
            wanted = "a host name or an IP address, with no port"
            raise InputError(f"--tls-name takes {wanted}, not {text!r}") from None
        return x509.DNSName(text.lower())


def names_in(certificate: x509.Certificate) -> Names:
    try:
        extension = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName)
    except x509.ExtensionNotFound:
        return []
    return [each for each in extension.value if isinstance(each, x509.DNSName | x509.IPAddress)]


def further_names(certificate: x509.Certificate, given: Iterable[str]) -> tuple[str, ...]:
    """Its host names, less those that every self-made leaf has, unless they were `given` as well."""
    hosts = {name.value.lower() for name in names_in(certificate) if isinstance(name, x509.DNSName)}
    usual = {host for host in hosts if host in _USUAL_NAMES or _SERVICE_NAME.fullmatch(host)}
    return tuple(sorted(hosts - (usual - {name.lower() for name in given})))


def time_left(certificate: x509.Certificate) -> timedelta:
    return certificate.not_valid_after_utc - datetime.now(UTC)


def make_authority(life: timedelta = _AUTHORITY_LIFE) -> KeyPair:
    # Trust stores look an issuer up by name, so no two authorities share one.
    return _issue(f"Croupier authority {secrets.token_hex(4)}", life, None)


def make_leaf(authority: KeyPair, names: Names, life: timedelta = _LEAF_LIFE) -> KeyPair:
    purpose = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
    return _issue(OWN_NAME, life, authority, x509.SubjectAlternativeName(names), purpose)


def _issue(name: str, life: timedelta, issuer: KeyPair | None, *extra: ExtensionType) -> KeyPair:
    """Has the extensions that OpenSSL's strict mode, Python's default since 3.13, asks for."""
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])
    now, is_authority = datetime.now(UTC), issuer is None
    usage = x509.KeyUsage(
        digital_signature=not is_authority,
        key_cert_sign=is_authority,
        crl_sign=is_authority,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    signer = issuer.key if issuer else key
    builder = (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer.certificate.subject if issuer else subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(now + life)
        .add_extension(x509.BasicConstraints(is_authority, 0 if is_authority else None), True)
        .add_extension(usage, critical=True)
    )
    own_id = x509.SubjectKeyIdentifier.from_public_key(key.public_key())
    signer_id = x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key())
    for extension in (own_id, signer_id, *extra):
        builder = builder.add_extension(extension, critical=False)
    return KeyPair(builder.sign(signer, hashes.SHA256()), key)
