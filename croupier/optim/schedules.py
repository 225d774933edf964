"""Step sizes. A schedule gives η for step k, which the papers count from 1."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from croupier.base.arithmetic import cos
from croupier.base.choices import split_choice
from croupier.errors import InputError

_ANNEALING = ("linear", "cosine")


@dataclass(frozen=True)
class ScheduleInputs:
    """What a schedule may depend on."""

    lr: float
    steps: int
    l2: float
    order: str
    warmup: int = 0


Numbers = tuple[float, ...]
Formula = Callable[[int, ScheduleInputs, Numbers], float]


def _annealed(share: float, job: ScheduleInputs, floor: Numbers) -> float:
    return job.lr * (sum(floor) + (1 - sum(floor)) * share)


def _linear(k: int, job: ScheduleInputs, floor: Numbers) -> float:
    return _annealed(1 - (k - 1) / job.steps, job, floor)


def _cosine(k: int, job: ScheduleInputs, floor: Numbers) -> float:
    return _annealed((1 + cos(math.pi * (k - 1) / job.steps)) / 2, job, floor)


def _stages(k: int, job: ScheduleInputs, factors: Numbers) -> float:
    factors = factors or (1, 0.1, 0.01)
    return job.lr * factors[(k - 1) * len(factors) // job.steps]


def _mishchenko(k: int, job: ScheduleInputs, _: Numbers) -> float:
    slope = job.l2 / (2 if job.order == "iid" else 3)
    return min(
        job.lr,
        1 / (job.l2 + slope * max(0, k - job.steps / 40)),
    )


# Each formula, and the most numbers that may follow its name.
_SCHEDULES: dict[str, tuple[Formula, int]] = {
    "linear": (_linear, 1),
    "constant": (lambda k, c, _: c.lr, 0),
    "cosine": (_cosine, 1),
    "stages": (_stages, 100),
    "strongly-convex": (lambda k, c, _: c.lr / k, 0),
    "convex": (lambda k, c, shift: c.lr / math.sqrt(k + sum(shift)), 1),
    "non-convex": (lambda k, c, _: c.lr, 0),  # differs from "constant" in its default lr
    "mishchenko": (_mishchenko, 0),
}
NAMES = (
    "linear[:F], constant, cosine[:F], stages[:F,F,…], strongly-convex, convex[:A2], non-convex, "
    "mishchenko"
)


def parse_schedule(text: str) -> Callable[[int, ScheduleInputs], float]:
    name, numbers = split_choice("--schedule", text)
    if name not in _SCHEDULES or len(numbers) > _SCHEDULES[name][1]:
        raise InputError(f"--schedule: {text!r} is not one of {NAMES}")
    if name in _ANNEALING and sum(numbers) > 1:
        raise InputError(f"--schedule: in {text!r}, F is the share of --lr to end at, from 0 to 1")
    formula = _SCHEDULES[name][0]

    def step_size(k: int, job: ScheduleInputs) -> float:
        if not job.warmup:
            return formula(k, job, numbers)
        # The schedule runs over the steps after the warm-up, which rises to its first value.
        rest = replace(job, steps=max(job.steps - job.warmup, 1))
        return formula(max(k - job.warmup, 1), rest, numbers) * min(k / job.warmup, 1)

    return step_size


def anneals(schedule: str) -> bool:
    """Whether it falls to nothing, or nearly. The other schedules are the papers'."""
    return schedule.partition(":")[0] in _ANNEALING
