"""The defaults that pilot runs choose, each from a short ladder of values."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from itertools import compress
from math import ceil, sqrt

import numpy as np

from croupier.base.arrays import Array
from croupier.data.dataset import Dataset
from croupier.job.defaults.lengths import LARGE_ROWS
from croupier.job.defaults.pilot import FEWEST_ROWS, NetworkPilot, Pilot, SparsePilot, sample_size
from croupier.job.defaults.step_sizes import StepSizes
from croupier.job.spec import JobSpec
from croupier.models.signature import Signature
from croupier.optim import parse_optimizer
from croupier.optim.schedules import anneals

# The ladders' rungs are powers of this, times the formula's value.
_FACTOR = 3
_L2_RUNGS, _LR_RUNGS = range(-3, 9), range(-2, 2)
_WORTH_A_RUNG = 1e-4  # a share of the loss of guessing
# Each value that is tried gets about this many multiplications, but ten epochs at least.
_PRODUCTS, _FEWEST_EPOCHS = 12_000_000, 10
_BETWEEN_LOOKS = 1.3  # the ratio of the epochs after which a network is scored


@dataclass(frozen=True)
class Piloted:
    spec: JobSpec  # with its step size
    note: str = ""
    beats_guessing: bool | None = None  # on the rows that the pilot left out
    added_weights: Array | None = None  # as in the plan


def settle(
    given: JobSpec, spec: JobSpec, train: Dataset, signature: Signature, step_sizes: StepSizes
) -> Piloted:
    """`given` has the user's options. `spec` has the formulas' defaults too, and no step size yet."""
    if FEWEST_ROWS <= len(train) < LARGE_ROWS and anneals(spec.schedule):
        if signature.name.family == "mlp" and given.epochs is None and not spec.selects:
            return _network_epochs(step_sizes.completed(spec), NetworkPilot(train, signature))
        is_lazy = parse_optimizer(spec.optimizer, spec.momentum).is_lazy(1)
        if signature.name.rank:
            # A small sample has too few rows of each value to learn its factors.
            is_piloted = 2 * sample_size(train, signature) >= len(train)
        else:
            is_piloted = signature.is_linear and signature.description.is_table
        if is_piloted and is_lazy and given.lr is None:
            return _l2_and_lr(spec, given.l2 is None, SparsePilot(train, signature), step_sizes)
    return Piloted(step_sizes.completed(spec))


def _l2_and_lr(spec: JobSpec, chooses_l2: bool, pilot: Pilot, step_sizes: StepSizes) -> Piloted:
    def at(l2_rung: int, lr_rung: int) -> JobSpec:
        own = step_sizes.completed(replace(spec, l2=at_rung(spec.l2, l2_rung)))
        return replace(own, lr=at_rung(own.lr, lr_rung))

    chooses_lr = bool(parse_optimizer(spec.optimizer).default_lr)
    if not (chooses_l2 or chooses_lr):
        return Piloted(at(0, 0))
    losses = cache(lambda *rungs: pilot.losses(shortened(at(*rungs), pilot)))
    margin, l2, lr = _WORTH_A_RUNG * pilot.guessing_losses().mean(), 0, 0
    for _ in range(2):
        if chooses_l2:
            l2 = _descend(lambda x: losses(x, lr).mean(), l2, _L2_RUNGS, margin)  # noqa: B023
        if chooses_lr:
            lr = _descend(lambda x: losses(l2, x).mean(), lr, _LR_RUNGS, margin)  # noqa: B023
    chosen = " and ".join(compress(["L2", "lr"], [chooses_l2, chooses_lr]))
    note = f" Cross-validation on the training rows chose {chosen}."
    return Piloted(at(l2, lr), note, is_lower(losses(l2, lr), pilot.guessing_losses()))


def at_rung(value: float | None, rung: int) -> float:
    factor: int = _FACTOR ** abs(rung)
    return (value or 0.0) * factor if rung > 0 else (value or 0.0) / factor


def shortened(spec: JobSpec, pilot: Pilot) -> JobSpec:
    assert spec.epochs
    affordable = int(_PRODUCTS / (pilot.entries * pilot.width * len(pilot.folds)))
    return replace(spec, epochs=min(spec.epochs, max(affordable, _FEWEST_EPOCHS)))


def _descend(loss: Callable[[int], float], rung: int, rungs: range, margin: float) -> int:
    """Goes up the ladder while that lowers the loss, or else down."""
    for direction in 1, -1:
        start = rung
        while rung + direction in rungs and loss(rung + direction) < loss(rung) - margin:
            rung += direction
        if rung != start:
            break
    return rung


def is_lower(losses: Array, others: Array) -> bool:
    """By more than the standard error of the rows' differences."""
    gains = others - losses
    return bool(gains.mean() > gains.std() / sqrt(len(gains)))


def _network_epochs(spec: JobSpec, pilot: Pilot) -> Piloted:
    """Follows the job's own schedule until the loss has clearly risen, or half of it is done."""
    assert spec.epochs
    if len(pilot.targets) < pilot.rows / 2:  # a small sample would overfit sooner than the job
        return Piloted(spec)
    looks = sorted({ceil(spec.epochs / 2 / _BETWEEN_LOOKS**k) for k in range(30)})
    best, lowest = 0, np.empty(0)
    for epoch, losses in zip(looks, pilot.losses_after(spec, looks), strict=True):
        if not best or losses.mean() < lowest.mean():
            best, lowest = epoch, losses
        elif epoch >= min(2 * best + 2, looks[-1]) and is_lower(lowest, losses):
            # A step size that falls to 0 goes half as far in the same time.
            shorter = replace(spec, epochs=ceil(best * (2 - best / spec.epochs)))
            note = " Cross-validation on the training rows chose the epochs, as more would overfit."
            return Piloted(shorter, note, is_lower(lowest, pilot.guessing_losses()))
    return Piloted(spec)
