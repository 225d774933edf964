"""The options of `croupier-worker`."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Settings:
    address: str
    credentials: Path
    name: str
    shared_memory: bool
    cache_bytes: int
    model_files: tuple[Path, ...]
    device: str
