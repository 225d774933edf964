"""The options of `croupier-ps`."""

from dataclasses import dataclass
from pathlib import Path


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
