"""The state machine: events go in, and effects come out, to be carried out in order."""

from math import inf

from croupier.orders import Geometry
from croupier.step.exchange import Kind
from croupier.step.tree import tree_of
from ps.machine import assigning, classes, failures, rounds, timing
from ps.machine.auditing import Auditor
from ps.machine.dispatching import Dispatcher
from ps.machine.effects import Effect, Fail, Load, Notice
from ps.machine.failures import CrashReport
from ps.machine.sampling import Sampling
from ps.machine.spreading import Spreading, Work
from ps.machine.state import (
    Assignment,
    AssignmentState,
    JobState,
    ScheduledJob,
    Task,
    Worker,
    WorkerRules,
)
from ps.machine.views import AssignmentView, JobView, view_assignment, view_job

TICK_S = 0.05  # how often `tick` is due while there are jobs
# A worker may lack memory, disk or a model file only for a while, so it is asked again.
_ASK_AGAIN_S, _MOST_DOUBLINGS = 5.0, 6
_LOSSES_TO_END_LEASE = 2


class Scheduler:
    def __init__(self) -> None:
        self._workers: dict[int, Worker] = {}
        self._dispatcher = Dispatcher()
        self._auditor = Auditor(self._dispatcher)
        self._jobs = self._dispatcher.jobs

    # ---- Queries ----

    def job_view(self, job: int, now: float) -> JobView:
        return view_job(self._jobs[job], now)

    def assignments_of(self, worker: int, now: float) -> list[AssignmentView]:
        return [view_assignment(each, now) for each in self._workers[worker].assignments]

    def is_loading(self, worker: int, job: int, ticket: int) -> bool:
        found = self._assignment(worker, job)
        return bool(found and found.state is AssignmentState.LOADING and found.ticket == ticket)

    def wants(self, worker: int, job: int, ticket: int) -> bool:
        """Whether the answer to this task would count."""
        task = self._task(worker, job, ticket)
        return bool(task and self._counts(task))

    # ---- Events of jobs ----

    def job_added(
        self,
        handle: int,
        name: str,
        geometry: Geometry,
        step: int,
        spreading: Spreading,
        sampling: Sampling,
        rules: WorkerRules,
        now: float,
    ) -> list[Effect]:
        """Workers load it at once. They compute once it has been given workers and a round."""
        tree, steps_per_epoch = tree_of(geometry.shards), geometry.steps_per_epoch
        job = self._jobs[handle] = ScheduledJob(
            handle, name, tree, steps_per_epoch, step, spreading, sampling, rules
        )
        for worker in self._workers.values():
            self._assign(job, worker)
        for assignment in list(job.assignments.values()):
            self._offer(assignment, now)
        return self._dispatcher.take_effects()

    def workers_allowed(self, handle: int, count: int, now: float) -> list[Effect]:
        """At most so many may hold its shards."""
        self._jobs[handle].most_workers = count
        self._dispatcher.deal(self._jobs[handle], now)
        return self._dispatcher.take_effects()

    def round_opened(self, handle: int, kind: Kind, step: int, now: float) -> list[Effect]:
        job = self._jobs[handle]
        rounds.begin(job, kind, step, self._jobs.values(), now)
        for each in job.holders:
            self._dispatcher.serve(each.worker, now)
        return self._dispatcher.take_effects()

    def job_ended(self, handle: int, now: float) -> list[Effect]:
        if handle in self._jobs:
            self._dispatcher.close(self._jobs[handle], now)
        return self._dispatcher.take_effects()

    # ---- Events of workers ----

    def worker_joined(
        self, worker_id: int, name: str, instance: int, crash: CrashReport | None, now: float
    ) -> list[Effect]:
        worker = Worker(worker_id, name, instance, recovering=crash is not None)
        self._dispatcher.emit(Notice("joined", f"Worker {name} joined", name))
        if crash:
            self._crashed(worker, crash, now)
        self._workers[worker_id] = worker
        for job in self._jobs.values():
            worker.recovering |= failures.count_restart(job, worker)
            self._assign(job, worker)
        for assignment in list(worker.assignments):
            self._offer(assignment, now)
        return self._dispatcher.take_effects()

    def worker_left(self, worker_id: int, how: str, now: float) -> list[Effect]:
        """For whatever reason. A lost connection never counts against a batch."""
        worker = self._workers.pop(worker_id)
        self._dispatcher.emit(Notice("left", f"Worker {worker.name} left: {how}", worker.name))
        if (task := worker.task) and task.check:
            task.check.failed.add(worker.identity)
        elif task:
            failures.note_loss(task.round, now)
            job, round = task.assignment.job, task.round
            # A lease needs more memory than a step, and a container that runs out reports nothing.
            if self._counts(task) and round.lease_steps and round.losses >= _LOSSES_TO_END_LEASE:
                rounds.spread_instead(job, round)
        for each in worker.assignments:
            if each.state is AssignmentState.LOADING or (task and task.assignment is each):
                failures.deaths_of(each.job, worker).lost_instance = worker.instance
            del each.job.assignments[worker_id]
        worker.assignments = []
        for job in self._jobs.values():
            self._dispatcher.deal(job, now)
        return self._dispatcher.take_effects()

    def loaded(
        self, worker: int, job: int, holds_all_rows: bool, arithmetic: str, now: float
    ) -> list[Effect]:
        assignment = self._jobs[job].assignments[worker]
        assignment.move("loaded")
        assignment.holds_all_rows, assignment.refusal, assignment.setbacks = holds_all_rows, "", 0
        assignment.arithmetic = arithmetic
        self._dispatcher.emit(*classes.leave_out_if_other(assignment))
        if deaths := assignment.job.deaths.get(assignment.worker.name):
            deaths.while_loading.clear()
        self._dispatcher.deal(assignment.job, now)
        return self._dispatcher.take_effects()

    def refused(self, worker: int, job: int, reason: str, broken: bool, now: float) -> list[Effect]:
        """`broken` says that loading raised an error, and not that the worker lacks something."""
        assignment = self._jobs[job].assignments[worker]
        assignment.until = now + _ASK_AGAIN_S * 2 ** min(assignment.setbacks, _MOST_DOUBLINGS)
        assignment.setbacks += 1
        self._refuse(assignment, reason, broken, now)
        return self._dispatcher.take_effects()

    def unloaded(
        self, worker_id: int, job: int, ticket: int, crash: CrashReport | None, now: float
    ) -> list[Effect]:
        worker, assignment = self._workers[worker_id], self._assignment(worker_id, job)
        if assignment and assignment.ticket != ticket:
            return []
        if worker.task and worker.task.assignment.job.handle == job:
            if worker.task.check:
                worker.task.check.failed.add(worker.identity)
            worker.task = None
        if assignment and (assignment.is_loaded or assignment.state is AssignmentState.LOADING):
            assignment.move("unloaded")
            assignment.shards = assignment.backups = 0
            assignment.job.holders = [each for each in assignment.job.holders if each.shards]
            if crash:
                self._crashed(worker, crash, now)
            self._offer(assignment, now)
            self._dispatcher.deal(assignment.job, now)
        self._dispatcher.serve(worker, now)
        return self._dispatcher.take_effects()

    def answered(
        self, worker: int, job: int, ticket: int, work: Work, now: float, checksum: int = 0
    ) -> list[Effect]:
        """The caller has added the answer to the round's total, if `wants` said so."""
        if task := self._task(worker, job, ticket):
            rounds.end_task(task, now)
            if self._counts(task) and task.check:
                self._auditor.answered(task.assignment, task.check, checksum, now)
            elif self._counts(task):
                self._dispatcher.emit(*rounds.count_answer(task, work, checksum, now))
                if task.assignment.job.state is JobState.AUDITING:
                    self._auditor.advance(task.assignment.job, now)
            # After a step, its job's next round has the first claim on the worker.
            is_open = task.round.missing or task.round is task.assignment.job.round
            if is_open or task.round.kind is not Kind.GRADIENT or not self._dispatcher.has_effects:
                self._dispatcher.serve(task.assignment.worker, now)
        return self._dispatcher.take_effects()

    def raised(self, worker: int, job: int, ticket: int, text: str, now: float) -> list[Effect]:
        if task := self._task(worker, job, ticket):
            rounds.end_task(task, now)
            if self._counts(task) and task.check:
                self._auditor.raised(task.assignment, task.check, now)
            elif self._counts(task):
                assignment = task.assignment
                timing.set_aside(assignment, now)  # in case the fault is the worker's own
                deed = f"raised an error:\n{text}"
                self._failed(assignment.job, task.lone_shard, assignment.worker, "error", deed, now)
                self._dispatcher.deal(assignment.job, now)
            self._dispatcher.serve(task.assignment.worker, now)
        return self._dispatcher.take_effects()

    def tick(self, now: float) -> list[Effect]:
        recovered = False
        for worker in self._workers.values():
            for each in list(worker.assignments):
                if each.state is AssignmentState.REFUSED and each.until <= now:
                    each.move("time is up")
                if each.state is AssignmentState.QUEUED:
                    self._offer(each, now)
            if worker.recovering and not worker.is_loading:
                worker.recovering, recovered = False, True
        for job in list(self._jobs.values()):
            if self._review(job, now) or recovered or not job.holders:
                self._dispatcher.deal(job, now)
            if job.state is JobState.AUDITING:
                self._auditor.advance(job, now)
            elif job.round and (since := timing.overdue_since(job, job.round, now)) is not None:
                assigning.back_up_overdue(job, job.round, since, now)
        for worker in self._workers.values():
            self._dispatcher.serve(worker, now)
        return self._dispatcher.take_effects()

    # ---- Which workers a job has ----

    def _assignment(self, worker: int, job: int) -> Assignment | None:
        return self._jobs[job].assignments.get(worker) if job in self._jobs else None

    def _assign(self, job: ScheduledJob, worker: Worker) -> None:
        job.assignments[worker.id] = assignment = Assignment(worker, job)
        worker.assignments.append(assignment)

    def _offer(self, assignment: Assignment, now: float) -> None:
        job, worker = assignment.job, assignment.worker
        if job.state is JobState.CLOSED:
            return
        if reason := self._auditor.why_dropped(job, worker):
            assignment.until, assignment.refusal = inf, f"dropped, as {reason}"
            assignment.move("refused")
        elif reason := failures.why_excluded(job, worker):
            assignment.until = inf
            self._refuse(assignment, reason, True, now)
        elif not (worker.recovering and worker.is_loading):
            assignment.move("asked")
            assignment.ticket, assignment.asked_at = self._dispatcher.new_ticket(), now
            self._dispatcher.emit(Load(worker.id, job.handle, assignment.ticket))

    def _refuse(self, assignment: Assignment, reason: str, broken: bool, now: float) -> None:
        job, worker = assignment.job, assignment.worker
        if reason != assignment.refusal:
            text = f"Worker {worker.name} cannot take job {job.name}: {reason}"
            self._dispatcher.emit(Notice("error", text, worker.name, job.name))
        assignment.move("refused")
        assignment.refusal = reason
        if verdict := failures.why_hopeless(job, worker, reason, broken):
            self._fail(job, verdict, now)
        self._dispatcher.deal(job, now)

    def _review(self, job: ScheduledJob, now: float) -> bool:
        """Returns whether a worker has been set aside, or taken back."""
        stragglers = timing.find_stragglers(job, now)
        for assignment, slowness in stragglers:
            timing.set_aside(assignment, now)
            name = assignment.worker.name
            text = f"Worker {name} is {slowness:.0f} times slower than the rest, and is set aside"
            self._dispatcher.emit(Notice("slow", text, name, job.name))
        return timing.take_back(job, now) or bool(stragglers)

    # ---- Tasks ----

    def _task(self, worker: int, job: int, ticket: int) -> Task | None:
        task = self._workers[worker].task
        return (
            task if task and task.ticket == ticket and task.assignment.job.handle == job else None
        )

    def _counts(self, task: Task) -> bool:
        if task.round is not task.assignment.job.round:
            return False
        return not task.check.is_settled if task.check else bool(task.shards & task.round.missing)

    # ---- Batches that fail ----

    def _crashed(self, worker: Worker, crash: CrashReport, now: float) -> None:
        if (job := self._jobs.get(crash.job)) is None:
            return
        if crash.inconclusive:
            failures.deaths_of(job, worker).unexplained.append(crash.cause)
        elif crash.kind is None:
            failures.deaths_of(job, worker).while_loading.append(crash.cause)
        elif (
            job.round
            and job.round.missing
            and (job.round.kind, job.step) == (crash.kind, crash.step)
        ):
            self._failed(job, crash.shard, worker, "crash", f"crashed ({crash.cause})", now)

    def _failed(
        self, job: ScheduledJob, shard: int, worker: Worker, event: str, deed: str, now: float
    ) -> None:
        if job.round and job.round.lease_steps:
            rounds.spread_instead(job, job.round)
            text = f"Job {job.name}: under a lease, worker {worker.name} {deed}"
            self._dispatcher.emit(Notice(event, text, worker.name, job.name))
            self._dispatcher.deal(job, now)
            return
        text, fatal = failures.count_failure(job, shard, worker, deed)
        self._dispatcher.emit(Notice(event, f"Job {job.name}: {text}", worker.name, job.name))
        if fatal:
            self._fail(job, f"one batch keeps failing: {text}", now)

    def _fail(self, job: ScheduledJob, reason: str, now: float) -> None:
        self._dispatcher.close(job, now)
        self._dispatcher.emit(Fail(job.handle, reason))
