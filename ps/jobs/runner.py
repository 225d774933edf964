"""One unfinished job's life on the master: load, train with checkpoints, and store the result."""

import asyncio
import logging
import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic
from typing import Any

from croupier.base.wording import listed
from croupier.data.dataset import Dataset
from croupier.data.splits import Split
from croupier.errors import (
    CroupierError,
    DamagedUploadError,
    DiskError,
    DivergedError,
    JobFailedError,
    NotFoundError,
    StorageError,
)
from croupier.job.plan import Plan
from croupier.models.metrics import Metrics
from croupier.rpc.descriptions import state_of
from croupier.rpc.messages import scheduling_from
from croupier.training.attachments import open_attachments
from croupier.training.folder import JobFolder
from croupier.training.lifecycle import Lifecycle
from croupier.training.state import Phase
from croupier.training.warnings import audit_warnings, warnings
from croupier.v1 import master_pb2
from croupier.v1.worker_pb2 import ToWorker
from ps.driver.driver import Driver, WorkerDroppedError, failure_of
from ps.driver.running_job import RunningJob
from ps.driver.shared_memory import SharedWeights
from ps.jobs.admission import Admission, job_bytes, known_model_bytes
from ps.machine.effects import Notice
from ps.storage.content import ContentStore
from ps.storage.records import Records

Status = master_pb2.Job
_RETRY_WRITE_S, _RETRY_LOAD_S = 1.0, 0.5
_LOADING = "The master is loading the job."

log = logging.getLogger(__name__)


class _InterruptedError(Exception):
    """The job was cancelled, or the master is stopping."""


@dataclass(frozen=True)
class Services:
    """What all of a master's jobs share."""

    driver: Driver
    records: Records
    store: ContentStore
    admission: Admission
    shared_memory: bool


