"""Receives uploads message by message.

A named upload is kept for a while after its call breaks, so that another call can resume it. An
unnamed one is deleted at once.
"""

import asyncio
import hashlib
import re
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any, TypeVar

import grpc

from croupier import limits
from croupier.data.dataset_writer import DatasetWriter
from croupier.errors import InputError, LimitError, NotFoundError
from croupier.rpc.channels import OFFSET_KEY, PACED_KEY, UPLOAD_KEY
from croupier.rpc.messages import description_from, rows_from_block, rows_from_plain
from croupier.v1.data_pb2 import Chunk
from croupier.v1.master_pb2 import DatasetHeader, UploadDatasetRequest
from ps.storage.content import ContentStore, remove

T = TypeVar("T")
SILENCE_LIMIT_S, KEPT_FOR_S = 300.0, 900.0
# Left free by uploads, so that jobs can still write their checkpoints.
_SPARE_BYTES = 1 << 20


class Upload(ABC):
    """A folder, and one thread for all work in it. So the clean-up of a cancelled upload comes after
    the write that was under way, and neither holds up the event loop.

    Several calls may feed it at once, since the master can learn late that a call has broken.
    """

    def __init__(self, store: ContentStore, max_bytes: int) -> None:
        self.messages = self.calls = 0
        self.expiry: asyncio.TimerHandle | None = None
        self._content_store, self._max_bytes = store, max_bytes
        self._folder = store.new_workspace()
        self._cleanup = ExitStack()
        self._cleanup.callback(remove, self._folder)
        self._thread = ThreadPoolExecutor(1)
        self._failure: Exception | None = None
        self._id = ""

    @abstractmethod
    def _append(self, message: Any) -> None: ...

    @abstractmethod
    def _store(self) -> str:
        """Moves the upload into the store, and returns its id."""

    @property
    def has_ended(self) -> bool:
        return bool(self._id or self._failure)

    async def _run(self, work: Callable[[], T]) -> T:
        def unless_failed() -> T:
            if self._failure:  # half of a message may have been written
                raise self._failure
            try:
                return work()
            except Exception as error:
                self._failure = error
                raise

        return await asyncio.wrap_future(self._thread.submit(unless_failed))

    async def take(self, number: int, message: Any) -> None:
        def append_if_new() -> None:
            if number == self.messages and not self._id:
                self._append(message)
                self.messages += 1

        await self._run(append_if_new)

    async def finish(self) -> str:
        def store_once() -> str:
            self._id = self._id or self._store()
            return self._id

        return await self._run(store_once)

    def close(self) -> asyncio.Future[None]:
        cleaning = asyncio.wrap_future(self._thread.submit(self._cleanup.close))
        self._thread.shutdown(wait=False)
        return cleaning


class DatasetUpload(Upload):
    def __init__(self, store: ContentStore, max_bytes: int) -> None:
        super().__init__(store, max_bytes)
        self._writer = self._cleanup.enter_context(DatasetWriter(self._folder / "data", max_bytes))
        self._header, self._sparse = DatasetHeader(), False

    def _append(self, message: UploadDatasetRequest) -> None:
        writer = self._writer
        if not self.messages:
            self._header.CopyFrom(message.header)
            _check_header(self._header, self._content_store, self._max_bytes)
        if not writer.rows:
            self._sparse = self._header.sparse or any(row.indices for row in message.rows)
        if message.rows:
            writer.append(rows_from_plain(message.rows, self._sparse, writer.rows))
        if message.HasField("block"):
            writer.append(rows_from_block(message.block, 0))

    def _store(self) -> str:
        data = self._writer.finish(description_from(self._header, self._writer.width))
        self._content_store.keep_dataset(data)
        return data.id


class AttachmentUpload(Upload):
    def __init__(self, store: ContentStore, max_bytes: int) -> None:
        super().__init__(store, min(max_bytes, limits.ATTACHMENT_BYTES))
        self._path, self._digest = self._folder / "file", hashlib.sha256()
        self._file = self._cleanup.enter_context(self._path.open("wb"))

    def _append(self, message: Chunk) -> None:
        data = message.data
        limits.check("bytes in the attachment", self._file.tell() + len(data), self._max_bytes)
        self._digest.update(data)
        self._file.write(data)

    def _store(self) -> str:
        self._file.close()
        self._content_store.keep_attachment(self._path, self._digest.hexdigest())
        return self._digest.hexdigest()


class Uploads:
    def __init__(self, store: ContentStore, max_bytes: int) -> None:
        self._content_store, self._max_bytes = store, max_bytes
        self._named: dict[str, Upload] = {}

    def messages_held(self, name: str) -> int:
        upload = self._named.get(name)
        return upload.messages if upload and not upload.has_ended else 0

    async def receive(self, kind: type[Upload], context: Any) -> str:
        """Returns the id under which the upload is stored."""
        metadata = dict(context.invocation_metadata())
        name, offset = metadata.get(UPLOAD_KEY, ""), metadata.get(OFFSET_KEY, "0")
        if not re.fullmatch("[0-9]{1,18}", offset):
            raise InputError(f"`{OFFSET_KEY}` must be a number of messages, as GetUpload gives")
        if (number := int(offset)) > (held := self.messages_held(name)):
            raise NotFoundError(f"the master holds only {held} messages of this upload")
        upload = self._join(kind, name)
        try:
            async for message in _messages(context):
                await upload.take(number, message)
                number += 1
            if number < upload.messages:
                raise InputError(f"the upload {name[:80]!r} had more messages. Choose another name")
            return await upload.finish()
        finally:
            upload.calls -= 1
            if not upload.calls and name and not upload.has_ended:
                loop = asyncio.get_running_loop()
                upload.expiry = loop.call_later(KEPT_FOR_S, self._discard, name, upload)
            elif not upload.calls:
                await asyncio.shield(self._discard(name, upload))

    def _join(self, kind: type[Upload], name: str) -> Upload:
        upload = self._named.get(name)
        if upload is None or upload.has_ended:
            upload = kind(self._content_store, self._max_bytes)
        elif not isinstance(upload, kind):
            raise InputError(f"the upload {name[:80]!r} is of another kind. Choose another name")
        if name:
            self._named[name] = upload
        if upload.expiry:
            upload.expiry.cancel()
        upload.calls += 1
        return upload

    def _discard(self, name: str, upload: Upload) -> asyncio.Future[None]:
        if self._named.get(name) is upload:
            del self._named[name]
        return upload.close()


async def _messages(context: Any) -> AsyncIterator[Any]:
    # One message of a paced call can take any time while its fragments keep coming.
    limit_s = None if PACED_KEY in dict(context.invocation_metadata()) else SILENCE_LIMIT_S
    try:
        while (message := await asyncio.wait_for(context.read(), limit_s)) is not grpc.aio.EOF:
            yield message
    except TimeoutError:
        raise InputError(f"the upload was silent for {SILENCE_LIMIT_S:.0f} s") from None
    # A broken call gives EOF too. Sending on it tells the two apart.
    await context.send_initial_metadata(())
    if context.cancelled() or context.done():
        raise asyncio.CancelledError


def _check_header(header: DatasetHeader, store: ContentStore, max_bytes: int) -> None:
    limits.check("bytes in the data set", header.expected_bytes, max_bytes)
    limits.check("features", description_from(header, 1).features, limits.FEATURES)
    needed = header.expected_bytes
    if needed and needed + _SPARE_BYTES > (free := store.free_bytes()):
        sizes = f"the data set takes {needed:,} bytes, and {free:,} are free"
        raise LimitError(f"the master's disk is too full: {sizes}")
