"""Copies of the scheduler's state for those who watch it, with the reason for any wait in words."""

from dataclasses import dataclass

from croupier.base.wording import duration, listed
from croupier.step.exchange import Kind
from ps.machine.state import Assignment, AssignmentState, ScheduledJob

# Work that has lasted this long, and several times as long as usual, is worth a mention.
_LONG_S, _TIMES_USUAL = 3.0, 5
_DOING = {Kind.INITIALISE: "initialising", Kind.EVALUATE: "evaluating", Kind.LEASE: "computing"}
_DOING[Kind.SUMMARISE] = _DOING[Kind.EVALUATE]
_IDLE = {AssignmentState.ACTIVE: "spare", AssignmentState.SET_ASIDE: "set aside"}


@dataclass(frozen=True)
class AssignmentView:
    worker: int
    worker_name: str
    job: int
    shards: int
    awaited: bool  # the open round lacks some of them
    reason: str  # why it has none, or what has held the worker for long
    # The time that some of its latest gradient tasks took, and their number.
    busy_s: float
    timed_tasks: int
    arithmetic: str = ""  # its class, once it has loaded the job


@dataclass(frozen=True)
class JobView:
    waiting: str  # why no worker is computing for it
    slow: str  # why its round takes unusually long
    refused_by_all: bool
    lease_s: float  # 0 while it is spread
    spreading: str  # whether it is spread or leased, and why
    assignments: list[AssignmentView]

    @property
    def holders(self) -> list[AssignmentView]:
        return [each for each in self.assignments if each.shards]


def view_assignment(assignment: Assignment, now: float) -> AssignmentView:
    worker, job, shards = assignment.worker, assignment.job, assignment.shards
    return AssignmentView(
        worker.id,
        worker.name,
        job.handle,
        shards,
        awaited=bool(job.round and shards & job.round.missing),
        reason=assignment.refusal or _reason(assignment, now),
        busy_s=assignment.busy_s,
        timed_tasks=assignment.timed_tasks,
        arithmetic=assignment.arithmetic,
    )


def _reason(assignment: Assignment, now: float) -> str:
    if held := _long_work(assignment, now):
        return f"held, {held}"
    return "" if assignment.shards else _IDLE.get(assignment.state, "loading")


def view_job(job: ScheduledJob, now: float) -> JobView:
    began = job.round.began if job.round else now
    waiting = slow = ""
    if (rules := job.rules).arithmetic and not (job.loaded or job.is_loading):
        like = f", like {rules.example}" if rules.example else ""
        waiting = (
            f"Waiting for a worker of arithmetic class {rules.arithmetic}{like}. That class began the "
            "job, and --one-arithmetic allows no other."
        )
    elif job.refused_by_all:
        waiting = f"No worker can take this job: {next(iter(job.assignments.values())).refusal}"
    elif not job.assignments:
        waiting = "No worker is connected. Start one with croupier-worker."
    elif not job.holders:
        waiting = _held(job, now) or "Workers are loading the data and the model."
    elif began is None:
        waiting = _held(job, now)
    elif now - began > _LONG_S:
        slow = _held(job, now)
    assignments = [view_assignment(each, now) for each in job.assignments.values()]
    holders = [each.worker.name for each in job.holders]
    spreading = job.spreading.describe(holders) if holders else ""
    lease_s = job.spreading.lease_s if job.spreading.leased else 0.0
    return JobView(waiting, slow, job.refused_by_all, lease_s, spreading, assignments)


def _held(job: ScheduledJob, now: float) -> str:
    missing = job.round.missing if job.round else 0
    needed = [each for each in job.holders if (each.shards | each.backups) & missing]
    needed = needed or [each for each in job.assignments.values() if not each.refusal]
    held = [(each.worker.name, doing) for each in needed if (doing := _long_work(each, now))]
    if not held:
        return ""
    others = f" So are {listed(name for name, _ in held[1:])}." if held[1:] else ""
    return f"Worker {held[0][0]} is held: it has been {held[0][1]}.{others}"


def _long_work(assignment: Assignment, now: float) -> str:
    """What has kept the worker from this job for long, if anything has. It may be another job."""
    worker = assignment.worker
    if task := worker.task:
        owner, took_s = task.assignment.job, now - task.sent_at
        if took_s > max(_LONG_S, _TIMES_USUAL * owner.usual_s.get(task.round.kind, 0)):
            doing = _DOING.get(task.round.kind, f"computing step {task.step:,} of")
            return f"{doing} job {owner.name} for {duration(took_s)}"
    for each in worker.assignments if worker.recovering else [assignment]:
        if each.state is AssignmentState.LOADING and now - each.asked_at > _LONG_S:
            return f"loading job {each.job.name} for {duration(now - each.asked_at)}"
    return ""
