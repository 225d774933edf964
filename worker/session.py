"""One connection to the master, from its HELLO to its end."""

import asyncio
import logging
import sys
import traceback
from concurrent.futures import Executor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import grpc
import numpy as np
from threadpoolctl import threadpool_limits

from croupier.errors import CroupierError
from croupier.models.base import Equipment, ModelUnavailableError
from croupier.models.catalog import make_model
from croupier.rpc.channels import Metadata
from croupier.rpc.frames import Assembler, Payload, frames
from croupier.rpc.segments import attach
from croupier.step.calculator import Calculator
from croupier.v1.worker_pb2 import FromWorker, Ready, ToWorker
from worker.cache import RowCache
from worker.desk import Answer, Desk
from worker.settings import Settings
from worker.sources import DealtRows, whole_data
from worker.supervisor import Trail
from worker.supply import OvertakenError, Supply, SupplyError

_TRACEBACK_CHARACTERS = 20_000

log = logging.getLogger(__name__)


@dataclass
class Workshop:
    """What outlives a connection."""

    settings: Settings
    cache: RowCache
    trail: Trail
    # Jobs load off the compute loop, so that a large download holds up no job that is running.
    loader: Executor
    fetcher: Executor
    threads: int = 1


class Session:
    def __init__(self, workshop: Workshop, call: Any, stub: Any, metadata: Metadata) -> None:
        self._workshop = workshop
        self._call = call
        self._stub = stub
        self._metadata = metadata
        self._desks: dict[int, Desk] = {}
        self._loading: dict[int, asyncio.Task[None]] = {}
        self._writing = asyncio.Lock()
        # Set once the master has proved to be on this host.
        self._masters_datasets: Path | None = None

    async def run(self, welcome: ToWorker) -> None:
        if self._workshop.settings.shared_memory and welcome.HasField("probe"):
            try:
                attach(welcome.probe, writable=True)
                self._masters_datasets = Path(f"/proc/{welcome.probe.pid}/fd/{welcome.datasets_fd}")
            except OSError:
                pass  # another host, so gRPC carries the tensors
        assembler, trail = Assembler(ToWorker), self._workshop.trail
        try:
            while (frame := await self._call.read()) is not grpc.aio.EOF:
                if (whole := assembler.take(frame)) is None:
                    continue
                message = whole[0]
                if message.kind == ToWorker.OPEN:
                    self._loading[message.job] = asyncio.create_task(self._open(message))
                elif message.kind == ToWorker.CLOSE:
                    self._close(message.job)
                else:
                    await self._send(*self._answer(*whole))
                    self._desks[message.job].work_ahead()
                    trail.mark(Trail.COMPUTING)
                del whole
        finally:
            trail.mark(Trail.COMPUTING)
            for job in [*self._loading, *self._desks]:
                self._close(job)

    def _close(self, job: int) -> None:
        self._desks.pop(job, None)
        if loading := self._loading.pop(job, None):
            loading.cancel()

    async def _send(self, message: FromWorker, parts: list[Any]) -> None:
        async with self._writing:
            for frame in frames(message, parts):
                await self._call.write(frame)

    def _answer(self, task: ToWorker, payload: Payload) -> Answer:
        workshop, desk = self._workshop, self._desks[task.job]
        if desk.plan.spec.threads != workshop.threads:
            workshop.threads = desk.plan.spec.threads
            threadpool_limits(workshop.threads)
        workshop.trail.mark(Trail.COMPUTING, task.job, task.step, task.kind, desk.lone_shard(task))
        try:
            return desk.answer(task, payload)
        except SupplyError:
            raise
        except (Exception, SystemExit) as error:
            if not isinstance(error, OvertakenError):
                log.warning("Step %d raised %r", task.step, error)
            return FromWorker(
                kind=FromWorker.ERROR, job=task.job, ticket=task.ticket, text=_traceback()
            ), []

    async def _open(self, opening: ToWorker) -> None:
        reply = FromWorker(kind=FromWorker.READY, job=opening.job)
        try:
            loop = asyncio.get_running_loop()
            self._desks[opening.job], ready = await loop.run_in_executor(
                self._workshop.loader, self._load, opening
            )
            reply.ready.CopyFrom(ready)
        except OvertakenError:
            return
        except SupplyError:
            self._call.cancel()
            return
        except (ModelUnavailableError, OSError, MemoryError) as error:
            reply.kind, reply.text = FromWorker.UNABLE, str(error) or "not enough memory"
        except Exception:
            reply.kind, reply.text = FromWorker.BROKEN, _traceback()
        if reply.text:
            log.warning("Cannot take a job: %s", reply.text)
        del self._loading[opening.job]  # from here on, a CLOSE must not break off a write
        try:
            await self._send(reply, [])
        except (grpc.RpcError, asyncio.InvalidStateError):
            return  # the compute loop finds the connection broken too

    def _load(self, opening: ToWorker) -> tuple[Desk, Ready]:
        workshop, settings = self._workshop, self._workshop.settings
        supply = Supply(self._stub, self._metadata, opening.job)
        workshop.trail.mark(Trail.LOADING, opening.job, kind=ToWorker.OPEN)
        try:
            with np.errstate(all="ignore"):
                plan = supply.plan(workshop.cache.folder)
                equipment = Equipment(settings.model_files, settings.device)
                model = make_model(plan.signature, plan.spec.seed, equipment, plan.spec.threads)
                order = plan.order(supply.sequence)
                if whole := whole_data(
                    plan, opening, workshop.cache, supply, self._masters_datasets
                ):
                    desk = Desk(Calculator(plan, model, order, whole))
                else:
                    dealt = DealtRows(
                        plan, order, opening, workshop.cache, supply, workshop.fetcher
                    )
                    desk = Desk(Calculator(plan, model, order, dealt), dealt.own)
        except SystemExit as error:
            raise RuntimeError("the model called sys.exit") from error
        finally:
            workshop.trail.mark(Trail.LOADING)
        return desk, Ready(
            shared_memory=self._masters_datasets is not None,
            holds_all_rows=whole is not None,
            model_version=model.version,
            libraries=model.libraries,
        )


def _traceback() -> str:
    # A model's own errors hold the user's traceback already, without our frames.
    error = sys.exception()
    text = str(error) if isinstance(error, CroupierError) else traceback.format_exc()
    return text[-_TRACEBACK_CHARACTERS:]
