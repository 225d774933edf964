"""The options of `croupier-ps`."""

import re
from dataclasses import dataclass
from pathlib import Path

from croupier.errors import InputError
from croupier.rpc.addresses import check_address


@dataclass(frozen=True)
class Settings:
    listen: str
    state_dir: Path
    http: str | None
    tls: bool
    tls_names: tuple[str, ...]
    tls_cert: Path | None
    tls_key: Path | None
    tls_ca: Path | None
    token_file: Path | None
    credentials_dir: Path | None
    shared_memory: bool
    max_dataset_bytes: int
    keep_data_hours: float
    take_over_as: str | None = None
    local: bool = False  # it serves one `croupier train`, whose own files its workers may open

    def __post_init__(self) -> None:
        check_address("--listen", self.listen)
        if self.take_over_as is not None and not re.fullmatch(r"[\w.-]{1,63}", self.take_over_as):
            wanted = "1 to 63 letters, digits, dots and dashes"
            raise InputError(f"--take-over-as takes {wanted}, not {self.take_over_as!r}")
        if not self.tls and (self.tls_names or self.tls_cert or self.tls_key or self.tls_ca):
            raise InputError("--no-tls goes with none of the --tls-* options")
        if bool(self.tls_cert) != bool(self.tls_key):
            raise InputError("--tls-cert and --tls-key go together")
        if self.tls_ca and not self.tls_cert:
            raise InputError("--tls-ca needs --tls-cert and --tls-key")

    @property
    def keys_folder(self) -> Path:
        return self.state_dir / "tls"

    @property
    def default_credentials_folder(self) -> Path:
        return self.state_dir / "credentials"

    @property
    def credentials_folder(self) -> Path:
        return self.credentials_dir or self.default_credentials_folder
