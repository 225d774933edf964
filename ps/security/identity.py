"""The master's token and certificate, and the credentials folder that it makes of them."""

import logging
from dataclasses import dataclass, field
from pathlib import Path

from croupier.errors import InputError
from croupier.rpc.credentials import TOKEN, Credentials, new_token, read_token, write_credentials
from ps.settings import Settings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Identity:
    token: str = field(repr=False)
    # PEM files, which may be one and the same. None under --no-tls.
    certificate_file: Path | None = None
    key_file: Path | None = None


def establish_identity(settings: Settings) -> Identity:
    folder = settings.credentials_dir or settings.state_dir / "credentials"
    for private in (settings.state_dir / "tls", settings.tls_key):
        if private and private.resolve().is_relative_to(folder.resolve()):
            raise InputError(
                f"the credentials folder {folder} is handed to others, so it must not hold {private}"
            )
    token_file = settings.token_file or folder / TOKEN
    if settings.token_file or token_file.exists():
        token = read_token(token_file)
    else:
        token = new_token()
        log.info("Made a token. Workers and clients need a copy of %s", folder)
    if not settings.tls:
        write_credentials(folder, Credentials(token))
        return Identity(token)
    from ps.security import tls  # slow to import, and a local cluster does without

    served = (tls.operators_certificate if settings.tls_cert else tls.own_certificate)(settings)
    shared = Credentials(token, served.authority, served.server_name, served.other_names)
    write_credentials(folder, shared)
    return Identity(token, served.certificate_file, served.key_file)
