"""Runs the scheduler: turns workers' messages into its events, and carries out its effects."""

import logging
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import count

from croupier.errors import CroupierError, DamagedUploadError, JobFailedError
from croupier.job.scheduling import Scheduling
from croupier.rpc.codec import MalformedPushError
from croupier.rpc.frames import Payload, frames
from croupier.step.exchange import Kind
from croupier.training.arithmetic import describe_machine, describe_mix
from croupier.v1.worker_pb2 import Crash, FromWorker, Hello, JobProcess, ToWorker
from ps.driver.host import Host, Outbox
from ps.driver.running_job import Peer, RunningJob
from ps.machine.effects import (
    Apply,
    Compute,
    Doubt,
    Drop,
    Effect,
    Fail,
    Load,
    Notice,
    Pin,
    Rely,
    Reopen,
    Unload,
)
from ps.machine.failures import CrashReport
from ps.machine.sampling import Sampling
from ps.machine.scheduler import TICK_S, Scheduler
from ps.machine.spreading import NO_WORK
from ps.machine.state import WorkerRules
from ps.machine.views import AssignmentView, JobView

# An update of more weights takes milliseconds, against a tenth of one to hand it to another thread.
_WEIGHTS_UPDATED_ON_THE_LOOP = 1 << 21
_WARNINGS = ("error", "crash", "failed", "audit")

log = logging.getLogger(__name__)


class WorkerDroppedError(CroupierError):
    """Ends one life of a job. Its roster names the worker, and it is to be loaded again."""


@dataclass
class Connection:
    """The master's connection to one worker."""

    name: str
    environment: dict[str, str]
    outbox: Outbox
    # By job: the streams of jobs that run in processes of their own.
    job_outboxes: dict[int, Outbox] = field(default_factory=dict)
    shared_memory: bool = False
    answers: int = 0


