"""Hands out the work of open rounds: it deals a job's shards, and gives each idle worker a task."""

from ps.machine import assigning, classes, timing
from ps.machine.effects import Compute, Effect, Unload
from ps.machine.state import Assignment, Check, JobState, OpenRound, ScheduledJob, Task, Worker


class Dispatcher:
    def __init__(self) -> None:
        self.jobs: dict[int, ScheduledJob] = {}  # by handle
        self._effects: list[Effect] = []
        self._tickets = 0

    def emit(self, *effects: Effect) -> None:
        self._effects += effects

    @property
    def has_effects(self) -> bool:
        return bool(self._effects)

    def take_effects(self) -> list[Effect]:
        effects, self._effects = self._effects, []
        return effects

    def new_ticket(self) -> int:
        self._tickets += 1
        return self._tickets

    def deal(self, job: ScheduledJob, now: float) -> None:
        assigning.deal(job, self.jobs.values(), now)
        if job.rules.one_arithmetic and not job.rules.arithmetic and job.holders:
            self.emit(*classes.pin(job))
            assigning.deal(job, self.jobs.values(), now)
        for each in job.holders:
            self.serve(each.worker, now)

    def close(self, job: ScheduledJob, now: float) -> None:
        """Its workers unload it, and turn to other jobs."""
        del self.jobs[job.handle]
        job.move("ended")
        assignments, job.assignments, job.holders = job.assignments.values(), {}, []
        for each in assignments:
            each.worker.assignments.remove(each)
            self.emit(Unload(each.worker.id, job.handle))
        for each in assignments:
            self.serve(each.worker, now)

    def serve(self, worker: Worker, now: float) -> None:
        """Gives an idle worker its next task, from a job in an audit, or else that with the least time."""
        if worker.task:
            return
        shared, assignments = len(self.jobs) > 1, worker.assignments
        for each in sorted(assignments, key=_urgency) if shared else assignments:
            job, round = each.job, each.job.round
            if round is None or now < round.paused_until:
                continue
            if not round.missing:
                if check := _check_asked_of(each, round):
                    self._send(each, round, check.shards, now, backup=True, check=check)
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
                shards &= -shards  # the lowest alone
            self._send(each, round, shards, now, backup=backup)
            if opens:
                round.began = now
                for other in job.holders if shared else ():
                    self.serve(other.worker, now)
            return

    def _send(
        self,
        to: Assignment,
        round: OpenRound,
        shards: int,
        now: float,
        *,
        backup: bool,
        check: Check | None = None,
    ) -> None:
        job, worker, ticket = to.job, to.worker, self.new_ticket()
        worker.task, job.active_at = Task(to, round, ticket, job.step, shards, now, check), now
        audited, is_repeat = round.audit is not None, check is not None
        self._effects.append(
            Compute(
                worker.id, job.handle, ticket, shards, backup, round.lease_steps, audited, is_repeat
            )
        )


def _urgency(assignment: Assignment) -> tuple[bool, float]:
    return assignment.job.state is not JobState.AUDITING, assignment.job.served_s


def _check_asked_of(assignment: Assignment, round: OpenRound) -> Check | None:
    checks = round.audit.checks if round.audit and assignment.is_loaded else ()
    return next((x for x in checks if x.asked is assignment and not x.is_settled), None)
