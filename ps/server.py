"""Starts the master's services, and stops them on a signal or when another master takes over."""

import asyncio
import logging
import os
import signal
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import grpc
import numpy as np
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from croupier.errors import InputError
from croupier.rpc.channels import SERVER_OPTIONS
from croupier.v1 import master_pb2
from croupier.v1.master_pb2_grpc import add_MasterServicer_to_server
from ps.jobs.master import Master
from ps.monitoring.monitor import Monitor
from ps.security.guard import TokenInterceptor
from ps.security.identity import Identity, establish_identity, identity_paths
from ps.services.clients import ClientService
from ps.services.pacing import Pacer
from ps.services.preflight import check_options
from ps.services.workers import add_worker_service
from ps.settings import Settings
from ps.storage.ownership import owning

_SERVICE = master_pb2.DESCRIPTOR.services_by_name["Master"].full_name

log = logging.getLogger(__name__)


async def serve(settings: Settings) -> None:
    np.seterr(all="ignore")  # NaN and infinity fail their job, with a clearer message
    loop, stopping = asyncio.get_running_loop(), asyncio.Event()
    stop = partial(loop.call_soon_threadsafe, stopping.set)
    os.umask(0o077)  # the state folder may be there already, and open to all
    settings.state_dir.mkdir(parents=True, exist_ok=True)
    if settings.take_over_as:
        check_options(settings)
    async with AsyncExitStack() as stack:
        # This may wait, and a signal must end the wait. So the handlers come after it.
        own_folder = stack.enter_context(
            owning(settings.state_dir, settings.take_over_as, stop, identity_paths(settings))
        )
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, stopping.set)
        identity = establish_identity(settings)
        master = Master(replace(settings, state_dir=own_folder))
        monitor, pacer = Monitor(master), Pacer()
        server = grpc.aio.server(
            interceptors=[TokenInterceptor(identity.token), pacer], options=SERVER_OPTIONS
        )
        add_MasterServicer_to_server(ClientService(monitor, pacer), server)
        add_worker_service(master, server, stopping)
        checks = health.aio.HealthServicer()
        health_pb2_grpc.add_HealthServicer_to_server(checks, server)
        await checks.set(_SERVICE, health_pb2.HealthCheckResponse.SERVING)
        services = [_SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME]
        reflection.enable_server_reflection(services, server)
        address = _bind(server, settings.listen, identity)
        if settings.http:
            from ps.monitoring.web import serve_page  # slow to import, so before any job runs
        # The port opens last, so that a master which answers a health check has its jobs back.
        master.start()
        await server.start()
        stack.push_async_callback(server.stop, 0)
        # These run last to first. A worker that the master hangs up on has not left the cluster.
        stack.callback(master.driver.listeners.clear)
        stack.push_async_callback(master.stop)
        stack.push_async_callback(checks.enter_graceful_shutdown)
        stack.callback(asyncio.create_task(master.prune_forever()).cancel)
        stack.callback(asyncio.create_task(monitor.read_forever()).cancel)
        log.info("Listening on %s, %s TLS", address, "with" if settings.tls else "without")
        if settings.http:
            page = serve_page(settings.http, identity, monitor, replace(settings, listen=address))
            await stack.enter_async_context(page)
        await stopping.wait()
        log.info("Stopping")


def _bind(server: Any, address: str, identity: Identity) -> str:
    """Returns the address, with the port that 0 stood for."""
    try:
        if identity.key_file and identity.certificate_file:
            pair = identity.key_file.read_bytes(), identity.certificate_file.read_bytes()
            port = server.add_secure_port(address, grpc.ssl_server_credentials([pair]))
        else:
            port = server.add_insecure_port(address)
    except RuntimeError:
        raise InputError(
            f"cannot listen on {address}: it is in use, or not this machine's"
        ) from None
    return f"{address[:-2]}:{port}" if address.endswith(":0") else address
