"""The state machine: events go in, and effects come out, to be carried out in order."""

from math import inf

from croupier.orders import Geometry
from croupier.step.exchange import ONE_SHARD, Kind
from croupier.step.tree import tree_of
from ps.machine import assigning, auditing, classes, failures, timing
from ps.machine.effects import (
    Apply,
    AuditCost,
    Compute,
    Drop,
    Effect,
    Fail,
    Load,
    Notice,
    Rely,
    Reopen,
    Unload,
)
from ps.machine.failures import CrashReport
from ps.machine.sampling import Sampling
from ps.machine.spreading import Spreading, Work
from ps.machine.state import (
    Assignment,
    AssignmentState,
    Audit,
    Check,
    JobEvent,
    JobState,
    OpenRound,
    ScheduledJob,
    Task,
    Worker,
    WorkerRules,
)
from ps.machine.verdicts import Identity
from ps.machine.views import AssignmentView, JobView, view_assignment, view_job

TICK_S = 0.05  # how often `tick` is due while there are jobs
# A worker may lack memory, disk or a model file only for a while, so it is asked again.
_ASK_AGAIN_S, _MOST_DOUBLINGS = 5.0, 6
_LOSSES_TO_END_LEASE = 2
_NO_AUDIT = Audit()


class Scheduler:
    def __init__(self) -> None:
        self._workers: dict[int, Worker] = {}
        self._jobs: dict[int, ScheduledJob] = {}
        self._effects: list[Effect] = []
        self._tickets = 0
        # Those that have computed a built-in model wrongly, and why. No job is given to them.
        self._faulty: dict[Identity, str] = {}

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
        return self._taken()

    def workers_allowed(self, handle: int, count: int, now: float) -> list[Effect]:
        """At most so many may hold its shards."""
        self._jobs[handle].most_workers = count
        self._deal(self._jobs[handle], now)
        return self._taken()

    def round_opened(self, handle: int, kind: Kind, step: int, now: float) -> list[Effect]:
        job = self._jobs[handle]
        round = OpenRound(kind, 1 if kind in ONE_SHARD else job.tree.all)
        if not job.spreading.refusal:
            self._spread_or_lease(job, round, step, now)
        job.step = step
        auditing.sample(job, round)
        job.move("round opened", round)
        if job.backed_up_at is not None:
            assigning.renew_backups(job, round, job.backed_up_at)
        for each in job.holders:
            self._serve(each.worker, now)
        return self._taken()

    def job_ended(self, handle: int, now: float) -> list[Effect]:
        if handle in self._jobs:
            self._close(self._jobs[handle], now)
        return self._taken()

    # ---- Events of workers ----

    def worker_joined(
        self, worker_id: int, name: str, instance: int, crash: CrashReport | None, now: float
    ) -> list[Effect]:
        worker = Worker(worker_id, name, instance, recovering=crash is not None)
        self._effects.append(Notice("joined", f"Worker {name} joined", name))
        if crash:
            self._crashed(worker, crash, now)
        self._workers[worker_id] = worker
        for job in self._jobs.values():
            worker.recovering |= failures.count_restart(job, worker)
            self._assign(job, worker)
        for assignment in list(worker.assignments):
            self._offer(assignment, now)
        return self._taken()

    def worker_left(self, worker_id: int, how: str, now: float) -> list[Effect]:
        """For whatever reason. A lost connection never counts against a batch."""
        worker = self._workers.pop(worker_id)
        self._effects.append(Notice("left", f"Worker {worker.name} left: {how}", worker.name))
        if (task := worker.task) and task.check:
            task.check.failed.add(worker.identity)
        elif task:
            failures.note_loss(task.round, now)
            job, round = task.assignment.job, task.round
            # A lease needs more memory than a step, and a container that runs out reports nothing.
            if self._counts(task) and round.lease_steps and round.losses >= _LOSSES_TO_END_LEASE:
                self._spread_instead(job, round)
        for each in worker.assignments:
            if each.state is AssignmentState.LOADING or (task and task.assignment is each):
                failures.deaths_of(each.job, worker).lost_instance = worker.instance
            del each.job.assignments[worker_id]
        worker.assignments = []
        for job in self._jobs.values():
            self._deal(job, now)
        return self._taken()

    def loaded(
        self, worker: int, job: int, holds_all_rows: bool, arithmetic: str, now: float
    ) -> list[Effect]:
        assignment = self._jobs[job].assignments[worker]
        assignment.move("loaded")
        assignment.holds_all_rows, assignment.refusal, assignment.setbacks = holds_all_rows, "", 0
        assignment.arithmetic = arithmetic
        self._effects += classes.leave_out_if_other(assignment)
        if deaths := assignment.job.deaths.get(assignment.worker.name):
            deaths.while_loading.clear()
        self._deal(assignment.job, now)
        return self._taken()

    def refused(self, worker: int, job: int, reason: str, broken: bool, now: float) -> list[Effect]:
        """`broken` says that loading raised an error, and not that the worker lacks something."""
        assignment = self._jobs[job].assignments[worker]
        assignment.until = now + _ASK_AGAIN_S * 2 ** min(assignment.setbacks, _MOST_DOUBLINGS)
        assignment.setbacks += 1
        self._refuse(assignment, reason, broken, now)
        return self._taken()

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
            self._deal(assignment.job, now)
        self._serve(worker, now)
        return self._taken()

    def answered(
        self, worker: int, job: int, ticket: int, work: Work, now: float, checksum: int = 0
    ) -> list[Effect]:
        """The caller has added the answer to the round's total, if `wants` said so."""
        if task := self._task(worker, job, ticket):
            self._end_task(task, now)
            if self._counts(task) and task.check:
                auditing.note_answer(task, checksum)
                self._audit(task.assignment.job, now, [task.check])
            elif self._counts(task):
                self._count_answer(task, work, checksum, now)
            # After a step, its job's next round has the first claim on the worker.
            is_open = task.round.missing or task.round is task.assignment.job.round
            if is_open or task.round.kind is not Kind.GRADIENT or not self._effects:
                self._serve(task.assignment.worker, now)
        return self._taken()

    def raised(self, worker: int, job: int, ticket: int, text: str, now: float) -> list[Effect]:
        if task := self._task(worker, job, ticket):
            self._end_task(task, now)
            if self._counts(task) and task.check:
                # The batch is sound, since another has computed it.
                task.check.failed.add(task.assignment.worker.identity)
                self._audit(task.assignment.job, now, [task.check])
            elif self._counts(task):
                assignment = task.assignment
                timing.set_aside(assignment, now)  # in case the fault is the worker's own
                shard = task.shards.bit_length() - 1 if task.shards.bit_count() == 1 else -1
                deed = f"raised an error:\n{text}"
                self._failed(assignment.job, shard, assignment.worker, "error", deed, now)
                self._deal(assignment.job, now)
            self._serve(task.assignment.worker, now)
        return self._taken()

    def tick(self, now: float) -> list[Effect]:
        recovered = False
        for worker in self._workers.values():
            for each in list(worker.assignments):
                if each.state is AssignmentState.REFUSED and each.until <= now:
                    each.move("time is up")
                if each.state is AssignmentState.QUEUED:
                    self._offer(each, now)
            if worker.recovering and not _is_loading(worker):
                worker.recovering, recovered = False, True
        for job in list(self._jobs.values()):
            if self._review(job, now) or recovered or not job.holders:
                self._deal(job, now)
            if job.state is JobState.AUDITING:
                self._audit(job, now)
            elif job.round and (since := timing.overdue_since(job, job.round, now)) is not None:
                assigning.back_up_overdue(job, job.round, since, now)
        for worker in self._workers.values():
            self._serve(worker, now)
        return self._taken()

    def _taken(self) -> list[Effect]:
        effects, self._effects = self._effects, []
        return effects

    # ---- Who holds which shards ----

    def _assignment(self, worker: int, job: int) -> Assignment | None:
        return self._jobs[job].assignments.get(worker) if job in self._jobs else None

    def _assign(self, job: ScheduledJob, worker: Worker) -> None:
        job.assignments[worker.id] = assignment = Assignment(worker, job)
        worker.assignments.append(assignment)

    def _offer(self, assignment: Assignment, now: float) -> None:
        job, worker = assignment.job, assignment.worker
        if job.state is JobState.CLOSED:
            return
        if reason := job.rules.dropped.get(worker.name) or self._faulty.get(worker.identity):
            assignment.until, assignment.refusal = inf, f"dropped, as {reason}"
            assignment.move("refused")
        elif reason := failures.why_excluded(job, worker):
            assignment.until = inf
            self._refuse(assignment, reason, True, now)
        elif not (worker.recovering and _is_loading(worker)):
            self._tickets += 1
            assignment.move("asked")
            assignment.ticket, assignment.asked_at = self._tickets, now
            self._effects.append(Load(worker.id, job.handle, self._tickets))

    def _refuse(self, assignment: Assignment, reason: str, broken: bool, now: float) -> None:
        job, worker = assignment.job, assignment.worker
        if reason != assignment.refusal:
            text = f"Worker {worker.name} cannot take job {job.name}: {reason}"
            self._effects.append(Notice("error", text, worker.name, job.name))
        assignment.move("refused")
        assignment.refusal = reason
        if verdict := failures.why_hopeless(job, worker, reason, broken):
            self._fail(job, verdict, now)
        self._deal(job, now)

    def _deal(self, job: ScheduledJob, now: float) -> None:
        assigning.deal(job, self._jobs.values(), now)
        if job.rules.one_arithmetic and not job.rules.arithmetic and job.holders:
            self._effects += classes.pin(job)
            assigning.deal(job, self._jobs.values(), now)
        for each in job.holders:
            self._serve(each.worker, now)

    def _spread_or_lease(self, job: ScheduledJob, round: OpenRound, step: int, now: float) -> None:
        spreading, last, steps = job.spreading, job.last_round, step - job.step
        audit = last.audit if last and last.audit else _NO_AUDIT
        if last and last.began is not None and last.kind is Kind.LEASE:
            if steps and not audit.shortened_lease:
                spreading.lease_took(steps, now - last.began - audit.took_s, last.work)
            if last.work.stopped_short:
                spreading.lease_failed(step, 1)
        elif last and last.began is not None and steps:
            took_s = now - last.began - audit.took_s
            spreading.spread_took(steps, took_s, last.work.computing_s + now - last.ended)
        if round.kind is not Kind.GRADIENT:
            return
        loaded, was_leased = job.loaded, spreading.leased
        may_lease = all(each.holds_all_rows for each in loaded)
        round.lease_steps = spreading.choose(step, len(loaded), may_lease, now)
        if round.lease_steps:
            round.kind, job.usual_s[Kind.LEASE] = Kind.LEASE, spreading.lease_s
        if spreading.leased or was_leased:  # each lease goes to a worker with the fewest other jobs
            assigning.deal(job, self._jobs.values(), now)

    def _spread_instead(self, job: ScheduledJob, lease: OpenRound) -> None:
        job.spreading.lease_failed(job.step, lease.lease_steps)
        job.move("lease failed", round := OpenRound(Kind.GRADIENT, job.tree.all))
        auditing.sample(job, round)

    def _review(self, job: ScheduledJob, now: float) -> bool:
        """Returns whether a worker has been set aside, or taken back."""
        stragglers = timing.find_stragglers(job, now)
        for assignment, slowness in stragglers:
            timing.set_aside(assignment, now)
            name = assignment.worker.name
            text = f"Worker {name} is {slowness:.0f} times slower than the rest, and is set aside"
            self._effects.append(Notice("slow", text, name, job.name))
        return timing.take_back(job, now) or bool(stragglers)

    def _close(self, job: ScheduledJob, now: float) -> None:
        del self._jobs[job.handle]
        job.move("ended")
        assignments, job.assignments, job.holders = job.assignments.values(), {}, []
        for each in assignments:
            each.worker.assignments.remove(each)
            self._effects.append(Unload(each.worker.id, job.handle))
        for each in assignments:
            self._serve(each.worker, now)

    # ---- Tasks ----

    def _serve(self, worker: Worker, now: float) -> None:
        """Gives an idle worker its next task, from a job in an audit, or else that with the least time."""
        if worker.task:
            return
        shared, assignments = len(self._jobs) > 1, worker.assignments
        for each in sorted(assignments, key=_urgency) if shared else assignments:
            job, round = each.job, each.job.round
            if round is None or now < round.paused_until:
                continue
            if not round.missing:
                if check := auditing.asked_of(each, round):
                    self._send(each, round, check.shards, True, now, check)
                    return
                continue
            if round.lease_steps and round.began is None:
                assigning.take_waiting_lease(each)
            # Its own shards first and apart, as it has prepared them.
            shards = each.shards & round.missing or each.backups & round.missing
            opens = round.began is None
            if not shards or (opens and shared and timing.must_yield(job, now)):
                continue
            # After a failure it must not look ahead, or the next step's crash would count for this one.
            backup = shards != each.shards or round.failures is not None
            if round.failures is not None:
                shards &= -shards
            self._send(each, round, shards, backup, now)
            if opens:
                round.began = now
                for other in job.holders if shared else ():
                    self._serve(other.worker, now)
            return

    def _send(
        self,
        to: Assignment,
        round: OpenRound,
        shards: int,
        backup: bool,
        now: float,
        check: Check | None = None,
    ) -> None:
        self._tickets += 1
        job, worker, ticket = to.job, to.worker, self._tickets
        worker.task, job.active_at = Task(to, round, ticket, job.step, shards, now, check), now
        how = backup, round.lease_steps, round.audit is not None, check is not None
        self._effects.append(Compute(worker.id, job.handle, ticket, shards, *how))

    def _task(self, worker: int, job: int, ticket: int) -> Task | None:
        task = self._workers[worker].task
        return (
            task if task and task.ticket == ticket and task.assignment.job.handle == job else None
        )

    def _counts(self, task: Task) -> bool:
        if task.round is not task.assignment.job.round:
            return False
        return not task.check.is_settled if task.check else bool(task.shards & task.round.missing)

    def _end_task(self, task: Task, now: float) -> None:
        assignment, job = task.assignment, task.assignment.job
        assignment.worker.task = None
        job.served_s += now - task.sent_at
        if job.deaths:
            job.deaths.pop(assignment.worker.name, None)
        if task.round.kind is Kind.GRADIENT and not task.check:
            assignment.busy_s += now - task.sent_at
            assignment.timed_tasks += 1

    def _count_answer(self, task: Task, work: Work, checksum: int, now: float) -> None:
        round, job, took_s = task.round, task.assignment.job, now - task.sent_at
        job.active_at = now
        round.missing &= ~task.shards
        if round.first_answer is None:
            round.first_answer = now
            if not job.spreading.refusal:
                parts = job.tree.all.bit_count() / task.shards.bit_count()
                round.work = work._replace(computing_s=work.computing_s * parts)
            job.usual_s[round.kind] = 0.8 * job.usual_s.get(round.kind, took_s) + 0.2 * took_s
        if not task.assignment.relied_on:
            round.newcomers += (task.assignment,)
        if audit := round.audit:
            answers = {task.assignment.worker.identity: [checksum]}
            audit.checks.append(Check(task.assignment, task.shards, answers))
        if round.missing:
            return
        round.began = round.began or task.sent_at
        if audit:
            audit.began = now
            job.move("audit begun", round)
            self._audit(job, now)
        else:
            rounds = round.lease_steps / job.spreading.round_steps or 1
            job.sampling.passed(round.kind, rounds, now - round.began)
            self._apply(job, round, "last shard answered", now)

    def _apply(
        self,
        job: ScheduledJob,
        round: OpenRound,
        event: JobEvent,
        now: float,
        cost: AuditCost | None = None,
    ) -> None:
        for each in round.newcomers:
            each.relied_on = True
            self._effects.append(Rely(job.handle, each.worker.name, job.step - job.is_evaluating))
        job.move(event)
        job.last_round, round.ended, job.reopenings = round, now, 0
        last = round.audit.began if round.audit else now
        times = round.began or last, round.first_answer or last, last
        self._effects.append(Apply(job.handle, *times, cost))

    # ---- Audits ----

    def _audit(self, job: ScheduledJob, now: float, checks: list[Check] | None = None) -> None:
        """Takes the audit a step further. With `checks`, only those have changed."""
        round = job.round
        assert round and round.audit
        checks = checks or round.audit.checks
        if faulty := auditing.find_faulty(job, checks):
            self._drop(job, faulty, now)
            return
        auditing.ask(job, round, checks, now)
        match auditing.progress(job, round.audit, round.kind, now):
            case auditing.Progress.WAITING:
                for check in checks:
                    if check.asked and not check.is_settled:
                        self._serve(check.asked.worker, now)
            case auditing.Progress.BROKEN_OFF:
                job.move("audit over")
                job.last_round, job.reopenings = None, job.reopenings + 1
                self._effects.append(Reopen(job.handle))
            case auditing.Progress.OVER:
                self._effects += auditing.doubts(job, round.audit)
                self._apply(job, round, "audit over", now, auditing.close(job, round, now))

    def _drop(self, job: ScheduledJob, faulty: dict[Identity, str], now: float) -> None:
        """One job's own code must not cost other jobs their workers, whatever it does."""
        jobs = [job]
        if not job.sampling.runs_user_code:
            self._faulty |= faulty
            jobs = list(self._jobs.values())
        for worker, reason in faulty.items():
            text = f"Worker {worker.name} is dropped, as {reason}"
            self._effects.append(Notice("audit", text, worker.name, job.name))
        for each in jobs:
            self._close(each, now)
            self._effects.append(Drop(each.handle, faulty))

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
            self._spread_instead(job, job.round)
            text = f"Job {job.name}: under a lease, worker {worker.name} {deed}"
            self._effects.append(Notice(event, text, worker.name, job.name))
            self._deal(job, now)
            return
        text, fatal = failures.count_failure(job, shard, worker, deed)
        self._effects.append(Notice(event, f"Job {job.name}: {text}", worker.name, job.name))
        if fatal:
            self._fail(job, f"one batch keeps failing: {text}", now)

    def _fail(self, job: ScheduledJob, reason: str, now: float) -> None:
        self._close(job, now)
        self._effects.append(Fail(job.handle, reason))


def _urgency(assignment: Assignment) -> tuple[bool, float]:
    return assignment.job.state is not JobState.AUDITING, assignment.job.served_s


def _is_loading(worker: Worker) -> bool:
    return any(each.state is AssignmentState.LOADING for each in worker.assignments)