class Driver:
    def __init__(self, host: Host) -> None:
        self._scheduler = Scheduler()
        self.jobs: dict[int, RunningJob] = {}
        self.workers: dict[int, Connection] = {}
        # Each is called with every notice, the scheduler's and the master's own.
        self.listeners: list[Callable[[Notice], None]] = []
        self._host = host
        self._worker_ids = count(1)
        self._effects: deque[Effect] = deque()
        self._ticking = self._carrying_out = False

    def announce(self, notice: Notice) -> None:
        level = logging.WARNING if notice.event in _WARNINGS else logging.INFO
        fields = {"event": notice.event, "job": notice.job, "worker": notice.worker}
        log.log(level, "%s", notice.text, extra=fields)
        for listener in self.listeners:
            listener(notice)

    def job_view(self, job: int) -> JobView:
        return self._scheduler.job_view(job, self._host.now())

    def assignments_of(self, worker: int) -> list[AssignmentView]:
        return self._scheduler.assignments_of(worker, self._host.now())

    def arithmetic_of(self, worker: int) -> str:
        """Its class for the newest job that it has loaded or, without one, that of its BLAS."""
        classes = (each.arithmetic for each in reversed(self.assignments_of(worker)))
        return next(filter(None, classes), self.workers[worker].environment.get("blas_class", ""))

    # ---- Jobs ----

    def add(self, job: RunningJob, scheduling: Scheduling) -> None:
        """Has the workers load it."""
        self.jobs[job.handle] = job
        plan, step, now = job.training.plan, job.training.step, self._host.now()
        sampling = Sampling(
            scheduling.audit, plan.spec.selects, runs_user_code=not plan.blocks, seed=job.handle
        )
        rules = _rules_for(job, scheduling.one_arithmetic)
        self._carry_out(
            self._scheduler.job_added(
                job.handle, job.name, plan.geometry, step, job.spreading, sampling, rules, now
            )
        )
        if not self._ticking:
            self._tick()

    def start(self, job: RunningJob, most_workers: int) -> None:
        if job.handle in self.jobs:
            self._carry_out(
                self._scheduler.workers_allowed(job.handle, most_workers, self._host.now())
            )
            self._open_round(job)

    def end(self, job: RunningJob, error: Exception | None = None) -> None:
        if self.jobs.pop(job.handle, None):
            job.peers.clear()
            self._carry_out(self._scheduler.job_ended(job.handle, self._host.now()))
            job.on_end(failure_of(job.name, error) if error else None)

    def _open_round(self, job: RunningJob) -> None:
        try:
            round = job.open_round()
        except MemoryError as error:
            self.end(job, error)
            return
        if round is None:
            self.end(job)
            return
        now = self._host.now()
        self._carry_out(self._scheduler.round_opened(job.handle, round.kind, round.step, now))

    def _apply(self, job: RunningJob, effect: Apply) -> None:
        complete, touched = job.close_round()
        if touched <= _WEIGHTS_UPDATED_ON_THE_LOOP:
            complete()
            self._applied(job, effect, None)
        else:
            job.waiting_for_update = []
            self._host.run_in_thread(complete, partial(self._applied, job, effect))

    def _applied(self, job: RunningJob, effect: Apply, error: Exception | None) -> None:
        job.count_time(effect, self._host.now())
        if waiting := job.waiting_for_update:
            for wake in waiting:
                wake()
        job.waiting_for_update = None
        if error:
            self.end(job, error)
        elif job.handle in self.jobs:
            self._open_round(job)

    # ---- Workers ----

    def joined(self, hello: Hello, outbox: Outbox, welcome: ToWorker) -> int:
        worker = welcome.worker = next(self._worker_ids)
        self.workers[worker] = Connection(hello.name, dict(hello.environment), outbox)
        outbox.put(frames(welcome, ()))
        crash = _report_of(hello.crash) if hello.HasField("crash") else None
        now = self._host.now()
        self._carry_out(
            self._scheduler.worker_joined(worker, hello.name, hello.instance, crash, now)
        )
        return worker

    def left(self, worker: int, how: str) -> None:
        if connection := self.workers.pop(worker, None):
            for outbox in connection.job_outboxes.values():
                outbox.superseded = True
            for job in self.jobs.values():
                job.peers.pop(worker, None)
            self._carry_out(self._scheduler.worker_left(worker, how, self._host.now()))

    def attach(self, process: JobProcess, outbox: Outbox, welcome: ToWorker) -> bool:
        """Sends one job's tasks to this stream from now on. False if its OPEN is out of date."""
        if current := self._scheduler.is_loading(process.worker, process.job, process.ticket):
            self.workers[process.worker].job_outboxes[process.job] = outbox
            outbox.put(frames(welcome, ()))
            outbox.put(frames(_opening(self.jobs[process.job], process.ticket), ()))
        return current

    def detach(self, process: JobProcess, outbox: Outbox) -> None:
        """Has the worker end the process. Its UNLOADED then says what became of it."""
        if not outbox.superseded:
            closing = ToWorker(kind=ToWorker.CLOSE, job=process.job)
            self.workers[process.worker].outbox.put(frames(closing, ()))

    def received(self, worker: int, message: FromWorker, payload: Payload | MemoryError) -> None:
        """`payload` is the error, if it did not fit in memory."""
        if (connection := self.workers.get(worker)) is None:
            return
        job = self.jobs.get(message.job)
        try:
            if message.kind == FromWorker.ANSWER or message.kind == FromWorker.ERROR:
                connection.answers += 1
                self._answered(worker, job, message, payload)
            elif message.kind == FromWorker.UNLOADED:
                self._unloaded(worker, job, message)
            elif job and self._scheduler.is_loading(worker, job.handle, message.ticket):
                self._loaded(worker, job, message)
        except MalformedPushError as error:
            connection.outbox.expel(str(error))
            self.left(worker, f"it was disconnected, as {error}")
        except Exception as error:
            if job is None:
                raise
            self.end(job, error)
            self._free(worker, job.handle, message.ticket)

    def _free(self, worker: int, job: int, ticket: int) -> None:
        """Ends a task whose job has ended."""
        self._carry_out(self._scheduler.answered(worker, job, ticket, NO_WORK, self._host.now()))

    def _answered(
        self,
        worker: int,
        job: RunningJob | None,
        message: FromWorker,
        payload: Payload | MemoryError,
    ) -> None:
        scheduler, handle, ticket = self._scheduler, message.job, message.ticket
        wanted = job is not None and scheduler.wants(worker, handle, ticket)
        if message.kind == FromWorker.ERROR:
            if job and (peer := job.peers.get(worker)):
                peer.reset_after_error(wanted)
            effects = scheduler.raised(worker, handle, ticket, message.text, self._host.now())
        elif not (job and wanted):
            effects = scheduler.answered(worker, handle, ticket, NO_WORK, self._host.now())
        elif isinstance(payload, MemoryError):
            raise payload
        elif unfinished := job.collect(worker, message, payload):
            effects = [unfinished]
        else:
            if machine := job.peers[worker].machine:
                job.peers[worker].machine = None
                self._record_machine(job, self.workers[worker].name, *machine)
            now = self._host.now()
            effects = scheduler.answered(worker, handle, ticket, job.first_work, now, job.checksum)
        self._carry_out(effects)

    def _record_machine(
        self, job: RunningJob, name: str, environment: dict[str, str], arithmetic: str
    ) -> None:
        record = job.training.record
        before = describe_mix(record, job.roster)
        record.computed_in(environment, arithmetic)
        if (mix := describe_mix(record, job.roster)) != before:
            text = f"With worker {name}, job {job.name} is a mix, and may not repeat bit for bit: {mix}"
            self.announce(Notice("mix", text, name, job.name))

    def _loaded(self, worker: int, job: RunningJob, message: FromWorker) -> None:
        connection, ready, record = self.workers[worker], message.ready, job.training.record
        now, refusal = self._host.now(), message.text
        if message.kind == FromWorker.READY:
            refusal = record.refusal(ready.model_version, ready.digests)
        if refusal or message.kind != FromWorker.READY:
            broken = message.kind == FromWorker.BROKEN
            self._carry_out(self._scheduler.refused(worker, job.handle, refusal, broken, now))
            return
        connection.shared_memory = ready.shared_memory
        environment, arithmetic = describe_machine(
            job.training.plan, connection.environment | dict(ready.libraries), ready.arithmetic
        )
        job.peers[worker] = Peer((environment, arithmetic), ready.shared_memory)
        job.on_loaded(ready.model_bytes)
        self._carry_out(
            self._scheduler.loaded(worker, job.handle, ready.holds_all_rows, arithmetic, now)
        )

    def _unloaded(self, worker: int, job: RunningJob | None, message: FromWorker) -> None:
        if job and message.masters_rows_damaged:
            self.end(job, DamagedUploadError("a worker found its rows damaged"))
        crash = _report_of(message.crash) if message.HasField("crash") else None
        now = self._host.now()
        self._carry_out(self._scheduler.unloaded(worker, message.job, message.ticket, crash, now))

    # ---- Effects ----

    def _tick(self) -> None:
        self._ticking = bool(self.jobs)
        if self._ticking:
            self._host.call_later(TICK_S, self._tick)
            self._carry_out(self._scheduler.tick(self._host.now()))

    def _carry_out(self, effects: list[Effect]) -> None:
        """An effect may lead to an event, whose own effects then wait their turn."""
        self._effects += effects
        if self._carrying_out:
            return
        self._carrying_out = True
        try:
            while self._effects:
                self._perform(self._effects.popleft())
        finally:
            self._carrying_out = False

    def _perform(self, effect: Effect) -> None:
        if isinstance(effect, Notice):
            self.announce(effect)
            return
        job = self.jobs.get(effect.job)
        try:
            if isinstance(effect, Compute) and job:
                connection = self.workers[effect.worker]
                outbox = connection.job_outboxes.get(job.handle, connection.outbox)
                outbox.put(job.pull_for(effect))
            elif isinstance(effect, Apply) and job:
                self._apply(job, effect)
            elif isinstance(effect, Compute):
                self._free(effect.worker, effect.job, effect.ticket)
            elif isinstance(effect, Unload):
                self._tell(effect.worker, ToWorker(kind=ToWorker.CLOSE, job=effect.job))
            elif isinstance(effect, Load) and job:
                self._tell(effect.worker, _opening(job, effect.ticket))
            elif isinstance(effect, Fail) and job:
                self.end(job, JobFailedError(effect.reason))
            elif job:
                self._perform_finding(job, effect)
        except Exception as error:
            if job is None:
                raise
            self.end(job, error)
            if isinstance(effect, Compute):
                self._free(effect.worker, effect.job, effect.ticket)

    def _perform_finding(self, job: RunningJob, effect: Effect) -> None:
        """The effects of audits and arithmetic classes."""
        record = job.training.record
        match effect:
            case Rely():
                record.first_answers.setdefault(effect.name, effect.step)
            case Reopen():
                self._open_round(job)
            case Doubt() if not record.doubt:
                record.doubt = effect.reason
                text = f"Job {job.name} cannot be repeated: {effect.reason}"
                self.announce(Notice("audit", text, job=job.name))
            case Drop():
                job.roster.dropped |= {each.name: why for each, why in effect.reasons.items()}
                self.end(job, WorkerDroppedError())
            case Pin():
                job.roster.arithmetic, job.roster.example = effect.arithmetic, effect.example
                job.on_pinned()

    def _tell(self, worker: int, message: ToWorker) -> None:
        """OPEN and CLOSE go to the worker itself, and end whatever process it has for the job."""
        connection = self.workers[worker]
        if outbox := connection.job_outboxes.pop(message.job, None):
            outbox.superseded = True
        connection.outbox.put(frames(message, ()))


