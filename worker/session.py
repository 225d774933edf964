"""One connection to the master, from its HELLO to its end."""

import asyncio
import logging
import sys
import traceback
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic
from typing import Any

import grpc
import numpy as np
from threadpoolctl import threadpool_limits

from croupier.data.dataset import DamagedRowsError
from croupier.data.source import RowSource
from croupier.errors import CroupierError
from croupier.models.base import ModelSetup, ModelUnavailableError
from croupier.orders import Order
from croupier.rpc.channels import Metadata
from croupier.rpc.frames import Assembler, Payload, frames
from croupier.rpc.segments import attach
from croupier.v1.worker_pb2 import FromWorker, JobProcess, Ready, ToWorker
from worker.activity import Activity
from worker.cache import RowCache
from worker.downloads import ConnectionLostError, Downloader, StaleRequestError
from worker.isolation import ForkServer, IsolatedJob
from worker.loaded_job import Answer, LoadedJob
from worker.presence import Reporter
from worker.settings import Settings
from worker.sources import DealtRows, whole_data

_TRACEBACK_CHARACTERS = 20_000
# A job's process that cannot reach the master ends at once, and must not be started in a tight loop.
_REOPEN_PAUSE_S = 0.5
# The master holds about a third as many copies of frozen tensors as of the weights.
_FROZEN_DISCOUNT = 3

log = logging.getLogger(__name__)


@dataclass
class Resources:
    """What outlives a connection."""

    settings: Settings
    cache: RowCache
    activity: Activity
    # None in a job's own process, and on a worker that has no model files to run.
    forks: ForkServer | None = None
    # Jobs load off the compute loop, so that a large download holds up no job that is running.
    loader: Executor = field(default_factory=lambda: ThreadPoolExecutor(1))
    fetcher: Executor = field(default_factory=lambda: ThreadPoolExecutor(2))
    threads: int = 1


