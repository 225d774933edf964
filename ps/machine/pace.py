"""Judges time: which work is overdue, which worker holds a job back, and whose turn it is.

Nothing here declares a worker dead. A wrong verdict costs some work done twice, and no more.
"""

from statistics import median

from ps.machine.state import Job, Round, Seat

_LEAST_PATIENCE_S = 0.03
# Taking over a shard means fetching its rows, unless a worker has them all.
_PATIENCE_WITHOUT_ROWS_S = 2.0
_FIRST_PATIENCE_S = 1.0
_REVIEW_EVERY_S, _TASKS_TO_JUDGE = 0.2, 3
_FIRST_TIME_ASIDE_S, _LONGEST_TIME_ASIDE_S = 10.0, 300.0
# A job may be this far ahead of another in workers' time before it waits its turn.
_TIME_SLICE_S = 0.05
# A job that has been stuck for this long holds up no other.
_STUCK_S = 0.2


def is_overdue(job: Job, round: Round, now: float) -> bool:
    if round.began is None:
        return False
    usual_s = job.usual_s.get(round.kind)
    patience_s = _FIRST_PATIENCE_S if usual_s is None else max(_LEAST_PATIENCE_S, 3 * usual_s)
    if not all(seat.holds_all_rows for seat in job.holders):
        patience_s = max(patience_s, _PATIENCE_WITHOUT_ROWS_S)
    return bool(now - round.began > patience_s * 1.5 ** min(round.lendings, 50))


def find_stragglers(job: Job, now: float) -> list[tuple[Seat, float]]:
    """The holders that the job would be faster without, and how many times slower each is."""
    holders = job.holders
    if now - job.reviewed_at < _REVIEW_EVERY_S or not holders:
        return []
    if max(seat.timed_tasks for seat in job.seats.values()) < _TASKS_TO_JUDGE:
        return []
    job.reviewed_at = now
    shards = job.training.plan.spec.shards
    able = sum(seat.aside_until is None for seat in job.seats.values())
    timed = [seat for seat in job.seats.values() if seat.timed_tasks]
    stragglers = []
    if able > 1:
        load, load_without = -(-shards // able), -(-shards // (able - 1))
        # The lower median, so that of two workers the slow one is held against the fast one.
        full_loads = [_task_s(s, now) * load / (s.shards.bit_count() or load) for s in timed]
        usual_s = median(sorted(full_loads)[: (len(full_loads) - 1) | 1])
        for seat in holders:
            slowness = _task_s(seat, now) / max(usual_s, 1e-6)
            slow = slowness > max(2, 1.3 * load_without / load)
            # One bad review may be a hiccup, or the first fetch of its rows.
            if slow and seat.suspected:
                stragglers.append((seat, slowness))
            seat.suspected = slow
    for seat in job.seats.values():
        seat.busy_s, seat.timed_tasks = 0.0, 0
    return stragglers


def _task_s(seat: Seat, now: float) -> float:
    """Its mean time for a task, with one that others have had to finish for it."""
    task = seat.worker.task
    if task and task.seat is seat and task.round is not seat.job.round:
        return (seat.busy_s + now - task.sent_at) / (seat.timed_tasks + 1)
    return seat.busy_s / max(seat.timed_tasks, 1)


def set_aside(seat: Seat, now: float) -> None:
    time_aside_s = _FIRST_TIME_ASIDE_S * 2 ** min(seat.times_aside, 10)
    seat.aside_until = now + min(time_aside_s, _LONGEST_TIME_ASIDE_S)
    seat.times_aside += 1


def must_yield(job: Job, now: float) -> bool:
    """Whether a job that shares a worker with this one has had less time, and can use more."""
    return any(
        other.shards
        and other.job.served_s + _TIME_SLICE_S < job.served_s
        and now - other.job.active_at < _STUCK_S
        for seat in job.holders
        for other in seat.worker.seats
    )
