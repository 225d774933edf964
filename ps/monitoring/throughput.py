"""One running job's recent pace, from a reading each second, and what holds it back.

It only reads the driver's counters, so it adds nothing to a step.
"""

from collections import deque
from dataclasses import dataclass, replace

from croupier.base.wording import duration
from croupier.job.spec import JobSpec
from croupier.orders import order_kind
from croupier.training.state import Phase
from croupier.v1.master_pb2 import Pace, StepTime
from ps.driver.running_job import RunningJob, StepTimes
from ps.machine.views import AssignmentView, JobView

STEP_PARTS = ("computing", "transfer", "waiting", "updating")
_READINGS_FOR_RATE, _READINGS_FOR_STEP_TIME = 30, 5
_STALLED_AFTER_S, _STALLED_AFTER_ROUNDS = 10.0, 5
# Before it, workers fetch rows and compile code.
_FIRST_STEP_WITHIN_S = 60.0
_CLEARLY_SLOWER = 1.3
_LOSSES_KEPT = 400


def mean_step(now: StepTimes, before: StepTimes | None = None) -> StepTime | None:
    before = before or StepTimes()
    if not (steps := now.steps - before.steps):
        return None
    return StepTime(
        **{part: (getattr(now, part) - getattr(before, part)) / steps for part in STEP_PARTS}
    )


def _total_s(step: StepTime) -> float:
    return step.computing + step.transfer + step.waiting + step.updating


def _more_work(spec: JobSpec) -> str:
    """What would give a round more work."""
    if spec.local_steps == "epoch" or order_kind(spec.order).adaptive:
        return "A larger --batch-size"
    return "More --local-steps" if spec.local_steps else "--local-steps 32"


def _less_transfer(spec: JobSpec) -> str:
    smaller = {"none": "bf16 or int8", "bf16": "int8"}.get(spec.compress)
    advice = f"{_more_work(spec)} would do more work for each round trip"
    return f"{advice}, and --compress {smaller} would send less." if smaller else f"{advice}."


@dataclass(frozen=True)
class _Reading:
    at: float
    times: StepTimes
    # By worker: the time that some of its latest answers took, and their number.
    answers: dict[int, tuple[float, int]]


class ThroughputMeter:
    def __init__(self, job: RunningJob) -> None:
        # Recent batches' loss by step, thinned as the job goes: a curve before any evaluation.
        self.losses: list[tuple[int, float]] = []
        self.holders: list[AssignmentView] = []
        self._job = job
        self._lease_s = 0.0
        self._loss_every = 1
        # Taken only after a step, so that they span several steps however slow those are.
        self._readings: deque[_Reading] = deque(maxlen=_READINGS_FOR_RATE)

    def read(self, view: JobView, now: float) -> None:
        job, before, holders = self._job, self.holders, view.holders
        self.holders, self._lease_s = holders, view.lease_s
        # The pace with other workers, or with none, says nothing about the pace now.
        if len(holders) != len(before) or not holders:
            self._readings.clear()
        elif job.times.steps == self._readings[-1].times.steps:
            return
        answers = {each.worker: (each.busy_s, each.timed_tasks) for each in holders}
        self._readings.append(_Reading(now, replace(job.times), answers))
        last_step = self.losses[-1][0] if self.losses else 0
        if job.times.steps and job.training.step >= last_step + self._loss_every:
            self.losses.append((job.training.step, job.training.loss))
            if len(self.losses) > _LOSSES_KEPT:
                del self.losses[1::2]
                self._loss_every = (job.training.step - self.losses[0][0]) // len(self.losses)

    def _recent(self) -> list[_Reading]:
        return list(self._readings)[-_READINGS_FOR_STEP_TIME:]

    def answer_s(self, worker_id: int) -> float:
        found = [each.answers[worker_id] for each in self._recent() if worker_id in each.answers]
        return sum(busy_s for busy_s, _ in found) / max(sum(count for _, count in found), 1)

    def pace(self, now: float, other_jobs: int = 0) -> Pace:
        job, first, last = self._job, self._readings[0], self._readings[-1]
        step = mean_step(job.times, self._recent()[0].times)
        pace = Pace(step_time=step or mean_step(job.times))
        still_s = now - last.at if job.times.steps == last.times.steps else 0.0
        if still_s > self._patience_s(_total_s(pace.step_time)):
            pace.stalled, pace.diagnosis = True, self._why_stalled(still_s)
        elif step and now > first.at:
            pace.steps_per_second = (job.times.steps - first.times.steps) / (now - first.at)
            steps_left = job.training.plan.steps - job.training.step
            pace.seconds_left = steps_left / pace.steps_per_second
            # A short look can fall between two evaluations, or within one.
            settled = len(self._readings) >= _READINGS_FOR_STEP_TIME
            in_steps = _total_s(mean_step(job.times, first.times) or step) * pace.steps_per_second
            if settled and in_steps < 0.5:
                rest = "evaluation and other jobs" if other_jobs else "evaluation"
                pace.diagnosis = f"Steps get less than half of the time. The rest goes to {rest}."
            else:
                pace.diagnosis = self._bottleneck(step)
        return pace

    def _patience_s(self, step_s: float) -> float:
        training = self._job.training
        if not step_s:
            # How long a round of local steps may take is known only after the first.
            return _FIRST_STEP_WITHIN_S + _STALLED_AFTER_S * training.plan.local_steps
        # An evaluation reads every row, so it may take as long as an epoch.
        steps = training.plan.geometry.steps_per_epoch if training.phase is Phase.EVALUATE else 0
        round_s = max(self._lease_s, step_s * len(training.plan.round_at(0)))
        return max(_STALLED_AFTER_S, _STALLED_AFTER_ROUNDS * round_s + steps * step_s)

    def _why_stalled(self, still_s: float) -> str:
        job = self._job
        doing = {Phase.INITIALISE: ", while initialising", Phase.EVALUATE: ", while evaluating"}
        text = f"No step for {duration(still_s)}{doing.get(job.training.phase, '')}."
        if late := [each.worker_name for each in self.holders if each.awaited]:
            more = f" and {len(late) - 3} more" if len(late) > 3 else ""
            text += f" Waiting for {', '.join(late[:3])}{more}."
        return text

    def _bottleneck(self, step: StepTime) -> str:
        job = self._job
        largest = max(step.computing, step.transfer, step.waiting, step.updating)
        if largest == step.waiting and len(self.holders) > 1:
            fastest, *_, slowest = sorted(self.holders, key=lambda s: self.answer_s(s.worker))
            if self.answer_s(slowest.worker) <= _CLEARLY_SLOWER * self.answer_s(fastest.worker):
                return (
                    "Steps mostly wait for the last answer, but no worker stands out. "
                    "They may be short of cores."
                )
            return f"Steps mostly wait for the slowest worker, which is {slowest.worker_name}."
        if largest == step.transfer:
            return f"Transfer takes the most time. {_less_transfer(job.training.plan.spec)}"
        if largest == step.updating:
            return (
                "The master's update takes the most time. A larger --batch-size would need "
                "fewer updates."
            )
        if self._lease_s:
            more = _more_work(job.training.plan.spec)
            return f"Computing takes the most time. {more} might let several workers share it."
        shards = job.training.plan.spec.shards
        if len(self.holders) < shards:
            return f"Computing takes the most time. Up to {shards} workers can share it."
        return "Computing takes the most time. More workers would need more --shards."
