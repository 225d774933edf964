"""A silent worker's call carries data, which changes none of its messages."""

import asyncio

import grpc

from croupier.rpc.channels import PACED_KEY, open_channel
from croupier.rpc.credentials import Credentials
from croupier.rpc.paced_channels import PacedStream
from croupier.rpc.pacing import EMPTY_FRAGMENT
from ps.services import pacing

PATH = "/test/Echo"


def run_against_echo(use, monkeypatch):
    monkeypatch.setattr(pacing, "HEARTBEAT_S", 0.001)

    async def echo(_, context):
        while (message := await context.read()) is not grpc.aio.EOF:
            await asyncio.sleep(0.001 * (message[-1] % 5))
            await context.write(message)

    async def run():
        server = grpc.aio.server(interceptors=[pacing.Pacer()])
        handlers = {"Echo": grpc.stream_stream_rpc_method_handler(echo)}
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("test", handlers)])
        address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
        await server.start()
        try:
            async with open_channel(address, Credentials(""), grpc.aio) as channel:
                await use(channel)
        finally:
            await server.stop(0)

    asyncio.run(run())


def test_heartbeats_are_the_first_fragments_of_the_next_message(monkeypatch):
    async def use(channel):
        call = channel.stream_stream(PATH)(metadata=[(PACED_KEY, "1")])
        assert [await call.read(), await call.read()] == [EMPTY_FRAGMENT] * 2
        await call.write(b"hello")
        while (frame := await call.read()) == EMPTY_FRAGMENT:
            pass
        assert frame == b"\1hello"

    run_against_echo(use, monkeypatch)


def test_a_worker_reads_only_the_messages(monkeypatch):
    async def use(channel):
        call = PacedStream(channel, PATH, ())
        for number in range(30):
            await call.write(message := b"\x0a" + bytes([number]))
            assert await call.read() == message

    run_against_echo(use, monkeypatch)
