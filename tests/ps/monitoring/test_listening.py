import asyncio
import shlex
import socket
from pathlib import Path

import pytest
import uvloop
from aiohttp import web

from ps.monitoring.web.listening import how_to_connect, site_at


def has_ipv6_loopback():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


async def reached_at(host):
    runner = web.AppRunner(web.Application())
    await runner.setup()
    await site_at(runner, host, 0).start()
    reached = []
    for address in ("127.0.0.1", "::1"):
        try:
            _, writer = await asyncio.open_connection(address, runner.addresses[0][1])
        except OSError:
            continue
        writer.close()
        reached.append(address)
    await runner.cleanup()
    return reached


@pytest.mark.skipif(not has_ipv6_loopback(), reason="needs IPv6")
@pytest.mark.parametrize(
    ("host", "reached"),
    [
        ("0.0.0.0", ["127.0.0.1", "::1"]),
        ("[::]", ["127.0.0.1", "::1"]),
        ("127.0.0.1", ["127.0.0.1"]),
        ("[::1]", ["::1"]),
    ],
)
def test_a_wildcard_is_both_ipv4_and_ipv6(host, reached):
    assert uvloop.run(reached_at(host)) == reached


@pytest.mark.parametrize("host", ["0.0.0.0", "[::]"])
def test_a_wildcard_works_without_ipv6(host, monkeypatch):
    monkeypatch.setattr(socket, "has_ipv6", False)
    assert uvloop.run(reached_at(host)) == ["127.0.0.1"]


@pytest.mark.parametrize(
    ("listen", "address", "port"),
    [
        ("127.0.0.1:7", "127.0.0.1:7", ""),
        ("localhost:7", "localhost:7", ""),
        ("[::1]:7", "[::1]:7", ""),
        ("unix:/run/a b", "unix:/run/a b", ""),
        ("0.0.0.0:7", "127.0.0.1:7", "7"),
        ("[::]:7", "127.0.0.1:7", "7"),
        ("ps.example:7", "ps.example:7", "7"),
    ],
)
def test_the_advised_options_survive_a_shell(listen, address, port):
    advice = how_to_connect(listen, folder := Path("it's $HOME"))
    wanted = ["--address", address, "--credentials", str(Path.cwd() / folder)]
    assert (shlex.split(advice["options"]), advice["port"]) == (wanted, port)
