"""One unfinished job's life on the master: load, train with checkpoints, and store the result."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import Any

from croupier.data.dataset import Dataset
from croupier.errors import CroupierError, DivergedError, NotFoundError, StorageError
from croupier.jobfolder import JobFolder, checkpoint_pause_s
from croupier.materials import gather_materials
from croupier.metrics import Metrics
from croupier.step.tree import tree_of
from croupier.training import Phase, Training
from croupier.v1 import master_pb2
from croupier.v1.worker_pb2 import ToWorker
from croupier.wording import state_of
from ps.driver import Driver, failure_of
from ps.machine.effects import Notice
from ps.machine.state import Job
from ps.records import Records
from ps.sharing import SharedWeights
from ps.shelf import Shelf

Status = master_pb2.Job
_RETRY_WRITE_S, _RETRY_LOAD_S = 1.0, 0.5
_LOADING = "The master is loading the job."


class Runner:
    def __init__(self, record: Status, folder: JobFolder, driver: Driver, records: Records) -> None:
        self.record = record
        self.folder = folder
        self.job: Job | None = None
        self.datasets: list[Dataset] = []  # training data, and test data if any
        self.finished = asyncio.Event()
        self._driver = driver
        self._records = records
        self._hold_up = _LOADING
        self._storage_error = ""
        self._saved_step = 0
        self._interrupt: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._cancelled = False

    @property
    def history(self) -> list[Metrics]:
        return self.job.training.history if self.job else []

    def status(self) -> Status:
        status = Status()
        status.CopyFrom(self.record)
        if job := self.job:
            status.step, status.loss = job.training.step, job.loss
            status.train_seconds = job.training.ledger.train_seconds
            if self.history:
                status.metrics.values.update(self.history[-1])
        if not self.finished.is_set():
            dealing = job and job.handle in self._driver.coordinator.jobs
            status.reason = self._hold_up or (job.why_waiting() if job and dealing else "")
            if job and dealing and job.refused_by_all:
                status.cause = Status.NO_ABLE_WORKER
            status.state = Status.WAITING if status.reason else Status.RUNNING
            status.storage_error = self._storage_error
        return status

    def interrupt(self, *, cancel: bool) -> None:
        """Without `cancel`, the job is checkpointed and left for the next master."""
        self._cancelled |= cancel
        if not self._interrupt.done():
            self._interrupt.set_result(None)

    async def run(self, turns: asyncio.Semaphore, shelf: Shelf, shared_memory: bool) -> None:
        succeeded, failure = False, None
        turn = asyncio.ensure_future(self._take_turn(turns))
        try:
            await self._unless_interrupted(turn)
            self.job = await self._load_when_able(shelf, shared_memory)
            if self.job:
                self._hold_up = ""
                succeeded = await self._train(self.job)
        except Exception as error:
            failure = failure_of(self.record.name, error)
        finally:
            if not turn.cancel():
                turns.release()
        if not (succeeded or failure or self._cancelled):
            return
        # A full disk must not cost a finished model, so the result waits for space.
        while not await self._try_writing(lambda: self._store_outcome(failure)):
            if self._interrupt.done() and not self._cancelled:
                return
            self._hold_up = "Waiting for disk space, to store the result."
            await asyncio.sleep(_RETRY_WRITE_S)

    async def _take_turn(self, turns: asyncio.Semaphore) -> None:
        if turns.locked():
            self._hold_up = "Waiting for one of the running jobs to finish."
        await turns.acquire()

    async def _unless_interrupted(
        self, future: asyncio.Future[Any], timeout_s: float | None = None
    ) -> None:
        await asyncio.wait(
            [future, self._interrupt], timeout=timeout_s, return_when=asyncio.FIRST_COMPLETED
        )

    async def _load_when_able(self, shelf: Shelf, shared_memory: bool) -> Job | None:
        """None if interrupted. A lost upload can be sent again, so it must not cost the checkpoints."""
        self._hold_up = _LOADING
        while not self._interrupt.done():
            try:
                return await asyncio.to_thread(self._load, shelf, shared_memory)
            except NotFoundError as error:
                self._hold_up = (
                    f"An upload was lost or damaged: {error}. Submit the job again under its name."
                )
            await self._unless_interrupted(self._interrupt, _RETRY_LOAD_S)
        return None

    def _load(self, shelf: Shelf, shared_memory: bool) -> Job:
        plan = self.folder.read_plan()
        self.datasets = [shelf.dataset(each) for each in (plan.dataset, plan.test_dataset) if each]
        materials = gather_materials(plan, self.datasets[0], shelf.attachment)
        sharing = SharedWeights(shared_memory and not plan.sparse_path)
        training = Training(plan, materials, sharing.place)
        if snapshot := self.folder.read_checkpoint():
            training.restore(snapshot)
            self._saved_step = training.step
        handle, sizes = secrets.randbits(64), [data.rows.nbytes for data in self.datasets]
        opening = ToWorker(
            kind=ToWorker.OPEN, job=handle, train_bytes=sizes[0], test_bytes=sum(sizes[1:])
        )
        return Job(handle, self.record.name, training, tree_of(plan.spec.shards), opening, sharing)

    async def _train(self, job: Job) -> bool:
        """False if it was interrupted. Raises the job's failure."""
        if step := job.training.step:
            self._announce("resumed", f"goes on from its checkpoint at step {step:,}")
        ending, write_s = self._driver.start(job), 0.0
        try:
            while True:
                await self._unless_interrupted(ending, checkpoint_pause_s(write_s))
                if ending.done():
                    if failure := ending.result():
                        raise failure
                    return True
                if self._interrupt.done():
                    break
                began = monotonic()
                await self._try_writing(lambda: self._checkpoint(job.training))
                write_s = monotonic() - began
        finally:
            self._driver.stop(job)
        if not self._cancelled:
            await self._try_writing(lambda: self._checkpoint(job.training))
        return False

    async def _checkpoint(self, training: Training) -> None:
        if training.phase is not Phase.INITIALISE and training.step != self._saved_step:
            snapshot = training.snapshot()
            await asyncio.to_thread(self.folder.write_checkpoint, snapshot)
            self._saved_step = snapshot.facts["step"]

    async def _try_writing(self, write: Callable[[], Awaitable[object]]) -> bool:
        try:
            await write()
        except (StorageError, OSError) as error:
            if not self._storage_error:
                self._announce("error", f"cannot be saved: {error}")
            self._storage_error = str(error)
            return False
        self._storage_error = ""
        return True

    async def _store_outcome(self, failure: CroupierError | None) -> None:
        outcome = self.status()
        outcome.storage_error, outcome.reason, outcome.cause = "", "", Status.CAUSE_UNSPECIFIED
        if self._cancelled:
            outcome.state = Status.CANCELLED
        elif failure:
            outcome.state, outcome.reason = Status.FAILED, str(failure)
            if isinstance(failure, DivergedError):
                outcome.cause = Status.DIVERGED
        else:
            outcome.state = Status.SUCCEEDED
        if self.job and outcome.state == Status.SUCCEEDED:
            report = await asyncio.to_thread(self.folder.write_results, self.job.training)
            outcome.weights_sha256 = report["job"]["weights_sha256"]
        elif self.job:
            # Stopping a job must work on a full disk too, so its metrics are kept only if they fit.
            training = self.job.training
            await self._try_writing(lambda: asyncio.to_thread(self.folder.write_report, training))
        self._records.finish(outcome)
        if outcome.state != Status.FAILED:  # a failed job's last finite weights may be of use
            # Before anyone hears of the end, and deletes the job or reuses its name.
            await asyncio.to_thread(self.folder.drop_checkpoints)
        self.record = outcome
        self.finished.set()
        state = state_of(outcome)
        self._announce(
            state, f"{state} at step {outcome.step:,}" + (f": {failure}" if failure else "")
        )

    def _announce(self, event: str, text: str) -> None:
        name = self.record.name
        self._driver.announce(Notice(event, f"Job {name} {text}", job=name))
