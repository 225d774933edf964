"""The course of a round's audit: who repeats which task, and when it is over.

The round stays open meanwhile, so a repeat is an ordinary task, on the very weights of the first.
"""

from collections import Counter
from enum import Enum, auto

from croupier.step.exchange import Kind
from ps.machine import rounds, timing, verdicts
from ps.machine.dispatching import Dispatcher
from ps.machine.effects import AuditCost, Doubt, Drop, Effect, Notice, Rely, Reopen
from ps.machine.state import (
    Assignment,
    AssignmentState,
    Audit,
    Check,
    OpenRound,
    ScheduledJob,
    Worker,
)
from ps.machine.verdicts import Identity

# A worker that is frozen is disconnected in about this time. One whose code hangs never is.
_STUCK_S = 15.0
# Answers that differ wait this long for a worker that is still loading the job, which could decide.
_WAIT_FOR_LOADING_S = 30.0
_MOST_REOPENINGS = 3
_TASKS = {
    Kind.INITIALISE: "the first weights",
    Kind.LEASE: "a lease from {}",
    Kind.EVALUATE: "the evaluation at {}",
    Kind.SUMMARISE: "the evaluation at {}",
}


class _Progress(Enum):
    WAITING = auto()
    # Workers that it needed have gone, so the round must be computed again.
    BROKEN_OFF = auto()
    OVER = auto()


class Auditor:
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        # Those that have computed a built-in model wrongly, and why. No later job is given to them.
        self._faulty: dict[Identity, str] = {}

    def why_dropped(self, job: ScheduledJob, worker: Worker) -> str:
        """Empty unless an audit has caught the worker, in this job or in one of a built-in model."""
        return job.rules.dropped.get(worker.name) or self._faulty.get(worker.identity, "")

    def answered(self, by: Assignment, check: Check, checksum: int, now: float) -> None:
        check.answers.setdefault(by.worker.identity, []).append(checksum)
        check.is_settled = not check.is_disputed
        if check.asked is by:
            check.asked = None
        self.advance(by.job, now, [check])

    def raised(self, by: Assignment, check: Check, now: float) -> None:
        """The batch is sound, since another worker has computed it."""
        check.failed.add(by.worker.identity)
        self.advance(by.job, now, [check])

    def advance(self, job: ScheduledJob, now: float, changed: list[Check] | None = None) -> None:
        """Takes the job's audit a step further. With `changed`, only those checks are looked at again."""
        round, dispatcher = job.round, self._dispatcher
        assert round and round.audit
        checks = changed or round.audit.checks
        if faulty := _find_faulty(job, checks):
            self._drop(job, faulty, now)
            return
        _ask(job, round, checks, now)
        match _progress(job, round.audit, round.kind, now):
            case _Progress.WAITING:
                for check in checks:
                    if check.asked and not check.is_settled:
                        dispatcher.serve(check.asked.worker, now)
            case _Progress.BROKEN_OFF:
                job.move("audit over")
                job.last_round, job.reopenings = None, job.reopenings + 1
                dispatcher.emit(Reopen(job.handle))
            case _Progress.OVER:
                dispatcher.emit(*_doubts(job, round.audit))
                cost = _close(job, round, now)
                dispatcher.emit(*rounds.end(job, round, "audit over", now, cost))

    def _drop(self, job: ScheduledJob, faulty: dict[Identity, str], now: float) -> None:
        """One job's own code must not cost other jobs their workers, whatever it does."""
        dispatcher, jobs = self._dispatcher, [job]
        if not job.sampling.runs_user_code:
            self._faulty |= faulty
            jobs = list(dispatcher.jobs.values())
        for worker, reason in faulty.items():
            text = f"Worker {worker.name} is dropped, as {reason}"
            dispatcher.emit(Notice("audit", text, worker.name, job.name))
        for each in jobs:
            dispatcher.close(each, now)
            dispatcher.emit(Drop(each.handle, faulty))


def _find_faulty(job: ScheduledJob, checks: list[Check]) -> dict[Identity, str]:
    return {
        worker: f"it computed {_task(job)} of job {job.name} wrongly"
        for check in checks
        if not check.is_settled
        for worker in verdicts.at_fault(check.answers)
    }


def _task(job: ScheduledJob) -> str:
    assert job.round
    return _TASKS.get(job.round.kind, "{}").format(f"step {job.step:,}")


