"""The workers' API. protos/croupier/v1/worker.proto is its reference."""

import asyncio
import io
import logging
import os
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from time import monotonic
from typing import Any

import grpc
import numpy as np
from google.protobuf.message_factory import GetMessageClass

from croupier.base.arrays import Array
from croupier.data.dataset import DamagedRowsError
from croupier.errors import InputError, NotFoundError, StateError
from croupier.rpc.channels import WORKER_PROTOCOL
from croupier.rpc.frames import Assembler
from croupier.rpc.messages import block_message, chunks
from croupier.rpc.segments import Segment
from croupier.v1 import worker_pb2 as api
from croupier.v1.data_pb2 import Chunk, RowBlock
from croupier.v1.worker_pb2_grpc import WorkersServicer
from ps.driver.host import Outbox
from ps.driver.running_job import RunningJob
from ps.jobs.master import Master
from ps.jobs.runner import Runner
from ps.security.guard import with_status
from ps.services.clients import file_chunks

# A live worker reports every 5 s, and gRPC gives up on a silent one after 10 s.
_SILENT_S = 8.0

log = logging.getLogger(__name__)


@dataclass
class _Contact:
    """What the master has last heard of a worker."""

    heard_at: float = field(default_factory=monotonic)
    stopping: bool = False

    def how_it_left(self, master_is_stopping: bool) -> str:
        if self.stopping:
            return "it was stopped"
        if master_is_stopping:
            return "the master is stopping"
        if (quiet_s := monotonic() - self.heard_at) > _SILENT_S:
            return f"it was silent for {quiet_s:.0f} s, as when frozen or cut off"
        return "its connection was lost, as when it is killed"


def add_worker_service(master: Master, server: Any, stopping: asyncio.Event) -> None:
    service = WorkerService(master, stopping)
    # Not the generated registration, because `Work` reads and writes frames as bytes.
    handlers = {"Work": grpc.stream_stream_rpc_method_handler(service.Work)}
    descriptor = api.DESCRIPTOR.services_by_name["Workers"]
    for method in descriptor.methods:
        if not method.client_streaming:
            request, reply = GetMessageClass(method.input_type), GetMessageClass(method.output_type)
            handler = (
                grpc.unary_stream_rpc_method_handler
                if method.server_streaming
                else grpc.unary_unary_rpc_method_handler
            )
            handlers[method.name] = handler(
                getattr(service, method.name), request.FromString, reply.SerializeToString
            )
    server.add_generic_rpc_handlers(
        [grpc.method_handlers_generic_handler(descriptor.full_name, handlers)]
    )


class WorkerService(WorkersServicer):
    def __init__(self, master: Master, stopping: asyncio.Event) -> None:
        self._master, self._stopping = master, stopping
        self._contacts: dict[int, _Contact] = {}  # by instance
        self._welcome = api.ToWorker(kind=api.ToWorker.WELCOME)
        if master.settings.shared_memory:
            with suppress(OSError):
                self._probe = Segment(0)
                self._welcome.probe.CopyFrom(self._probe.message)
                self._welcome.datasets_fd = os.open(
                    master.settings.state_dir / "datasets", os.O_RDONLY
                )

    @with_status
    async def Work(self, _: Any, context: Any) -> None:
        if (frame := await context.read()) is grpc.aio.EOF:
            return
        first = api.FromWorker.FromString(frame)
        if first.hello.protocol != WORKER_PROTOCOL:
            raise StateError(
                f"incompatible versions: the master speaks worker protocol {WORKER_PROTOCOL} and "
                f"this worker {first.hello.protocol}. Run the same release of Croupier on both"
            )
        # A worker is expelled for what any of its streams says, so this one may be waiting to read.
        driver, welcome = self._master.driver, api.ToWorker()
        outbox = Outbox(context.write, lambda: reader.cancel())
        welcome.CopyFrom(self._welcome)
        contact = _Contact()
        if not first.hello.HasField("job_process"):
            worker_id = driver.joined(first.hello, outbox, welcome)
            self._contacts[first.hello.instance] = contact
            leave = partial(self._leave, worker_id, first.hello.instance, contact)
        elif driver.attach(process := first.hello.job_process, outbox, welcome):
            worker_id, leave = process.worker, partial(driver.detach, process, outbox)
        else:
            return
        writer = asyncio.create_task(outbox.drain_forever())
        reader = asyncio.create_task(self._read(context, worker_id, outbox, contact))
        try:
            await reader
        except asyncio.CancelledError:
            if not outbox.expelled:
                raise
        finally:
            leave()
            writer.cancel()
            await asyncio.gather(writer, return_exceptions=True)
        if outbox.expelled:
            log.warning("Worker %s was dropped: %s", first.hello.name, outbox.expelled)
            raise InputError(outbox.expelled)

    def _leave(self, worker_id: int, instance: int, contact: _Contact) -> None:
        if self._contacts.get(instance) is contact:  # or it has connected again already
            del self._contacts[instance]
        self._master.driver.left(worker_id, contact.how_it_left(self._stopping.is_set()))

    @with_status
    async def Report(self, request: api.Presence, _: Any) -> api.Noted:
        if contact := self._contacts.get(request.instance):
            contact.heard_at = monotonic()
            contact.stopping |= request.stopping
        return api.Noted()

    async def _read(self, context: Any, worker_id: int, outbox: Outbox, contact: _Contact) -> None:
        driver, assembler = self._master.driver, Assembler(api.FromWorker)
        while (frame := await context.read()) is not grpc.aio.EOF:
            contact.heard_at = monotonic()
            if outbox.superseded:
                return
            try:
                whole = assembler.take(frame)
            except MemoryError as error:
                driver.received(worker_id, assembler.unfinished or api.FromWorker(), error)
                return
            if whole:
                driver.received(worker_id, *whole)
                del whole

    def _find(self, handle: int) -> tuple[RunningJob, Runner]:
        if (job := self._master.driver.jobs.get(handle)) is None:
            raise NotFoundError("the job has closed")
        return job, self._master.runners[job.name]

    @with_status
    async def FetchPlan(self, request: api.JobHandle, _: Any) -> AsyncIterator[Chunk]:
        async for chunk in file_chunks(self._find(request.job)[1].folder.plan_file):
            yield chunk

    @with_status
    async def FetchRows(self, request: api.FetchRowsRequest, _: Any) -> AsyncIterator[RowBlock]:
        job, runner = self._find(request.job)
        if (data := runner.datasets.get(request.split)) is None:
            raise InputError("the job has no such data")
        blocks = map(block_message, data.pieces(_row_numbers(request.rows, len(data))))
        try:
            while block := await asyncio.to_thread(next, blocks, None):
                job.training.record.bytes_moved += block.ByteSize()
                yield block
        except (DamagedRowsError, MemoryError) as error:
            self._master.driver.end(job, error)
            raise NotFoundError("the job has closed") from None

    @with_status
    async def FetchSequence(
        self, request: api.FetchSequenceRequest, _: Any
    ) -> AsyncIterator[Chunk]:
        try:
            sequence = self._find(request.job)[0].training.sequences(request.epoch)
        except LookupError:
            raise NotFoundError(f"the master holds no sequence for epoch {request.epoch}") from None
        for chunk in chunks(io.BytesIO(sequence.data)):
            yield chunk


def _row_numbers(numbers: bytes, below: int) -> Array | None:
    if not numbers:
        return None
    if len(numbers) % 4 or (rows := np.frombuffer(numbers, np.uint32)).max() >= below:
        raise InputError(f"`rows` must be uint32 numbers below {below}")
    return rows