class Runner:
    def __init__(self, record: Status, folder: JobFolder, services: Services) -> None:
        self.record = record
        self.folder = folder
        self.job: RunningJob | None = None
        self._lifecycle: Lifecycle | None = None
        self.datasets: dict[int, Dataset] = {}  # by Split
        self.finished = asyncio.Event()
        self.rewinds: list[int] = []  # the steps that audits have sent it back to
        self._services = services
        self._driver = services.driver
        self._hold_up, self._cause = _LOADING, Status.CAUSE_UNSPECIFIED
        self._storage_error = ""
        self._interrupt: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._cancelled = False
        self._model_bytes, self._most_workers = 0, 1
        self._distrusted: list[str] = []  # the workers for whose sake the job is going back
        self._roster_is_unsaved = False

    @property
    def history(self) -> list[Metrics]:
        return self.job.training.history if self.job else []

    def status(self) -> Status:
        status = Status()
        status.CopyFrom(self.record)
        if job := self.job:
            status.step, status.loss = job.training.step, job.training.loss
            status.train_seconds = job.training.record.train_seconds
            status.model_notes[:] = job.training.traits.notes
            if job.training.phase is Phase.DONE:  # it may have stopped early
                status.steps, status.ending = status.step, job.training.ending()
                status.metrics.values.update(metrics := job.training.delivered_metrics())
                status.warnings[:] = warnings(job.training.plan, metrics)
                status.warnings.extend(audit_warnings(job.training.record, job.roster))
            elif self.history:
                status.metrics.values.update(self.history[-1])
        if self.finished.is_set():
            return status
        status.reason = self._services.admission.why_waiting(status.name) or self._hold_up
        status.state, status.cause = Status.WAITING, self._cause
        status.storage_error = self._storage_error
        if job and not status.reason:
            status.state = Status.RUNNING
            if job.handle in self._driver.jobs:
                view = self._driver.job_view(job.handle)
                status.state = Status.WAITING if view.waiting else Status.RUNNING
                status.reason = view.waiting or view.slow
                status.leased, status.spreading = bool(view.lease_s), view.spreading
                status.cause = Status.NO_ABLE_WORKER if view.refused_by_all else status.cause
        return status

    def interrupt(self, *, cancel: bool) -> None:
        """Without `cancel`, the job is checkpointed and left for the next master."""
        self._cancelled |= cancel
        if not self._interrupt.done():
            self._interrupt.set_result(None)

    async def run(self, failure: CroupierError | None = None) -> None:
        """With a `failure`, the job is ended without being loaded."""
        try:
            try:
                if not failure:
                    await self._train_to_the_end()
            except _InterruptedError:
                if not self._cancelled:
                    return
            except Exception as error:
                failure = failure_of(self.record.name, error)
            await self._finish(failure)
        finally:
            self._services.admission.release(self.record.name)

    async def _wait(self, *futures: asyncio.Future[Any], timeout_s: float | None = None) -> None:
        """Waits for the first of the futures, the timeout or an interrupt."""
        await asyncio.wait(
            [*futures, self._interrupt], timeout=timeout_s, return_when=asyncio.FIRST_COMPLETED
        )
        if self._interrupt.done() and not any(each.done() for each in futures):
            raise _InterruptedError

    async def _train_to_the_end(self) -> None:
        """A lost or damaged upload can be sent again, so it costs the job nothing."""
        store = self._services.store
        while True:
            try:
                await self._train(await self._load())
                return
            except WorkerDroppedError:
                await self._set_aside_state()
                continue
            except DamagedUploadError:
                for data in self.datasets.values():
                    store.distrust(data.id)
            except NotFoundError as error:
                self._hold_up = (
                    f"An upload was lost or damaged: {error}. Submit the job again under its name."
                )
                self._cause = Status.UPLOAD_LOST
            self._services.admission.release(self.record.name)
            await self._wait(timeout_s=_RETRY_LOAD_S)

    async def _set_aside_state(self) -> None:
        """After a worker has been dropped. Loading then finds the last checkpoint that it had no part in."""
        self._hold_up, self._roster_is_unsaved = _LOADING, True
        await self._try_writing(self._save_roster)
        assert self.job
        self._distrusted = self.folder.roster.distrusts(self.job.training.record.first_answers)
        if not self._distrusted:
            await self._try_writing(self._checkpoint)
        await self.between_updates()
        self._unload()

    def _unload(self) -> None:
        """Its checkpoint stands for the job until it is loaded again."""
        self.record.step, self.job, self._lifecycle = self.folder.saved_step(), None, None

    def _reserve(self, plan: Plan, model_bytes: int) -> asyncio.Future[None]:
        """A job that can never fit fails, unless it has progress that a larger master could use."""
        admission = self._services.admission
        self._most_workers = admission.most_workers(plan, model_bytes)
        needed = job_bytes(plan, model_bytes, self._most_workers)
        if not self.folder.saved_step():
            admission.check(needed)
        return admission.request(self.record.name, needed)

    async def _load(self) -> RunningJob:
        if self.job:
            self._unload()
        async with self._services.admission.arrivals:
            plan = await asyncio.to_thread(self.folder.read_plan)
            self._model_bytes = known_model_bytes(plan) or self.folder.saved_model_bytes()
            granted = self._reserve(plan, self._model_bytes)
        del plan  # a thousand jobs may be waiting
        await self._wait(granted)
        self.job = await asyncio.to_thread(self._read_job)
        self._hold_up, self._cause = "", Status.CAUSE_UNSPECIFIED
        return self.job

    def _read_job(self) -> RunningJob:
        store, plan = self._services.store, self.folder.read_plan()
        self.datasets = {split: store.dataset(each) for split, each in plan.datasets.items()}
        attachments = open_attachments(plan, self.datasets[Split.TRAIN], store.attachment)
        shared = SharedWeights(self._services.shared_memory and plan.exchanges_whole_vectors)
        self._lifecycle = Lifecycle(self.folder, plan, attachments, shared.place)
        sizes = [self.datasets[x].stored_bytes if x in self.datasets else 0 for x in Split]
        opening = ToWorker(data_bytes=sizes, user_code=not plan.blocks)
        return RunningJob(
            secrets.randbits(64),
            self.record.name,
            self._lifecycle.training,
            opening,
            shared,
            self.record.spread == "always",
            roster=self.folder.roster,
        )

    async def _train(self, job: RunningJob) -> None:
        """Raises the job's failure."""
        step, distrusted, self._distrusted = job.training.step, self._distrusted, []
        if distrusted:
            self.rewinds.append(step)
            before = f"before the first answer of worker {listed(distrusted)}"
            self._announce("audit", f"goes back to step {step:,}, {before}")
        elif step:
            self._announce("resumed", f"goes on from its checkpoint at step {step:,}")
        try:
            await self._run_with_checkpoints(job)
        except (_InterruptedError, DamagedUploadError):
            self._driver.end(job)
            self._hold_up = _LOADING
            if not self._cancelled:
                await self._try_writing(self._checkpoint)
            raise
        finally:
            self._driver.end(job)

    async def _run_with_checkpoints(self, job: RunningJob) -> None:
        assert self._lifecycle
        ending: asyncio.Future[CroupierError | None] = asyncio.Future()
        model_bytes: asyncio.Future[int] = asyncio.Future()
        job.on_end = ending.set_result
        job.on_loaded = lambda size: None if model_bytes.done() else model_bytes.set_result(size)
        pinned: asyncio.Future[None] = asyncio.Future()
        job.on_pinned = lambda: pinned.set_result(None)
        self._driver.add(job, scheduling_from(self.record))
        if not self._model_bytes:  # only a worker knows the size of a user's model
            await self._wait(ending, model_bytes)
            if not ending.done():
                await self._wait(ending, self._reserve(job.training.plan, model_bytes.result()))
        self._driver.start(job, self._most_workers)
        while True:
            await self._wait(ending, pinned, timeout_s=self._lifecycle.checkpoint_due - monotonic())
            if ending.done():
                break
            if pinned.done():
                pinned, self._roster_is_unsaved = asyncio.Future(), True
            await self._try_writing(self._checkpoint)
        if failure := ending.result():
            raise failure

    async def between_updates(self) -> Lifecycle | None:
        """Once this returns, the job's state stays as it is until the caller next awaits."""
        while self.job and (waiting := self.job.waiting_for_update) is not None:
            waiting.append((updated := asyncio.Event()).set)
            await updated.wait()
        return self._lifecycle if self.job else None

    async def _save_roster(self) -> None:
        if self._roster_is_unsaved:
            await asyncio.to_thread(self.folder.write_roster)
            self._roster_is_unsaved = False

    async def _checkpoint(self) -> None:
        await self._save_roster()
        if lifecycle := await self.between_updates():
            try:
                await asyncio.to_thread(lifecycle.take_checkpoint())
            except MemoryError:  # as with a full disk, the job can finish without checkpoints
                raise DiskError("not enough memory for a checkpoint") from None

    async def _try_writing(self, write: Callable[[], Awaitable[object]]) -> bool:
        """False if the disk refused, which may pass. Any other error is raised."""
        try:
            await write()
        except (DiskError, OSError) as error:
            if not self._storage_error:
                self._announce("error", f"cannot be saved: {error}")
            self._storage_error = str(error)
            return False
        self._storage_error = ""
        return True

    async def _keep_trying(self, write: Callable[[], Awaitable[object]]) -> bool:
        """A full disk must not cost a finished model. False if the master stopped first."""
        while not await self._try_writing(write):
            if self._interrupt.done() and not self._cancelled:
                return False
            self._hold_up = "Waiting for disk space, to store the result."
            await asyncio.sleep(_RETRY_WRITE_S)
        return True

    async def _finish(self, failure: CroupierError | None) -> None:
        lifecycle = await self.between_updates()
        outcome, self._hold_up = self.status(), ""

        async def store_result() -> None:
            if lifecycle and not self._cancelled:
                outcome.weights_sha256 = await asyncio.to_thread(lifecycle.store_result)

        async def store_record() -> None:
            self._services.records.finish(outcome)

        try:
            if not (failure or await self._keep_trying(store_result)):
                return
        except Exception as error:
            cause = failure_of(self.record.name, error)
            failure = JobFailedError(f"training ended, but its result cannot be stored: {cause}")
        outcome.leased, outcome.spreading = False, ""
        outcome.storage_error, outcome.reason, outcome.cause = "", "", Status.CAUSE_UNSPECIFIED
        if outcome.weights_sha256:
            outcome.state = Status.SUCCEEDED
        elif self._cancelled:
            outcome.state = Status.CANCELLED
        else:
            outcome.state, outcome.reason = Status.FAILED, str(failure)
            if isinstance(failure, DivergedError):
                outcome.cause = Status.DIVERGED
        stored = outcome.state == Status.SUCCEEDED or await _store_stopped(lifecycle, outcome)
        if not await self._keep_trying(store_record):
            return
        if stored and outcome.state != Status.FAILED:  # a failed local run can be resumed
            # Before anyone hears of the end, and deletes the job or reuses its name.
            with suppress(OSError):
                await asyncio.to_thread(self.folder.drop_checkpoints)
        self.record = outcome
        self.finished.set()
        state = state_of(outcome)
        # A failure's own text names its step, if it has one.
        text = f"{state}: {failure}" if failure else f"{state} at step {outcome.step:,}"
        self._announce(state, text)
        self.job = self._lifecycle = None

    def _announce(self, event: str, text: str) -> None:
        name = self.record.name
        self._driver.announce(Notice(event, f"Job {name} {text}", job=name))


async def _store_stopped(lifecycle: Lifecycle | None, outcome: Status) -> bool:
    """Stopping a job must work on a full disk too. Its checkpoints then stand in for its model."""
    if lifecycle is None:
        return False
    try:
        await asyncio.to_thread(
            lifecycle.store_stopped, state_of(outcome), outcome.cause == Status.DIVERGED
        )
    except (StorageError, OSError, MemoryError) as error:
        log.warning("Cannot store the last model of job %s: %r", outcome.name, error)
        return False
    return True
