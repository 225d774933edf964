"""The client's and the worker's side of flow-controlled calls. See `croupier.rpc.pacing`."""

from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, Self

import grpc

from croupier.rpc.channels import PACED_KEY, Metadata
from croupier.rpc.pacing import NO_TICKET, Fragments, Window
from croupier.v1.master_pb2 import Ticket
from croupier.v1.master_pb2_grpc import MasterStub

_PACED = (PACED_KEY, "1")


def _acknowledger(channel: Any, metadata: Metadata) -> Callable[[bytes], Any]:
    method = MasterStub(channel).Acknowledge
    return lambda ticket: method(Ticket(value=ticket), metadata=metadata)


class PacedChannel:
    """Stands in for a blocking channel under a generated stub. It paces uploads and downloads."""

    def __init__(self, channel: Any, metadata: Metadata) -> None:
        self._channel, self._acknowledge = channel, _acknowledger(channel, metadata)
        self.unary_unary, self.stream_stream = channel.unary_unary, channel.stream_stream

    def unary_stream(self, path: str, **codecs: Any) -> Callable[..., Any]:
        return lambda request, metadata: self._call(path, [request], metadata, codecs)

    def stream_unary(self, path: str, **codecs: Any) -> Callable[..., Any]:
        def call(requests: Iterable[Any], metadata: Metadata) -> Any:
            (reply,) = self._call(path, requests, metadata, codecs)
            return reply

        return call

    def _call(
        self, path: str, requests: Iterable[Any], metadata: Metadata, codecs: dict[str, Any]
    ) -> "_Replies":
        frames = self._frames(map(codecs["request_serializer"], requests))
        call = self._channel.stream_stream(path)(frames, metadata=(*metadata, _PACED))
        return _Replies(call, codecs["response_deserializer"], self._acknowledge)

    def _frames(self, messages: Iterable[bytes]) -> Iterator[bytes]:
        window = Window()
        for message in messages:
            if window.admits(len(message)):
                yield message
                continue
            for fragment, wait in window.cut(message, NO_TICKET):
                yield fragment
                if wait:
                    # If the connection has broken or been closed, the call fails too and says so.
                    with suppress(grpc.RpcError, ValueError):
                        self._acknowledge(NO_TICKET)


class _Replies:
    def __init__(
        self, call: Any, parse: Callable[[bytes], Any], acknowledge: Callable[[bytes], object]
    ) -> None:
        self.cancel, self.initial_metadata = call.cancel, call.initial_metadata
        self._call, self._parse, self._acknowledge = call, parse, acknowledge
        self._fragments = Fragments()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        while True:
            message, ticket = self._fragments.take(next(self._call))
            if message is not None:
                return self._parse(message)
            with suppress(ValueError):  # the channel has been closed, as the next read will say
                self._acknowledge(ticket)

    def __del__(self) -> None:
        self.cancel()  # or the master would wait for a reader that has gone


class PacedStream:
    """A call of `grpc.aio` that reads and writes bytes, each in answer to the other."""

    def __init__(self, channel: Any, path: str, metadata: Metadata) -> None:
        self._call = call = channel.stream_stream(path)(metadata=(*metadata, _PACED))
        self._acknowledge = _acknowledger(channel, metadata)
        self._window, self._fragments = Window(), Fragments()
        self.cancel, self.code, self.details = call.cancel, call.code, call.details

    async def read(self) -> Any:
        while (frame := await self._call.read()) is not grpc.aio.EOF:
            message, ticket = self._fragments.take(frame)
            if message is not None:
                self._window.empty()
                return message
            if ticket != NO_TICKET:  # a heartbeat has none
                await self._acknowledge(ticket)
        return frame

    def write(self, message: bytes) -> Awaitable[None]:
        admitted = self._window.admits(len(message))
        return self._call.write(message) if admitted else self._write_fragments(message)

    async def _write_fragments(self, message: bytes) -> None:
        for fragment, wait in self._window.cut(message, NO_TICKET):
            await self._call.write(fragment)
            if wait:
                await self._acknowledge(NO_TICKET)
