"""The course of a round: it opens spread or leased, and audited or not, and ends with its last answer."""

from collections.abc import Iterable

from croupier.step.exchange import ONE_SHARD, Kind
from ps.machine import assigning
from ps.machine.effects import Apply, AuditCost, Effect, Rely
from ps.machine.spreading import Work
from ps.machine.state import Audit, Check, JobEvent, OpenRound, ScheduledJob, Task

_NO_AUDIT = Audit()


def begin(
    job: ScheduledJob, kind: Kind, step: int, jobs: Iterable[ScheduledJob], now: float
) -> None:
    round = OpenRound(kind, 1 if kind in ONE_SHARD else job.tree.all)
    if not job.spreading.refusal:
        _time_last_round(job, step, now)
        if kind is Kind.GRADIENT:
            _spread_or_lease(job, round, step, jobs, now)
    job.step = step
    _audit_or_not(job, round)
    job.move("round opened", round)
    if job.backed_up_at is not None:
        assigning.renew_backups(job, round, job.backed_up_at)


def spread_instead(job: ScheduledJob, lease: OpenRound) -> None:
    job.spreading.lease_failed(job.step, lease.lease_steps)
    job.move("lease failed", round := OpenRound(Kind.GRADIENT, job.tree.all))
    _audit_or_not(job, round)


def _time_last_round(job: ScheduledJob, step: int, now: float) -> None:
    if (last := job.last_round) is None or last.began is None:
        return
    spreading, steps, audit = job.spreading, step - job.step, last.audit or _NO_AUDIT
    took_s = now - last.began - audit.took_s
    if last.kind is Kind.LEASE:
        if steps and not audit.shortened_lease:
            spreading.lease_took(steps, took_s, last.work)
        if last.work.stopped_short:
            spreading.lease_failed(step, 1)
    elif steps:
        spreading.spread_took(steps, took_s, last.work.computing_s + now - last.ended)


def _spread_or_lease(
    job: ScheduledJob, round: OpenRound, step: int, jobs: Iterable[ScheduledJob], now: float
) -> None:
    spreading, loaded, was_leased = job.spreading, job.loaded, job.spreading.leased
    may_lease = all(each.holds_all_rows for each in loaded)
    round.lease_steps = spreading.choose(step, len(loaded), may_lease, now)
    if round.lease_steps:
        round.kind, job.usual_s[Kind.LEASE] = Kind.LEASE, spreading.lease_s
    if spreading.leased or was_leased:  # each lease goes to a worker with the fewest other jobs
        assigning.deal(job, jobs, now)


def _audit_or_not(job: ScheduledJob, round: OpenRound) -> None:
    """A lease stands for many rounds, and is cut down to those that are audited."""
    round_steps = job.spreading.round_steps
    rounds = max(round.lease_steps // round_steps, 1)
    audited = rounds if job.reopenings else job.sampling.choose(round.kind, rounds)
    if audited:
        round.audit = Audit(shortened_lease=audited < rounds)
        if audited < rounds:
            round.lease_steps = audited * round_steps


def end_task(task: Task, now: float) -> None:
    """Whether or not its answer counts."""
    assignment, job = task.assignment, task.assignment.job
    assignment.worker.task = None
    job.served_s += now - task.sent_at
    if job.deaths:
        job.deaths.pop(assignment.worker.name, None)
    if task.round.kind is Kind.GRADIENT and not task.check:
        assignment.busy_s += now - task.sent_at
        assignment.timed_tasks += 1


def count_answer(task: Task, work: Work, checksum: int, now: float) -> list[Effect]:
    """The last answer ends the round, or begins its audit."""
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
        return []
    round.began = round.began or task.sent_at
    if audit:
        audit.began = now
        job.move("audit begun", round)
        return []
    rounds = round.lease_steps / job.spreading.round_steps or 1
    job.sampling.passed(round.kind, rounds, now - round.began)
    return end(job, round, "last shard answered", now)


def end(
    job: ScheduledJob, round: OpenRound, event: JobEvent, now: float, cost: AuditCost | None = None
) -> list[Effect]:
    effects: list[Effect] = []
    for each in round.newcomers:
        each.relied_on = True
        effects.append(Rely(job.handle, each.worker.name, job.last_unaffected_step))
    job.move(event)
    job.last_round, round.ended, job.reopenings = round, now, 0
    last = round.audit.began if round.audit else now
    effects.append(Apply(job.handle, round.began or last, round.first_answer or last, last, cost))
    return effects
