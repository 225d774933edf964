"""What a master checks before it fences another, so that a wrong option stops only the new one."""

import os
import socket
import time
from contextlib import suppress
from pathlib import Path

from croupier.errors import InputError
from croupier.rpc.addresses import check_address, host_of
from ps.security.identity import check_identity
from ps.settings import Settings

# Time for a master that is stopping to give up its ports.
_PORT_WAIT_S = 5.0


def check_options(settings: Settings) -> None:
    check_identity(settings)
    _check_port("--listen", settings.listen)
    if settings.http:
        from ps.monitoring.web.listening import split_address  # slow to import

        host, port = split_address(settings.http)
        _check_port("--http", f"[{host.strip('[]')}]:{port}" if ":" in host else f"{host}:{port}")
        if port and settings.http == settings.listen:
            raise InputError("--http and --listen need different ports")


def _check_port(option: str, address: str) -> None:
    check_address(option, address)
    deadline = time.monotonic() + _PORT_WAIT_S
    while not _can_listen(address):
        if time.monotonic() > deadline:
            raise InputError(
                f"{option}: cannot listen on {address}: it is in use, or not this machine's"
            )
        time.sleep(_PORT_WAIT_S / 50)


def _can_listen(address: str) -> bool:
    if address.startswith("unix:"):
        return os.access(Path(address.removeprefix("unix:")).parent, os.W_OK)
    host, port = host_of(address).strip("[]"), int(address.rpartition(":")[2])
    if host == "::":  # which stands for IPv4 too, and for that alone on a machine without IPv6
        host = "0.0.0.0"
    with suppress(OSError, UnicodeError):
        for family, kind, _, _, where in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM):
            with suppress(OSError), socket.socket(family, kind) as probe:
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                probe.bind(where)
                return True
    return False
