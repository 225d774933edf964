"""Judges time: which work is overdue, which worker holds a job back, and whose turn it is.

Nothing here declares a worker dead. A wrong verdict costs some work done twice, and no more.
"""

from statistics import median_low

from croupier.step.exchange import Kind
from ps.machine.state import Assignment, AssignmentState, OpenRound, ScheduledJob

_LEAST_PATIENCE_S = 0.03
# Taking over a shard means fetching its rows, unless a worker has them all.
_PATIENCE_WITHOUT_ROWS_S = 2.0
_FIRST_PATIENCE_S = 1.0
_REVIEW_EVERY_S, _TASKS_TO_JUDGE = 0.2, 3
# Trying a slow worker again costs a few slow steps, so the time aside grows with a step's length.
_LEAST_TIME_ASIDE_S, _LEAST_STEPS_ASIDE, _MOST_DOUBLINGS = 10.0, 100, 5
# A job may be this far ahead of another in workers' time before it waits its turn.
_TIME_SLICE_S = 0.05
# A job that has been stuck for this long, and is overdue, holds up no other.
_STUCK_S = 0.2


def overdue_since(job: ScheduledJob, round: OpenRound, now: float) -> float | None:
    """When the wait for the round began, if it has been too long."""
    since = round.began
    if since is None:
        # None of its tasks has gone out. Its holders may all be stuck in other jobs' tasks.
        tasks = [each.worker.task for each in job.holders if each.shards & round.missing]
        since = max((task.sent_at if task else now for task in tasks), default=now)
    wait_s = patience_s(job)
    if not all(each.holds_all_rows for each in job.holders):
        wait_s = max(wait_s, _PATIENCE_WITHOUT_ROWS_S)
    overdue = now - since > wait_s * 1.5 ** min(round.backups_sent, 50)
    return since if overdue and now >= round.paused_until else None


def patience_s(job: ScheduledJob) -> float:
    if job.round is None or (usual_s := job.usual_s.get(job.round.kind)) is None:
        return _FIRST_PATIENCE_S
    # The first to answer may hold half as many shards as the last.
    return max(_LEAST_PATIENCE_S, 2 * usual_s + min(usual_s, 1.0))


def find_stragglers(job: ScheduledJob, now: float) -> list[tuple[Assignment, float]]:
    """The holders that the job would be faster without, and how many times slower each is."""
    holders = job.holders
    if now - job.reviewed_at < _REVIEW_EVERY_S or not holders:
        return []
    if max(each.timed_tasks for each in job.loaded) < _TASKS_TO_JUDGE:
        return []
    job.reviewed_at = now
    shards = job.tree.all.bit_count()
    able = sum(each.state is AssignmentState.ACTIVE for each in job.loaded)
    timed = [each for each in job.loaded if each.timed_tasks]
    stragglers = []
    if able > 1:
        load, load_without = -(-shards // able), -(-shards // (able - 1))
        # The lower median, so that of two workers the slow one is held against the fast one.
        full_loads = [_task_s(s, now) * load / (s.shards.bit_count() or load) for s in timed]
        usual_s = median_low(full_loads)
        for each in holders:
            if not _task_s(each, now):
                continue  # it has only just been dealt its shards
            slowness = _task_s(each, now) / max(usual_s, 1e-6)
            slow = slowness > max(2, 1.3 * load_without / load)
            # One bad review may be a hiccup, or the first fetch of its rows.
            if slow and each.suspected:
                stragglers.append((each, slowness))
            each.suspected = slow
    for each in job.loaded:
        each.busy_s, each.timed_tasks = 0.0, 0
    return stragglers


def _task_s(assignment: Assignment, now: float) -> float:
    """Its mean time for a task, with one that others have had to finish for it."""
    task = assignment.worker.task
    if task and task.assignment is assignment and task.round is not assignment.job.round:
        return (assignment.busy_s + now - task.sent_at) / (assignment.timed_tasks + 1)
    return assignment.busy_s / max(assignment.timed_tasks, 1)


def set_aside(assignment: Assignment, now: float) -> None:
    """For twice as long as the last time, unless it has served well since."""
    step_s = assignment.job.usual_s.get(Kind.GRADIENT, 0.0)
    least_s = max(_LEAST_TIME_ASIDE_S, _LEAST_STEPS_ASIDE * step_s)
    if now - assignment.back_at > least_s:
        assignment.setbacks = 0
    assignment.move("slow or failing")
    assignment.until = now + least_s * 2 ** min(assignment.setbacks, _MOST_DOUBLINGS)
    assignment.setbacks += 1


def take_back(job: ScheduledJob, now: float) -> bool:
    """Ends the times aside that are up, except of workers that are silent. Says whether any ended."""
    ended = False
    for each in job.loaded:
        if each.state is AssignmentState.SET_ASIDE and each.until <= now:
            task = each.worker.task
            if task is None or task.round is task.assignment.job.round:
                each.move("time is up")
                each.back_at, ended = now, True
    return ended


def must_yield(job: ScheduledJob, now: float) -> bool:
    """Whether a job that shares a worker with this one has had less time, and can use more."""
    return any(
        other.shards
        and other.job.served_s + _TIME_SLICE_S < job.served_s
        and now - other.job.active_at < max(_STUCK_S, patience_s(other.job))
        for each in job.holders
        for other in each.worker.assignments
    )
