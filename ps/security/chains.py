"""An operator's certificate chain: whether gRPC can use its keys, and the root that it leads to."""

import ssl
from collections.abc import Iterable
from contextlib import suppress

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.x509.oid import PublicKeyAlgorithmOID

from croupier.errors import InputError

_LEAST_RSA_BITS = 2048
_RSA = f"RSA of {_LEAST_RSA_BITS} bits or more"
_CURVES = {"secp256r1": "P-256", "secp384r1": "P-384", "secp521r1": "P-521"}
_OTHER_KINDS = {
    PublicKeyAlgorithmOID.ED25519: "Ed25519",
    PublicKeyAlgorithmOID.ED448: "Ed448",
    PublicKeyAlgorithmOID.RSASSA_PSS: "RSA-PSS",
}
# gRPC's BoringSSL takes fewer kinds than Python's OpenSSL, and fewer in a handshake than in a chain.
_LEAF_KEYS = (_RSA, "P-256", "P-384")
_AUTHORITY_KEYS = (*_LEAF_KEYS, "P-521", "Ed25519")


def path_from(leaf: x509.Certificate, others: Iterable[x509.Certificate]) -> list[x509.Certificate]:
    """The leaf, its issuer and so on, as far as `others` go. Of two issuers, the first counts."""
    path, others = [leaf], list(others)
    while not is_root(path[-1]):
        issuers = (each for each in others if each not in path and is_issuer(each, path[-1]))
        if (issuer := next(issuers, None)) is None:
            break
        path.append(issuer)
    return path


def is_root(certificate: x509.Certificate) -> bool:
    return certificate.issuer == certificate.subject


def is_issuer(issuer: x509.Certificate, certificate: x509.Certificate) -> bool:
    with suppress(ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm):
        certificate.verify_directly_issued_by(issuer)
        return True
    return False


def system_root(certificate: x509.Certificate) -> x509.Certificate | None:
    """The root in this machine's trust store that issued it. Public authorities' chains omit that."""
    name = certificate.issuer.public_bytes()
    for der in ssl.create_default_context().get_ca_certs(binary_form=True):
        # Only likely ones are parsed, since some old roots are malformed.
        if name in der:
            root = x509.load_der_x509_certificate(der)
            if is_root(root) and is_issuer(root, certificate):
                return root
    return None


def check_keys(path: list[x509.Certificate], what: str) -> None:
    for certificate in path:
        is_leaf = certificate is path[0]
        usable = _LEAF_KEYS if is_leaf else _AUTHORITY_KEYS
        if (kind := _kind_of_key(certificate)) not in usable:
            whose = "its key" if is_leaf else f"the key of {certificate.subject.rfc4514_string()}"
            raise InputError(
                f"clients would refuse {what}: {whose} is {kind}, and gRPC takes only "
                f"{', '.join(usable[:-1])} or {usable[-1]}"
            )


def _kind_of_key(certificate: x509.Certificate) -> str:
    if kind := _OTHER_KINDS.get(certificate.public_key_algorithm_oid):
        return kind
    with suppress(ValueError, UnsupportedAlgorithm):
        key = certificate.public_key()
        if isinstance(key, rsa.RSAPublicKey):
            return _RSA if key.key_size >= _LEAST_RSA_BITS else f"RSA of {key.key_size} bits"
        if isinstance(key, ec.EllipticCurvePublicKey):
            return _CURVES.get(key.curve.name, key.curve.name)
    return "of an unusual kind"
