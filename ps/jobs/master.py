"""The master's jobs: creating, finding and removing them, and the data that they need."""

import asyncio
import json
import logging
import secrets
import time
from collections import Counter
from dataclasses import asdict
from pathlib import Path

from croupier import limits
from croupier.base.memory import resident_limit
from croupier.base.process import release_memory
from croupier.base.wording import size
from croupier.data.dataset import Dataset
from croupier.data.reading import TrainingData
from croupier.data.splits import Split
from croupier.errors import (
    ConflictError,
    InputError,
    JobFailedError,
    LimitError,
    NotFoundError,
    StateError,
    StorageError,
)
from croupier.job.keywords import refuse_paths
from croupier.job.plan import Plan
from croupier.job.scheduling import Scheduling
from croupier.job.spec import JobSpec
from croupier.models.metrics import Metrics
from croupier.rpc.descriptions import state_of
from croupier.rpc.messages import UNFINISHED, spec_message
from croupier.training.folder import REPORT, JobFolder
from croupier.training.lifecycle import plan_job
from ps.driver.driver import Driver
from ps.driver.host import Host
from ps.jobs import memory
from ps.jobs.admission import PLANNING_BYTES_PER_FEATURE, Admission, job_bytes, known_model_bytes
from ps.jobs.runner import Runner, Services, Status
from ps.machine.effects import Notice
from ps.settings import Settings
from ps.storage.content import ContentStore, remove
from ps.storage.records import Records

# One death near the limit may have been a kill from outside, which must cost a job nothing.
_DEATHS_TO_FAIL = 2
_CANCEL_WITHIN_S, _SAVE_WITHIN_S = 30.0, 8.0

log = logging.getLogger(__name__)


