"""The credentials folder: all that a worker or a client needs, and no private key.

    token        the secret that every call carries
    ca.pem       the authority that signed the master's certificate
    server-name  the name to expect in that certificate. Without this file, the host that is dialled
    other-names  if it has any, its further host names: one that is dialled is also the one expected
    no-tls       in place of those three, if the master runs with --no-tls

Plaintext has a file of its own so that a half-copied folder can never send the token in the clear.
"""

import re
import secrets
from dataclasses import dataclass, field
from pathlib import Path

from croupier.base.tensorfile import replacing
from croupier.errors import AccessError

TOKEN, AUTHORITY, NO_TLS = "token", "ca.pem", "no-tls"
SERVER_NAME, OTHER_NAMES = "server-name", "other-names"


class MissingCredentialsError(AccessError):
    pass


@dataclass(frozen=True)
class Credentials:
    token: str = field(repr=False)
    authority: bytes | None = None  # None for plaintext
    server_name: str | None = None
    other_names: tuple[str, ...] = ()

    def name_to_expect(self, host: str) -> str:
        """The dialled host wherever the certificate allows, since a proxy may route by this name."""
        wildcard = "*." + host.partition(".")[2]
        if self.server_name is None or host in self.other_names or wildcard in self.other_names:
            return host
        return self.server_name


def new_token() -> str:
    return secrets.token_urlsafe(32)


def read_token(path: Path) -> str:
    token = path.read_bytes().strip()
    if not re.fullmatch(rb"[!-~]{16,1000}", token):
        raise AccessError(f"{path} must hold one token of 16 to 1,000 visible ASCII characters")
    return token.decode()


def read_credentials(folder: Path) -> Credentials:
    try:
        token = read_token(folder / TOKEN)
        if (folder / NO_TLS).exists() and not (folder / AUTHORITY).exists():
            return Credentials(token)
        authority = (folder / AUTHORITY).read_bytes()
        name, others = _read_optional(folder / SERVER_NAME), _read_optional(folder / OTHER_NAMES)
    except OSError as error:
        raise MissingCredentialsError(
            f"cannot read {error.filename}: {error.strerror}. --credentials takes a copy of the "
            "folder `credentials` in the master's state folder"
        ) from None
    if b"-----END CERTIFICATE-----" not in authority:
        raise AccessError(f"{folder / AUTHORITY} holds no certificate in PEM")
    if name is not None and not re.fullmatch("[!-~]{1,253}", name):
        raise AccessError(f"{folder / SERVER_NAME} must hold one name from the certificate")
    return Credentials(token, authority, name, tuple((others or "").lower().split()))


def _read_optional(path: Path) -> str | None:
    try:
        return path.read_text(errors="replace").strip()
    except FileNotFoundError:
        return None


def credential_files(credentials: Credentials) -> dict[str, bytes]:
    """The token is last: whoever waits for it then finds the rest."""
    token = {TOKEN: credentials.token.encode()}
    if credentials.authority is None:
        return {NO_TLS: b""} | token
    files = {}
    if credentials.other_names:
        files[OTHER_NAMES] = "\n".join(credentials.other_names).encode()
    if credentials.server_name is not None:
        files[SERVER_NAME] = credentials.server_name.encode()
    return files | {AUTHORITY: credentials.authority} | token


def write_credentials(folder: Path, credentials: Credentials) -> None:
    """Leaves a file that is right already as it is, with any mode that the operator gave it."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    files = credential_files(credentials)
    for name in (AUTHORITY, SERVER_NAME, OTHER_NAMES, NO_TLS):
        if name not in files:
            (folder / name).unlink(missing_ok=True)
    for name, content in files.items():
        path = folder / name
        if not path.exists() or path.read_bytes().strip() != content.strip():
            write_private(path, content)


def write_private(path: Path, content: bytes) -> None:
    with replacing(path) as partial:
        partial.unlink(missing_ok=True)
        partial.touch(0o600)
        partial.write_bytes(content)
