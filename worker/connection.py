"""Keeps a worker connected to the master, which may start after it and may restart."""

import asyncio
import logging
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import grpc
import numpy as np
import uvloop

from croupier.base.environment import describe_environment
from croupier.errors import AccessError, CroupierError, StateError, UnreachableError
from croupier.rpc.channels import WORKER_PROTOCOL, call_metadata, open_channel
from croupier.rpc.credentials import read_credentials
from croupier.rpc.paced_channels import PacedChannel, PacedStream
from croupier.rpc.proxies import proxy_error
from croupier.rpc.status import FIRST_PAUSE_S, retry
from croupier.v1.worker_pb2 import Crash, FromWorker, Hello, JobProcess, ToWorker
from croupier.v1.worker_pb2_grpc import WorkersStub
from worker.activity import Activity, Death
from worker.cache import RowCache
from worker.downloads import ConnectionLostError
from worker.isolation import ForkServer
from worker.session import Resources, Session
from worker.settings import Settings
from worker.supervisor import REFUSED

_WORK = "/croupier.v1.Workers/Work"
_WELCOME_WITHIN_S = 10.0
# The call may still be open, if it was the connection for rows that broke.
_STATUS_WITHIN_S = 0.1
# What grpc.aio puts in place of the real status when a call ends during a write.
_FAILED_WRITE = 'Failed "execute_batch"'
# No warning comes sooner than this, since the master may still be starting.
_QUIET_FOR_S = 2.0
# How grpc.aio reports a call that ended while it was in use.
_ENDED = (asyncio.CancelledError, asyncio.InvalidStateError, grpc.aio.BaseError)
_LOST = (grpc.RpcError, AccessError, ConnectionLostError, TimeoutError, *_ENDED)

log = logging.getLogger(__name__)


def work_forever(settings: Settings, cache: Path, activity: Activity, death: Death | None) -> int:
    np.seterr(all="ignore")  # the master fails a job whose numbers are not finite
    rows = RowCache(cache, settings.cache_bytes)
    forks = ForkServer(partial(_work_on_job, settings, rows)) if settings.model_files else None
    hello = Hello(
        protocol=WORKER_PROTOCOL,
        name=settings.name,
        instance=settings.instance,
        environment=describe_environment(settings.device),
        crash=Crash(**asdict(death)) if death else None,
    )
    resources, address, warned = Resources(settings, rows, activity, forks), settings.address, ""

    def on_failure(error: CroupierError, waited_s: float) -> None:
        nonlocal warned
        if isinstance(error, StateError):  # an incompatible master
            raise error
        if str(error) != warned and waited_s > _QUIET_FOR_S:
            log.warning("Waiting: %s", warned := str(error))

    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as loop:

        def sleep(seconds: float) -> None:
            loop.run(asyncio.sleep(seconds))

        try:
            while True:
                retry(lambda: loop.run(_connect(resources, hello)), address, on_failure, sleep)
                log.warning("Lost the master at %s. Reconnecting", address)
                warned = ""
                sleep(FIRST_PAUSE_S)
        except StateError as error:
            log.error("%s", error)
            return REFUSED


def _work_on_job(
    settings: Settings, rows: RowCache, request: JobProcess, activity: Activity
) -> None:
    """A job's process lasts for one connection. If the job needs it again, another is started."""
    hello = Hello(protocol=WORKER_PROTOCOL, job_process=request)
    with suppress(UnreachableError, *_LOST):
        uvloop.run(_connect(Resources(settings, rows, activity), hello))


async def _connect(resources: Resources, hello: Hello) -> None:
    """Works for the master until the connection is lost. Raises if it cannot be made."""
    settings = resources.settings
    credentials = read_credentials(settings.credentials)  # anew, so a new token needs no restart
    metadata = call_metadata(credentials)
    # Rows get a connection of their own, so that a step never queues behind them.
    with open_channel(settings.address, credentials) as bulk:
        async with open_channel(settings.address, credentials, grpc.aio) as channel:
            call: Any = (
                channel.stream_stream(_WORK)(metadata=metadata)
                if settings.tethered  # its link is never slow, and a small step would feel the pacing
                else PacedStream(channel, _WORK, metadata)
            )
            welcome = await _handshake(call, hello, settings.address)
            hello.ClearField("crash")
            if hello.name:
                log.info("Connected to %s as %s", settings.address, settings.name)
            stub = WorkersStub(PacedChannel(bulk, metadata))
            with suppress(*_LOST):
                await Session(resources, call, stub, metadata).run(welcome)
            await _explain_end(call, settings.address)


async def _explain_end(call: Any, address: str) -> None:
    """A proxy's limit may end every connection at the same push, and only this line would say so."""
    with suppress(TimeoutError, *_ENDED):
        async with asyncio.timeout(_STATUS_WITHIN_S):
            status = grpc.aio.AioRpcError(await call.code(), details=await call.details())
        if error := proxy_error(status, address):
            log.warning("The connection ended: %s", error)
        elif (status.details() or "").startswith(_FAILED_WRITE):
            log.warning(
                "The connection ended during a push. If this recurs behind a proxy, lift its limit "
                "on the size of a request (in nginx, `client_max_body_size 0`)"
            )


async def _handshake(call: Any, hello: Hello, address: str) -> ToWorker:
    try:
        with suppress(*_ENDED):
            async with asyncio.timeout(_WELCOME_WITHIN_S):
                greeting = FromWorker(kind=FromWorker.HELLO, hello=hello)
                with suppress(grpc.RpcError, asyncio.InvalidStateError):  # the read gives the cause
                    await call.write(greeting.SerializeToString())
                if (welcome := await call.read()) is not grpc.aio.EOF:
                    return ToWorker.FromString(welcome)
    except TimeoutError:
        raise UnreachableError(f"no master answers at the address {address}") from None
    raise UnreachableError("the master ended the connection")
