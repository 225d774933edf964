"""Lets the master tell whether a worker that has left was stopped, lost or silent.

To the master, all three are a stream that ends, and gRPC hides its pings. So a worker says when it is
stopped, and says that it is alive when it has had nothing else to say. Threads do both, since the
compute loop may be busy for minutes.
"""

import os
import select
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from time import monotonic
from typing import Any

import grpc

from croupier.rpc.channels import Metadata
from croupier.v1.worker_pb2 import Presence

_QUIET_S, _LOOK_EVERY_S = 4.0, 1.0
_CALL_WITHIN_S = 2.0


class Reporter:
    """For one connection."""

    def __init__(self, stub: Any, metadata: Metadata, instance: int) -> None:
        self._stub, self._metadata, self._instance = stub, metadata, instance
        self.spoke_at = monotonic()

    def report(self, *, stopping: bool) -> None:
        self.spoke_at = monotonic()
        presence = Presence(instance=self._instance, stopping=stopping)
        with suppress(grpc.RpcError, ValueError):  # the connection has ended, as the session finds
            self._stub.Report(presence, metadata=self._metadata, timeout=_CALL_WITHIN_S)

    @contextmanager
    def reporting(self) -> Iterator[None]:
        ended = threading.Event()

        def keep_reporting() -> None:
            while not ended.wait(_LOOK_EVERY_S):
                if monotonic() - self.spoke_at > _QUIET_S:
                    self.report(stopping=False)

        threading.Thread(target=keep_reporting, daemon=True).start()
        _connected.append(self)
        try:
            yield
        finally:
            _connected.remove(self)
            ended.set()


_connected: list[Reporter] = []


def exit_when_stopped(stop: int) -> None:
    """Ends this process, with a word to the master, once that descriptor is readable."""

    def wait() -> None:
        select.select([stop], [], [])
        for reporter in list(_connected):
            reporter.report(stopping=True)
        os._exit(0)

    threading.Thread(target=wait, daemon=True).start()
