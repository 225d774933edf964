"""The master's side of flow-controlled calls. See `croupier.rpc.pacing`."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from typing import Any

import grpc

from croupier.rpc.channels import PACED_KEY
from croupier.rpc.pacing import EMPTY_FRAGMENT, TICKET_BYTES, Fragments, Window
from ps.security.guard import with_status

# Most proxies end a call that carries no data for a minute or so, and do not count pings as data.
# The silence is checked this often, so it lasts twice as long at most.
HEARTBEAT_S = 10.0


class Pacer(grpc.aio.ServerInterceptor):  # type: ignore[misc]
    """Paces the streaming calls that ask for it. Their handlers still see whole messages."""

    def __init__(self) -> None:
        self._awaited: dict[bytes, asyncio.Event] = {}

    def acknowledge(self, ticket: bytes) -> None:
        if arrived := self._awaited.get(ticket):
            arrived.set()

    async def intercept_service(
        self, continuation: Callable[[Any], Awaitable[Any]], call: Any
    ) -> Any:
        handler = await continuation(call)
        if not handler or handler.unary_unary or PACED_KEY not in dict(call.invocation_metadata):
            return handler

        async def serve(_: Any, context: Any) -> None:
            await self._serve(handler, _PacedContext(context, handler, self._awaited))

        return grpc.stream_stream_rpc_method_handler(serve)

    @with_status
    async def _serve(self, handler: Any, context: Any) -> None:
        if handler.stream_stream:
            heartbeats = asyncio.create_task(context.send_heartbeats())
            try:
                await handler.stream_stream(None, context)
            finally:
                heartbeats.cancel()
        elif handler.stream_unary:
            await context.write(await handler.stream_unary(None, context))
        elif (request := await context.read()) is not grpc.aio.EOF:
            async with aclosing(handler.unary_stream(request, context)) as replies:
                async for reply in replies:
                    await context.write(reply)


class _PacedContext:
    def __init__(self, context: Any, handler: Any, awaited: dict[bytes, asyncio.Event]) -> None:
        self._context, self._awaited = context, awaited
        self._parse = handler.request_deserializer or bytes
        self._serialise = handler.response_serializer or bytes
        self._window, self._fragments = Window(), Fragments()
        self._writing = asyncio.Lock()  # gRPC takes one write at a time
        self._has_written = self._message_begun = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    async def read(self) -> Any:
        while (frame := await self._context.read()) is not grpc.aio.EOF:
            if (message := self._fragments.take(frame)[0]) is not None:
                self._window.empty()
                return self._parse(message)
        return frame

    async def write(self, reply: Any) -> None:
        message = self._serialise(reply)
        async with self._writing:
            if self._message_begun or not self._window.admits(len(message)):
                await self._write_fragments(message)
            else:
                await self._context.write(message)
            self._has_written, self._message_begun = True, False

    async def send_heartbeats(self) -> None:
        """A worker's call is silent while it has no job, and while it computes a long step."""
        with suppress(grpc.aio.BaseError):  # the call has ended, as its handler will find
            while True:
                self._has_written = False
                await asyncio.sleep(HEARTBEAT_S)
                async with self._writing:
                    if not self._has_written:
                        self._message_begun = True
                        await self._context.write(EMPTY_FRAGMENT)

    async def _write_fragments(self, message: bytes) -> None:
        ticket = secrets.token_bytes(TICKET_BYTES)
        arrived = self._awaited[ticket] = asyncio.Event()
        try:
            for fragment, wait in self._window.cut(message, ticket):
                await self._context.write(fragment)
                if wait:
                    await arrived.wait()
                    arrived.clear()
        finally:
            del self._awaited[ticket]
