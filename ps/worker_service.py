"""The workers' API. protos/croupier/v1/worker.proto is its reference."""

import asyncio
import io
import logging
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from typing import Any

import grpc
import numpy as np
from google.protobuf.message_factory import GetMessageClass

from croupier.data.dataset import PIECE_BYTES, Dataset
from croupier.data.rows import Rows
from croupier.errors import InputError, NotFoundError, StateError
from croupier.rpc.channels import WORKER_PROTOCOL
from croupier.rpc.frames import Assembler, frames
from croupier.rpc.messages import block_message, chunks
from croupier.rpc.segments import Segment
from croupier.v1 import worker_pb2 as api
from croupier.v1.data_pb2 import Chunk, RowBlock
from croupier.v1.worker_pb2_grpc import WorkersServicer
from ps.client_service import file_chunks
from ps.driver import Outbox
from ps.guard import with_status
from ps.machine.state import Job
from ps.master import Master
from ps.runner import Runner

log = logging.getLogger(__name__)


def add_worker_service(master: Master, server: Any) -> None:
    service = WorkerService(master)
    # Not the generated registration, because `Work` reads and writes frames as bytes.
    handlers = {"Work": grpc.stream_stream_rpc_method_handler(service.Work)}
    descriptor = api.DESCRIPTOR.services_by_name["Workers"]
    for method in descriptor.methods:
        if not method.client_streaming:
            request, reply = GetMessageClass(method.input_type), GetMessageClass(method.output_type)
            handlers[method.name] = grpc.unary_stream_rpc_method_handler(
                getattr(service, method.name), request.FromString, reply.SerializeToString
            )
    server.add_generic_rpc_handlers(
        [grpc.method_handlers_generic_handler(descriptor.full_name, handlers)]
    )


class WorkerService(WorkersServicer):
    def __init__(self, master: Master) -> None:
        self._master = master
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
        driver, outbox = self._master.driver, Outbox(context.write)
        assembler = Assembler(api.FromWorker)
        outbox.put(frames(self._welcome, ()))
        worker_id = driver.joined(first.hello, outbox)
        writer = asyncio.create_task(outbox.drain_forever())
        try:
            while not outbox.expelled and (frame := await context.read()) is not grpc.aio.EOF:
                if whole := assembler.take(frame):
                    driver.received(worker_id, *whole)
                    del whole
        finally:
            driver.left(worker_id)
            writer.cancel()
            await asyncio.gather(writer, return_exceptions=True)
        if outbox.expelled:
            log.warning("Worker %s was dropped: %s", first.hello.name, outbox.expelled)
            raise InputError(outbox.expelled)

    def _find(self, handle: int) -> tuple[Job, Runner]:
        if (job := self._master.driver.coordinator.jobs.get(handle)) is None:
            raise NotFoundError("the job has closed")
        return job, self._master.runners[job.name]

    @with_status
    async def FetchPlan(self, request: api.JobHandle, _: Any) -> AsyncIterator[Chunk]:
        async for chunk in file_chunks(self._find(request.job)[1].folder.plan_file):
            yield chunk

    @with_status
    async def FetchRows(self, request: api.FetchRowsRequest, _: Any) -> AsyncIterator[RowBlock]:
        job, runner = self._find(request.job)
        if request.test >= len(runner.datasets):
            raise InputError("the job has no test data")
        data = runner.datasets[request.test]
        blocks = map(block_message, _picked(data, request.rows) if request.rows else data.pieces())
        while block := await asyncio.to_thread(next, blocks, None):
            job.training.ledger.bytes_moved += block.ByteSize()
            yield block

    @with_status
    async def FetchSequence(
        self, request: api.FetchSequenceRequest, _: Any
    ) -> AsyncIterator[Chunk]:
        try:
            sequence = self._find(request.job)[0].training.sequence(request.epoch)
        except LookupError:
            raise NotFoundError(f"the master holds no sequence for epoch {request.epoch}") from None
        for chunk in chunks(io.BytesIO(sequence.data)):
            yield chunk


def _picked(data: Dataset, numbers: bytes) -> Iterator[Rows]:
    rows = np.frombuffer(numbers, np.uint32, len(numbers) // 4)
    if len(numbers) % 4 or rows.max() >= len(data):
        raise InputError(f"`rows` must be uint32 numbers below {len(data)}")
    rows_at_once = max(1, PIECE_BYTES * len(data) // data.rows.nbytes)
    for start in range(0, len(rows), rows_at_once):
        yield data.rows[rows[start : start + rows_at_once]]
