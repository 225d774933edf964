"""The master's token and certificate, and the credentials folder that it makes of them."""

import secrets
from dataclasses import dataclass, field
from pathlib import Path

from croupier.errors import InputError
from croupier.rpc.credentials import NO_TLS, TOKEN, read_token
from croupier.tensorfile import replacing
from ps.settings import Settings


@dataclass(frozen=True)
class Identity:
    token: str = field(repr=False)
    # PEM files. None under --no-tls.
    certificate_file: Path | None = None
    key_file: Path | None = None


def establish_identity(settings: Settings) -> Identity:
    if settings.tls:
        raise InputError("TLS is not available yet: pass --no-tls")
    folder = settings.credentials_dir or settings.state_dir / "credentials"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    (folder / NO_TLS).touch()
    if not (folder / TOKEN).exists():
        with replacing(folder / TOKEN) as partial:
            partial.touch(0o600)
            partial.write_text(secrets.token_urlsafe(32))
    return Identity(read_token(folder / TOKEN))