def _rules_for(job: RunningJob, one_arithmetic: bool) -> WorkerRules:
    roster = job.roster
    if not one_arithmetic:
        return WorkerRules(roster.dropped)
    # A local run may have been begun without --one-arithmetic, or by `--workers 0`.
    begun_in = roster.arithmetic or next(iter(job.training.record.arithmetic_classes), "")
    return WorkerRules(roster.dropped, one_arithmetic, begun_in, roster.example)


def _opening(job: RunningJob, ticket: int) -> ToWorker:
    message = ToWorker(kind=ToWorker.OPEN, job=job.handle, ticket=ticket)
    message.MergeFrom(job.opening)
    return message


def _report_of(crash: Crash) -> CrashReport:
    kind = None if crash.kind == ToWorker.OPEN else Kind(crash.kind)
    kind = Kind.GRADIENT if kind is Kind.PREPARE else kind
    return CrashReport(crash.job, kind, crash.step, crash.shard, crash.cause, crash.inconclusive)


def failure_of(name: str, error: Exception) -> CroupierError:
    """One job's trouble, such as memory that runs out, must not stop the others."""
    if isinstance(error, CroupierError):
        return error.with_traceback(None)  # whose frames would keep the job's weights alive
    if isinstance(error, MemoryError):
        return JobFailedError(f"the master ran out of memory: {error}".removesuffix(": "))
    log.error("Job %s met an internal error", name, exc_info=error)
    return JobFailedError(f"the master met an internal error ({type(error).__name__}): see its log")
