"""Where in the state folder the master keeps its identity."""

from pathlib import Path

from ps.settings import Settings


def keys_folder(settings: Settings) -> Path:
    return settings.state_dir / "tls"


def default_credentials_folder(settings: Settings) -> Path:
    return settings.state_dir / "credentials"
