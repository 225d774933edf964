"""The credentials folder: all that a worker or a client needs, and no private key.

    token        the secret that every call carries
    ca.pem       the authority that signed the master's certificate
    server-name  the name to expect in that certificate, whatever address is dialled
    no-tls       in place of those two, if the master runs with --no-tls

Plaintext has a file of its own so that a half-copied folder can never send the token in the clear.
"""

import re
from dataclasses import dataclass, field
from pathlib import Path

from croupier.errors import AccessError

TOKEN, AUTHORITY, SERVER_NAME, NO_TLS = "token", "ca.pem", "server-name", "no-tls"


class MissingCredentialsError(AccessError):
    pass


@dataclass(frozen=True)
class Credentials:
    token: str = field(repr=False)
    authority: bytes | None = None  # None for plaintext
    server_name: str = ""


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
        name = (folder / SERVER_NAME).read_text().strip()
        return Credentials(token, (folder / AUTHORITY).read_bytes(), name)
    except OSError as error:
        raise MissingCredentialsError(
            f"cannot read {error.filename}: {error.strerror}. --credentials takes a copy of the "
            "folder `credentials` in the master's state folder"
        ) from None
