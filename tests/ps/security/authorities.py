"""Certificates as other authorities make them: any kind of key, and chains of any length."""

from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed448, ed25519, rsa

from croupier.rpc.certificates import KeyPair

KEYS = {
    "RSA": lambda: rsa.generate_private_key(65537, 2048),
    "RSA of 1024 bits": lambda: rsa.generate_private_key(65537, 1024),
    "P-256": lambda: ec.generate_private_key(ec.SECP256R1()),
    "P-384": lambda: ec.generate_private_key(ec.SECP384R1()),
    "P-521": lambda: ec.generate_private_key(ec.SECP521R1()),
    "secp256k1": lambda: ec.generate_private_key(ec.SECP256K1()),
    "Ed25519": ed25519.Ed25519PrivateKey.generate,
    "Ed448": ed448.Ed448PrivateKey.generate,
}


def issue(name, kind="P-256", issuer=None, is_authority=False, **signing):
    key, now = KEYS[kind](), datetime.now(UTC)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    builder = x509.CertificateBuilder(
        issuer_name=issuer.certificate.subject if issuer else subject,
        subject_name=subject,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - timedelta(days=1),
        not_valid_after=now + timedelta(days=90),
    ).add_extension(x509.BasicConstraints(is_authority, None), critical=True)
    if not is_authority:
        builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName(name)]), False)
    signer = issuer.key if issuer else key
    is_edwards = isinstance(signer, ed25519.Ed25519PrivateKey | ed448.Ed448PrivateKey)
    return KeyPair(builder.sign(signer, None if is_edwards else hashes.SHA256(), **signing), key)


def three_levels():
    root = issue("Root", is_authority=True)
    middle = issue("Intermediate", issuer=root, is_authority=True)
    return issue("localhost", issuer=middle), middle, root


def tls_files(folder, chain, trusted=()):
    """The master's settings for this chain, leaf first."""
    contents = {
        "tls_cert": b"".join(each.certificate_pem for each in chain),
        "tls_key": chain[0].key_pem,
        "tls_ca": b"".join(each.certificate_pem for each in trusted),
    }
    for name, content in contents.items():
        (folder / name).write_bytes(content)
    return {name: folder / name for name, content in contents.items() if content}
