"""The master's token and certificate, and the credentials folder that it makes of them."""

import logging
import os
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


def identity_paths(settings: Settings) -> list[Path]:
    """Every file and folder that may hold a part of it."""
    given = settings.tls_cert, settings.tls_key, settings.tls_ca, settings.token_file
    paths = [
        settings.keys_folder,
        settings.default_credentials_folder,
        settings.credentials_dir,
        *given,
    ]
    if settings.tls_cert:
        from croupier.rpc.certificates import RENEWAL_FILE  # slow to import

        paths.append(settings.tls_cert.with_name(RENEWAL_FILE))
    return [each for each in paths if each]


def check_identity(settings: Settings) -> None:
    """Raises what `establish_identity` would of the options, and changes no file that is in use."""
    folder = _credentials_folder(settings)
    _existing_token(settings, folder)
    if settings.tls:
        from ps.security import tls

        tls.check_certificate(settings)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not (folder / TOKEN).exists() and not os.access(folder, os.W_OK):
        raise InputError(f"cannot write to the credentials folder {folder}")


def _credentials_folder(settings: Settings) -> Path:
    folder = settings.credentials_folder
    for private in (settings.keys_folder, settings.tls_key):
        if private and private.resolve().is_relative_to(folder.resolve()):
            raise InputError(
                f"the credentials folder {folder} is handed to others, so it must not hold {private}"
            )
    return folder


def _existing_token(settings: Settings, folder: Path) -> str | None:
    file = settings.token_file or folder / TOKEN
    return read_token(file) if settings.token_file or file.exists() else None


def establish_identity(settings: Settings) -> Identity:
    folder = _credentials_folder(settings)
    if not (token := _existing_token(settings, folder)):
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