class Master:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.driver = Driver(Host())
        self.store = ContentStore(settings.state_dir)
        self.records = Records(settings.state_dir / "jobs.sqlite")
        self.runners: dict[str, Runner] = {}  # the unfinished jobs
        self._tasks: set[asyncio.Task[None]] = set()
        self._admission = Admission(memory.free_bytes())
        self._pressure = memory.PressureMarker(
            settings.state_dir / "pressure", self._admission.largest
        )
        self._creating: dict[str, asyncio.Task[Status]] = {}
        self._reserved: Counter[str] = Counter()  # what the jobs being created need

    def start(self) -> None:
        self.driver.announce(Notice("started", "The master started"))
        for record in self.records.unfinished():
            record.step = self.folder(record.name).saved_step()  # to show until it is loaded
            failure = None
            if (record.name, self._pressure.deaths) == (self._pressure.suspect, _DEATHS_TO_FAIL):
                failure = JobFailedError(
                    "the master was killed twice as it ran out of memory, with this its largest "
                    f"job. Its limit is {size(resident_limit())}"
                )
            self._launch(record, failure)

    async def stop(self) -> None:
        for runner in self.runners.values():
            runner.interrupt(cancel=False)
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=_SAVE_WITHIN_S)
        self._pressure.watch(False)

    def folder(self, name: str) -> JobFolder:
        return JobFolder(self.settings.state_dir, name)

    def _launch(self, record: Status, failure: JobFailedError | None = None) -> None:
        shared_memory = self.settings.shared_memory
        services = Services(self.driver, self.records, self.store, self._admission, shared_memory)
        runner = self.runners[record.name] = Runner(record, self.folder(record.name), services)
        self._pressure.watch(True)

        async def run() -> None:
            await runner.run(failure)
            # An interrupted job stays listed as it is until the process ends.
            if runner.finished.is_set() and self.runners.get(record.name) is runner:
                del self.runners[record.name]
                self._pressure.watch(bool(self.runners))
                release_memory()

        task = asyncio.create_task(run())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def create(
        self,
        name: str,
        datasets: dict[Split, str],
        spec: JobSpec,
        scheduling: Scheduling,
        data_name: str,
    ) -> Status:
        if not self.settings.local:
            refuse_paths(spec.set)
        for what, text in ("the job's name", name), ("the data's name", data_name):
            limits.check(f"characters in {what}", len(text), limits.NAME_CHARACTERS)
            if not text.isprintable():
                raise InputError(f"{what} must be printable text, not {text!r}")
        name = name or f"job-{secrets.token_hex(6)}"
        # Only what differs from the defaults, so that a release may add options.
        chosen = {
            key: value for key, value in asdict(spec).items() if value != getattr(JobSpec, key)
        }
        request = {"dataset": datasets[Split.TRAIN], "test_dataset": datasets[Split.TEST]} | chosen
        if datasets[Split.VALIDATION]:
            request["validation_dataset"] = datasets[Split.VALIDATION]
        while name in self._creating:
            await asyncio.wait([self._creating[name]])
        if found := self.records.find(name):
            first = json.loads(found[1])
            if differing := sorted(
                key for key in first | request if first.get(key) != request.get(key)
            ):
                raise ConflictError(
                    f"the job {name!r} exists, with another {', '.join(differing)}. Repeat its "
                    "data and options, choose another name, or delete it"
                )
            return self.status(name)
        unfinished = len(self.runners) + len(self._creating) + 1
        limits.check("unfinished jobs", unfinished, limits.UNFINISHED_JOBS)
        given = Status(data_name=data_name, **asdict(scheduling))
        task = asyncio.create_task(self._create(name, datasets, spec, given, json.dumps(request)))
        self._creating[name] = task
        # A caller that gives up must not leave a job half made.
        return await asyncio.shield(task)

    async def _create(
        self, name: str, datasets: dict[Split, str], spec: JobSpec, given: Status, request: str
    ) -> Status:
        needs = Counter([*datasets.values(), spec.init, spec.sequences, spec.reference])
        self._reserved += needs

        def plan_and_store(train: Dataset) -> Plan:
            scored = {
                split: self.store.dataset(each)
                for split, each in datasets.items()
                if each and split is not Split.TRAIN
            }
            data = TrainingData.of({Split.TRAIN: train} | scored)
            try:
                plan = plan_job(self.folder(name), spec, data, self.store.attachment)
            except MemoryError:
                raise LimitError("the master ran out of memory while planning the job") from None
            finally:
                self.store.confirm(train)  # a plan from damaged rows would outlast their repair
            self._admission.check(job_bytes(plan, known_model_bytes(plan)))
            self.folder(name).write_plan(plan)
            return plan

        try:
            train = await asyncio.to_thread(self.store.dataset, datasets[Split.TRAIN])
            self._admission.check(needed := train.description.features * PLANNING_BYTES_PER_FEATURE)
            await self._admission.request(name, needed, is_job=False)
            record = _first_record(name, await asyncio.to_thread(plan_and_store, train))
            record.MergeFrom(given)
            self.records.add(record, request)
        except StorageError:
            self.folder(name).remove_if_unused()
            raise
        finally:
            self._admission.release(name)
            self._reserved -= needs
            del self._creating[name]
        self.driver.announce(Notice("created", f"Job {name} created. {record.notes[-1]}", job=name))
        self._launch(record)
        return self.status(name)

    def status(self, name: str) -> Status:
        if runner := self.runners.get(name):
            return runner.status()
        if found := self.records.find(name):
            return found[0]
        raise NotFoundError(f"there is no job named {name[: limits.NAME_CHARACTERS]!r}")

    async def history(self, name: str) -> list[Metrics]:
        if runner := self.runners.get(name):
            return runner.history
        folder = self.folder(name)
        if not (folder.path / REPORT).exists():
            return []
        history: list[Metrics] = (await asyncio.to_thread(folder.read_report))["metrics"]
        return history

    async def cancel(self, name: str) -> Status:
        if runner := self.runners.get(name):
            runner.interrupt(cancel=True)
            try:
                await asyncio.wait_for(runner.finished.wait(), _CANCEL_WITHIN_S)
            except TimeoutError:
                if trouble := runner.status().storage_error:
                    raise StorageError(
                        f"the job has stopped, but would go on after a restart: {trouble}"
                    ) from None
                await runner.finished.wait()
        status = self.status(name)
        if status.state in (Status.SUCCEEDED, Status.FAILED):
            raise StateError(f"the job {name!r} has already {state_of(status)}")
        return status

    async def delete(self, name: str) -> None:
        if self.status(name).state in UNFINISHED:
            raise StateError(f"the job {name!r} is unfinished. Cancel it first")
        # The folder goes first, so that a later job of this name never finds its checkpoints.
        path = self.folder(name).path
        discarded = [self.store.discard(path)] if path.exists() else []
        self.records.delete(name)
        self.runners.pop(name, None)
        for each in discarded:
            await asyncio.to_thread(remove, each)

    def _needed(self) -> set[str]:
        needed = set(self._reserved)
        for runner in self.runners.values():
            if not runner.finished.is_set():
                job, spec = runner.record, runner.record.spec
                needed |= {job.dataset, job.test_dataset, job.validation_dataset}
                needed |= {spec.init, spec.sequences, spec.reference}
        return needed

    async def delete_dataset(self, identifier: str) -> None:
        folder = self.store.dataset_folder(identifier)
        if identifier in self._needed():
            raise StateError(f"an unfinished job needs the data set {identifier}")
        await self._remove(folder)

    async def _remove(self, *paths: Path) -> None:
        for discarded in [self.store.discard(path) for path in paths if path.exists()]:
            await asyncio.to_thread(remove, discarded)

    async def prune_forever(self) -> None:
        age_s = self.settings.keep_data_hours * 3600
        while True:
            try:
                if stale := self.store.stale(self._needed(), age_s):
                    await self._remove(*stale)
                    log.info("Pruned %d uploads that no job needs", len(stale))
            except OSError as error:
                log.error("Cannot prune: %s", error)
            await asyncio.sleep(min(age_s / 4, 600))


def _first_record(name: str, plan: Plan) -> Status:
    return Status(
        name=name,
        state=Status.WAITING,
        spec=spec_message(plan.spec),
        notes=plan.notes,
        dataset=plan.dataset,
        test_dataset=plan.test_dataset,
        validation_dataset=plan.validation_dataset,
        rows=plan.rows,
        features=plan.signature.features,
        labels=map(str, plan.signature.labels),
        steps=plan.steps,
        steps_per_epoch=plan.geometry.steps_per_epoch,
        created=time.time(),
    )
