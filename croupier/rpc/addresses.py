"""Checks an address before gRPC sees it, since gRPC would take port 99999 for port 34463."""

import re

from croupier.errors import InputError

_LAST_PORT = 65535
_ADDRESS = re.compile(r"(?:dns:///)?(?P<host>\[[^\]\s]+\]|[^\s:/]+):(?P<port>[0-9]{1,5})")


def check_address(option: str, address: str) -> None:
    if address.startswith("unix:"):
        return
    found = _ADDRESS.fullmatch(address)
    if not found or int(found["port"]) > _LAST_PORT:
        raise InputError(
            f"{option} takes HOST:PORT, with a port up to {_LAST_PORT}, not {address!r}"
        )


def host_of(address: str) -> str:
    """Of an address that has been checked. A Unix socket is on this host."""
    found = None if address.startswith("unix:") else _ADDRESS.fullmatch(address)
    return found["host"].lower().removesuffix(".") if found else "localhost"