def _progress(job: ScheduledJob, audit: Audit, kind: Kind, now: float) -> _Progress:
    unsettled, waited_s = [each for each in audit.checks if not each.is_settled], now - audit.began
    disputed = [each for each in unsettled if each.is_disputed]
    if not disputed and waited_s > job.sampling.longest_wait_s(kind):
        return _Progress.OVER
    if any(each.asked for each in unsettled):
        return _Progress.WAITING
    if disputed and job.is_loading and waited_s < _WAIT_FOR_LOADING_S:
        return _Progress.WAITING
    needed = disputed if job.sampling.is_budgeted else unsettled
    if all(verdicts.is_complete(each.answers) for each in needed):
        return _Progress.OVER
    return _Progress.BROKEN_OFF if job.reopenings < _MOST_REOPENINGS else _Progress.OVER


def _doubts(job: ScheduledJob, audit: Audit) -> list[Effect]:
    effects: list[Effect] = []
    sampling = job.sampling
    for answers in (each.answers for each in audit.checks if each.is_disputed):
        # If one of them is caught later, the job goes back to before this doubt.
        effects += [Rely(job.handle, each.name, job.last_unaffected_step) for each in answers]
        reason = verdicts.describe_doubt(answers, _task(job), sampling.runs_user_code)
        effects.append(Doubt(job.handle, reason))
        if sampling.runs_user_code and verdicts.points_to_the_code(answers):
            sampling.share = 0  # more audits could only drop a sound worker by chance
    return effects


def _close(job: ScheduledJob, round: OpenRound, now: float) -> AuditCost:
    audit = round.audit
    assert audit
    audit.took_s = cost_s = now - audit.began
    if audit.shortened_lease and round.began is not None:  # so the state has made one more trip
        cost_s += max(audit.began - round.began - round.work.step_s - round.work.evaluation_s, 0)
    # The time that a dispute takes must not put off the next audit.
    if not any(each.is_disputed for each in audit.checks):
        job.sampling.audit_took(round.kind, cost_s)
    unconfirmed = {x.author for x in audit.checks if not (x.is_settled and len(x.answers) > 1)}
    round.newcomers = tuple(each for each in round.newcomers if each in unconfirmed)
    return AuditCost(audit.took_s, cost_s, all(each.was_repeated for each in audit.checks))


def _ask(job: ScheduledJob, round: OpenRound, checks: list[Check], now: float) -> None:
    """Gives each of these checks a worker that can still answer it, if there is any."""
    assert round.audit
    able = [each for each in job.loaded if _is_able(each, round, now)]
    load = Counter(each.asked for each in round.audit.checks if not each.is_settled)
    for check in checks:
        if not check.is_settled and (check.asked not in able or _has_failed(check)):
            check.asked = _choose(check, able, load)
            load[check.asked] += 1


def _has_failed(check: Check) -> bool:
    return bool(check.asked and check.asked.worker.identity in check.failed)


def _is_able(assignment: Assignment, round: OpenRound, now: float) -> bool:
    if assignment.worker.recovering or (round.lease_steps and not assignment.holds_all_rows):
        return False
    task = assignment.worker.task
    return not task or now - task.sent_at < _STUCK_S + timing.patience_s(task.assignment.job)


def _choose(
    check: Check, able: list[Assignment], load: Counter[Assignment | None]
) -> Assignment | None:
    answers, author = check.answers, check.author
    able = [
        each
        for each in able
        if each.arithmetic == author.arithmetic and each.worker.identity not in check.failed
    ]
    heard = [each for each in able if each.worker.identity in answers]
    if len(heard) < verdicts.MOST_WORKERS and len(heard) < len(able):
        # All else being equal, each worker checks the one before it, so that all work at once.
        return min(
            (each for each in able if each.worker.identity not in answers),
            key=lambda each: (
                each.state is not AssignmentState.ACTIVE,
                not each.holds_all_rows,
                load[each],
                each.worker.task is not None,
                each.worker.id < author.worker.id,
                each.worker.id,
            ),
        )
    # One of a majority first, since its repeat decides.
    return max(
        (x for x in heard if len(answers[x.worker.identity]) < verdicts.MOST_ANSWERS_EACH),
        key=lambda each: verdicts.support(answers, answers[each.worker.identity][0]),
        default=None,
    )
