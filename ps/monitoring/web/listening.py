"""Where the master listens: the page's own port, and the gRPC address that the page advises."""

import shlex
import socket
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from typing import Any

from aiohttp import web

from croupier.errors import InputError

# To gRPC, and so on --listen, either means every address of both IPv4 and IPv6.
_EVERY_ADDRESS = ("0.0.0.0", "[::]")


def split_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not host or not port.isdecimal() or int(port) > 65535:
        raise InputError(f"--http takes HOST:PORT, as in 127.0.0.1:8080, not {address!r}")
    return host, int(port)


def site_at(runner: web.AppRunner, host: str, port: int, **options: Any) -> web.BaseSite:
    if host not in _EVERY_ADDRESS:
        return web.TCPSite(runner, host.strip("[]"), port, **options)
    both = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both else socket.AF_INET
    listener = socket.create_server(("", port), family=family, dualstack_ipv6=both)
    return web.SockSite(runner, listener, **options)


def how_to_connect(listen: str, credentials: Path) -> dict[str, str]:
    """The options for a command beside the master, and the port if other machines can reach it."""
    host, _, port = listen.rpartition(":")
    private = listen.startswith("unix:") or host == "localhost"
    with suppress(ValueError):
        private = ip_address(host.strip("[]")).is_loopback
    address = f"127.0.0.1:{port}" if host in _EVERY_ADDRESS else listen
    options = ["--address", address, "--credentials", str(credentials.absolute())]
    return {"options": shlex.join(options), "port": "" if private else port}