class Session:
    def __init__(self, resources: Resources, call: Any, stub: Any, metadata: Metadata) -> None:
        self._resources = resources
        self._call = call
        self._stub = stub
        self._metadata = metadata
        self._worker_id = 0
        self._reporter = Reporter(stub, metadata, resources.settings.instance)
        # All by job. Tickets are those of the OPEN messages.
        self._jobs: dict[int, LoadedJob] = {}
        self._tickets: dict[int, int] = {}
        self._loading: dict[int, asyncio.Task[None]] = {}
        self._isolated: dict[int, IsolatedJob] = {}
        self._watchers: set[asyncio.Task[None]] = set()
        self._writing = asyncio.Lock()
        # Set once the master has proved to be on this host.
        self._masters_datasets: Path | None = None

    async def run(self, welcome: ToWorker) -> None:
        # A job's own process has no number, and leaves the reports to its worker.
        with self._reporter.reporting() if welcome.worker else nullcontext():
            await self._serve(welcome)

    async def _serve(self, welcome: ToWorker) -> None:
        self._worker_id = welcome.worker
        if self._resources.settings.shared_memory and welcome.HasField("probe"):
            with suppress(OSError):  # another host, so gRPC carries the tensors
                attach(welcome.probe, writable=True)
                self._masters_datasets = Path(f"/proc/{welcome.probe.pid}/fd/{welcome.datasets_fd}")
        assembler, activity = Assembler(ToWorker), self._resources.activity
        try:
            while (frame := await self._call.read()) is not grpc.aio.EOF:
                if (whole := assembler.take(frame)) is None:
                    continue
                kind, job = whole[0].kind, whole[0].job
                if kind == ToWorker.OPEN:
                    self._open(whole[0])
                elif kind == ToWorker.CLOSE:
                    self._close(job)
                elif job in self._jobs:
                    await self._send(*self._answer(*whole))
                    if job in self._jobs:
                        self._jobs[job].work_ahead()
                    activity.mark(Activity.COMPUTING)
                del whole
        finally:
            activity.mark(Activity.COMPUTING)
            for job in list(self._tickets):
                self._close(job)

    def _open(self, opening: ToWorker) -> None:
        job, forks = opening.job, self._resources.forks
        self._close(job)
        self._tickets[job] = opening.ticket
        if opening.user_code and forks:
            request = JobProcess(worker=self._worker_id, job=job, ticket=opening.ticket)
            self._isolated[job] = isolated = forks.start(request)
            self._watchers.add(watcher := asyncio.create_task(self._watch(opening, isolated)))
            watcher.add_done_callback(self._watchers.discard)
        else:
            self._loading[job] = asyncio.create_task(self._load_and_report(opening))

    def _close(self, job: int) -> None:
        self._jobs.pop(job, None)
        self._tickets.pop(job, None)
        if loading := self._loading.pop(job, None):
            loading.cancel()
        if isolated := self._isolated.pop(job, None):
            isolated.stop()

    async def _watch(self, opening: ToWorker, isolated: IsolatedJob) -> None:
        if crash := await isolated.wait():
            log.warning("A job's process died (%s)", crash.cause)
        elif not isolated.stopped:
            log.warning("A job's process lost its connection, and is started again")
            await asyncio.sleep(_REOPEN_PAUSE_S)
        job, ticket = opening.job, opening.ticket
        await self._report(
            FromWorker(kind=FromWorker.UNLOADED, job=job, ticket=ticket, crash=crash)
        )

    async def _send(self, message: FromWorker, parts: list[Any]) -> None:
        async with self._writing:
            for frame in frames(message, parts):
                await self._call.write(frame)
                self._reporter.spoke_at = monotonic()

    async def _report(self, message: FromWorker) -> None:
        """From outside the compute loop, which finds a broken connection by itself."""
        with suppress(grpc.RpcError, asyncio.InvalidStateError, grpc.aio.BaseError):
            await self._send(message, [])

    def _use_threads(self, threads: int) -> None:
        if threads != self._resources.threads:
            self._resources.threads = threads
            threadpool_limits(threads)

    def _probe(self, job: int, loaded: LoadedJob) -> str:
        """On the compute loop, since BLAS has one number of threads for the whole process."""
        activity = self._resources.activity
        self._use_threads(loaded.plan.spec.threads)
        activity.mark(Activity.COMPUTING, job, kind=ToWorker.OPEN)
        try:
            return loaded.probe()
        finally:
            activity.mark(Activity.COMPUTING)

    def _unloaded_for_damage(self, job: int, error: DamagedRowsError) -> FromWorker:
        log.warning("%s. Loading the job again", error)
        self._resources.cache.discard(error.folder)
        reply = FromWorker(kind=FromWorker.UNLOADED, job=job, ticket=self._tickets[job])
        reply.masters_rows_damaged = error.folder.parent == self._masters_datasets
        return reply

    def _answer(self, task: ToWorker, payload: Payload) -> Answer:
        resources, job, loaded = self._resources, task.job, self._jobs[task.job]
        self._use_threads(loaded.plan.spec.threads)
        resources.activity.mark(
            Activity.COMPUTING, job, task.step, task.kind, loaded.lone_shard(task)
        )
        try:
            return loaded.answer(task, payload)
        except ConnectionLostError:
            raise
        except DamagedRowsError as error:
            reply = self._unloaded_for_damage(job, error)
            self._close(job)
            return reply, []
        except BaseException as error:  # a user's code may raise anything
            if not isinstance(error, StaleRequestError):
                log.warning("Step %d raised %r", task.step, error)
            text = _traceback()
            return FromWorker(kind=FromWorker.ERROR, job=job, ticket=task.ticket, text=text), []

    async def _load_and_report(self, opening: ToWorker) -> None:
        reply = FromWorker(kind=FromWorker.READY, job=opening.job, ticket=opening.ticket)
        try:
            loop = asyncio.get_running_loop()
            loaded, ready = await loop.run_in_executor(self._resources.loader, self._load, opening)
            ready.arithmetic = self._probe(opening.job, loaded)
            self._jobs[opening.job] = loaded
            reply.ready.CopyFrom(ready)
        except DamagedRowsError as error:
            reply = self._unloaded_for_damage(opening.job, error)
        except StaleRequestError:
            return
        except ConnectionLostError:
            self._call.cancel()
            return
        except (ModelUnavailableError, OSError, MemoryError) as error:
            reply.kind, reply.text = FromWorker.UNABLE, str(error) or "not enough memory"
        except Exception:
            reply.kind, reply.text = FromWorker.BROKEN, _traceback()
        if reply.text:
            log.warning("Cannot take a job: %s", reply.text)
        del self._loading[opening.job]  # from here on, a CLOSE must not break off a write
        await self._report(reply)

    def _load(self, opening: ToWorker) -> tuple[LoadedJob, Ready]:
        resources, settings = self._resources, self._resources.settings
        downloader = Downloader(self._stub, self._metadata, opening.job)
        resources.activity.mark(Activity.LOADING, opening.job, kind=ToWorker.OPEN)
        try:
            with np.errstate(all="ignore"):
                plan = downloader.plan(resources.cache.folder)
                model = plan.model(ModelSetup(settings.model_files, settings.device))
                whole = whole_data(
                    plan, opening, resources.cache, downloader, self._masters_datasets
                )

                def source_for(order: Order) -> RowSource:
                    cache, fetcher = resources.cache, resources.fetcher
                    return whole or DealtRows(plan, order, opening, cache, downloader, fetcher)

                loaded = LoadedJob(plan, model, downloader.sequence, source_for)
        except Exception:
            raise
        except BaseException as error:  # which would end the event loop
            raise RuntimeError(f"the model raised {type(error).__name__}") from error
        finally:
            resources.activity.mark(Activity.LOADING)
        return loaded, Ready(
            shared_memory=self._masters_datasets is not None,
            holds_all_rows=whole is not None,
            model_version=model.version,
            libraries=model.libraries,
            digests=model.digests,
            model_bytes=max(
                model.blocks.size * plan.signature.dtype.itemsize,
                sum(each.nbytes for each in model.frozen().values()) // _FROZEN_DISCOUNT,
            ),
        )


def _traceback() -> str:
    # A model's own errors hold the user's traceback already, without our frames.
    error = sys.exception()
    text = str(error) if isinstance(error, CroupierError) else traceback.format_exc()
    return text[-_TRACEBACK_CHARACTERS:]
