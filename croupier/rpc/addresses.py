"""Checks an address before gRPC sees it, since gRPC would take port 99999 for port 34463."""

import re

from croupier.errors import InputError

_LAST_PORT = 65535


def check_address(option: str, address: str) -> None:
    if address.startswith("unix:"):
        return
    found = re.fullmatch(r"(?:dns:///)?(?:\[[^\]\s]+\]|[^\s:/]+):([0-9]{1,5})", address)
    if not found or int(found[1]) > _LAST_PORT:
        raise InputError(
            f"{option} takes HOST:PORT, with a port up to {_LAST_PORT}, not {address!r}"
        )
