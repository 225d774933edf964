"""Receives uploads piece by piece. One that breaks off leaves nothing behind."""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any, Self, TypeVar

import grpc

from croupier import limits
from croupier.data.dataset import DatasetWriter
from croupier.errors import InputError, LimitError
from croupier.rpc.messages import description_from, rows_from_block, rows_from_plain
from croupier.v1.master_pb2 import DatasetHeader, UploadDatasetRequest
from ps.shelf import Shelf, remove

T = TypeVar("T")
SILENCE_LIMIT_S = 300.0
# Left free by uploads, so that jobs can still write their checkpoints.
_SPARE_BYTES = 1 << 20


class _Workspace:
    """A folder, and one thread for all work in it. So the clean-up of a cancelled upload comes after
    the write that was under way, and neither holds up the event loop."""

    def __init__(self, shelf: Shelf) -> None:
        self.folder = shelf.new_workspace()
        self.cleanup = ExitStack()
        self.cleanup.callback(remove, self.folder)
        self._thread = ThreadPoolExecutor(1)

    async def run(self, work: Callable[..., T], *arguments: object) -> T:
        return await asyncio.wrap_future(self._thread.submit(work, *arguments))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        cleaning = asyncio.wrap_future(self._thread.submit(self.cleanup.close))
        self._thread.shutdown(wait=False)
        await asyncio.shield(cleaning)


async def _messages(context: Any) -> AsyncIterator[Any]:
    try:
        while (
            message := await asyncio.wait_for(context.read(), SILENCE_LIMIT_S)
        ) is not grpc.aio.EOF:
            yield message
    except TimeoutError:
        raise InputError(
            f"the upload was silent for {SILENCE_LIMIT_S:.0f} s, and is discarded"
        ) from None
    # A broken call reads as an end too, but it cannot be answered.
    await context.send_initial_metadata(())
    if context.cancelled() or context.done():
        raise asyncio.CancelledError


def _check_header(header: DatasetHeader, shelf: Shelf, max_bytes: int) -> None:
    limits.check("bytes in the data set", header.expected_bytes, max_bytes)
    limits.check("features", description_from(header, 1).features, limits.FEATURES)
    if header.expected_bytes and header.expected_bytes + _SPARE_BYTES > (
        free := shelf.free_bytes()
    ):
        sizes = f"the data set takes {header.expected_bytes:,} bytes, and {free:,} are free"
        raise LimitError(f"the master's disk is too full: {sizes}")


def _append(writer: DatasetWriter, message: UploadDatasetRequest, sparse: bool) -> None:
    if message.rows:
        writer.append(rows_from_plain(message.rows, sparse, writer.rows))
    if message.HasField("block"):
        writer.append(rows_from_block(message.block, 0))


async def receive_dataset(context: Any, shelf: Shelf, max_bytes: int) -> str:
    header, sparse = None, False
    async with _Workspace(shelf) as space:
        writer = space.cleanup.enter_context(DatasetWriter(space.folder / "data", max_bytes))
        async for message in _messages(context):
            if header is None:
                header = message.header
                _check_header(header, shelf, max_bytes)
            if not writer.rows:
                sparse = header.sparse or any(row.indices for row in message.rows)
            await space.run(_append, writer, message, sparse)
        description = description_from(header or DatasetHeader(), writer.width)
        data = await space.run(writer.finish, description)
        await space.run(shelf.keep_dataset, data)
        return data.id


async def receive_attachment(context: Any, shelf: Shelf, max_bytes: int) -> str:
    digest, limit = hashlib.sha256(), min(max_bytes, limits.ATTACHMENT_BYTES)
    async with _Workspace(shelf) as space:
        path = space.folder / "file"
        file = space.cleanup.enter_context(path.open("wb"))
        async for chunk in _messages(context):
            data = chunk.data
            limits.check("bytes in the attachment", file.tell() + len(data), limit)
            digest.update(data)
            await space.run(file.write, data)
        await space.run(file.close)
        await space.run(shelf.keep_attachment, path, digest.hexdigest())
    return digest.hexdigest()
