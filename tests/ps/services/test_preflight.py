"""A master with a wrong option does not fence a healthy one."""

import asyncio
import os
import socket

import pytest

from croupier.errors import CroupierError
from ps import server
from ps.services import preflight
from ps.settings import Settings
from tests.ps.security.test_identity import operators_files


class FencingError(Exception):
    pass


@pytest.fixture
def serve(tmp_path, monkeypatch):
    def owning(*_):
        raise FencingError

    monkeypatch.setattr(server, "owning", owning)
    monkeypatch.setattr(server.np, "seterr", lambda **_: None)
    monkeypatch.setattr(os, "umask", lambda _: None)
    monkeypatch.setattr(preflight, "_PORT_WAIT_S", 0)
    unset = "http", "tls_cert", "tls_key", "tls_ca", "token_file", "credentials_dir"
    defaults = dict.fromkeys(unset) | {"listen": "127.0.0.1:0", "state_dir": tmp_path / "state"}
    defaults |= {"tls": True, "tls_names": (), "shared_memory": False, "take_over_as": "new"}
    defaults |= {"max_dataset_bytes": 1, "keep_data_hours": 1}
    return lambda **options: asyncio.run(server.serve(Settings(**defaults | options)))


@pytest.mark.slow
def test_wrong_options_are_found_before_fencing(serve, tmp_path):
    (junk := tmp_path / "junk").write_text("short")
    good = operators_files(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        taken = f"127.0.0.1:{listener.getsockname()[1]}"
        for options in (
            *(good | {name: junk} for name in good),
            {"token_file": junk},
            {"tls_names": ("no name",)},
            {"credentials_dir": tmp_path},
            {"credentials_dir": junk / "below"},
            {"listen": taken},
            {"listen": f"unix:{tmp_path}/missing/socket"},
            {"http": taken},
            {"http": "no-port"},
        ):
            with pytest.raises((CroupierError, OSError)):
                serve(**options)
    for options in {}, good, {"http": "127.0.0.1:0"}:
        with pytest.raises(FencingError):
            serve(**options)
    assert not any(each.is_file() for each in (tmp_path / "state").rglob("*"))
