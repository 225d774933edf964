"""The course of a round's audit: who repeats which task, and when it is over.

The round stays open meanwhile, so a repeat is an ordinary task, on the very weights of the first.
"""

from collections import Counter
from enum import Enum, auto

from croupier.step.exchange import Kind
from ps.machine import timing, verdicts
from ps.machine.effects import AuditCost, Doubt, Effect, Rely
from ps.machine.state import (
    Assignment,
    AssignmentState,
    Audit,
    Check,
    OpenRound,
    ScheduledJob,
    Task,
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


class Progress(Enum):
    WAITING = auto()
    # Workers that it needed have gone, so the round must be computed again.
    BROKEN_OFF = auto()
    OVER = auto()


def sample(job: ScheduledJob, round: OpenRound) -> None:
    """Decides whether a new round is audited."""
    round_steps = job.spreading.round_steps
    rounds = max(round.lease_steps // round_steps, 1)
    if audited := rounds if job.reopenings else job.sampling.choose(round.kind, rounds):
        round.audit = Audit(shortened_lease=audited < rounds)
        if audited < rounds:
            round.lease_steps = audited * round_steps


def asked_of(assignment: Assignment, round: OpenRound) -> Check | None:
    checks = round.audit.checks if round.audit and assignment.is_loaded else ()
    return next((x for x in checks if x.asked is assignment and not x.is_settled), None)


def note_answer(task: Task, checksum: int) -> None:
    check = task.check
    assert check
    check.answers.setdefault(task.assignment.worker.identity, []).append(checksum)
    check.is_settled = not verdicts.differ(check.answers)
    if check.asked is task.assignment:
        check.asked = None


def find_faulty(job: ScheduledJob, checks: list[Check]) -> dict[Identity, str]:
    return {
        worker: f"it computed {_task(job)} of job {job.name} wrongly"
        for check in checks
        if not check.is_settled
        for worker in verdicts.at_fault(check.answers)
    }


def _task(job: ScheduledJob) -> str:
    assert job.round
    return _TASKS.get(job.round.kind, "{}").format(f"step {job.step:,}")


def progress(job: ScheduledJob, audit: Audit, kind: Kind, now: float) -> Progress:
    unsettled, waited_s = [each for each in audit.checks if not each.is_settled], now - audit.began
    disputed = [each for each in unsettled if verdicts.differ(each.answers)]
    if not disputed and waited_s > job.sampling.longest_wait_s(kind):
        return Progress.OVER
    if any(each.asked for each in unsettled):
        return Progress.WAITING
    if disputed and job.is_loading and waited_s < _WAIT_FOR_LOADING_S:
        return Progress.WAITING
    needed = disputed if job.sampling.is_budgeted else unsettled
    broken_off = not all(verdicts.is_complete(each.answers) for each in needed)
    return (
        Progress.BROKEN_OFF if broken_off and job.reopenings < _MOST_REOPENINGS else Progress.OVER
    )


def doubts(job: ScheduledJob, audit: Audit) -> list[Effect]:
    effects: list[Effect] = []
    sampling = job.sampling
    for answers in (each.answers for each in audit.checks if verdicts.differ(each.answers)):
        # If one of them is caught later, the job goes back to before this doubt.
        effects += [Rely(job.handle, each.name, job.step - job.is_evaluating) for each in answers]
        reason = verdicts.describe_doubt(answers, _task(job), sampling.runs_user_code)
        effects.append(Doubt(job.handle, reason))
        if sampling.runs_user_code and verdicts.points_to_the_code(answers):
            sampling.share = 0  # more audits could only drop a sound worker by chance
    return effects


def close(job: ScheduledJob, round: OpenRound, now: float) -> AuditCost:
    audit = round.audit
    assert audit
    audit.took_s = cost_s = now - audit.began
    if audit.shortened_lease and round.began is not None:  # so the state has made one more trip
        cost_s += max(audit.began - round.began - round.work.step_s - round.work.evaluation_s, 0)
    if not any(
        verdicts.differ(each.answers) for each in audit.checks
    ):  # which must not put off the next
        job.sampling.audit_took(round.kind, cost_s)
    alone = {x.author for x in audit.checks if not (x.is_settled and len(x.answers) > 1)}
    round.newcomers = tuple(each for each in round.newcomers if each in alone)
    return AuditCost(
        audit.took_s, cost_s, all(sum(map(len, x.answers.values())) > 1 for x in audit.checks)
    )


def ask(job: ScheduledJob, round: OpenRound, checks: list[Check], now: float) -> None:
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
