"""Under --one-arithmetic: chooses a job's arithmetic class, and leaves out the workers of any other."""

from collections import Counter
from dataclasses import replace
from math import inf

from ps.machine.effects import Effect, Notice, Pin, Unload
from ps.machine.state import Assignment, ScheduledJob


def pin(job: ScheduledJob) -> list[Effect]:
    """To the class that has the most workers."""
    loaded = job.loaded
    sizes = Counter(each.arithmetic for each in loaded)
    chosen = max(loaded, key=lambda each: sizes[each.arithmetic])
    job.rules = replace(job.rules, arithmetic=chosen.arithmetic, example=chosen.worker.name)
    left_out = (effect for each in loaded for effect in leave_out_if_other(each))
    return [Pin(job.handle, chosen.arithmetic, chosen.worker.name), *left_out]


def leave_out_if_other(assignment: Assignment) -> list[Effect]:
    job, worker = assignment.job, assignment.worker
    if (kept := job.rules.arithmetic) in ("", assignment.arithmetic):
        return []
    assignment.move("refused")
    assignment.until, assignment.shards = inf, 0
    assignment.refusal = f"of another arithmetic class than the job's, {kept}"
    text = f"Worker {worker.name} is left out of job {job.name}: it is {assignment.refusal}"
    return [Unload(worker.id, job.handle), Notice("mix", text, worker.name, job.name)]
