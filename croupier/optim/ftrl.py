"""FTRL-Proximal (McMahan et al. 2013), which makes weights exactly 0 under L1.

The paper keeps z, from which the weight follows. Here the weight is kept, beside the gradient that the
penalties have had on it so far: z is the weight times its stiffness √n/η, plus that. The two forms
agree while η is constant, and this one also takes a schedule.

A weight is given a whole epoch's penalties at once, since it may not be touched again in that epoch.
"""

from math import copysign, sqrt

import numpy as np

from croupier.base.arrays import Array
from croupier.base.kernels import index, kernel
from croupier.optim.base import FALLS, Optimizer, Penalty, Slots, SparseRule, Update

_EPSILON = 1e-10


def ftrl(_: float, initial: float = 0.0) -> Optimizer:
    return Optimizer(
        _rule,
        {"squares": initial, "penalised": 0.0},
        (0.2, 0.01),
        sparse_rule=SparseRule(_falls, Penalty.OWN),
        counts=("penalised",),
        applies_l1=True,
    )


def _rule(weights: Array, gradient: Array, slots: Slots, decayed: int, update: Update) -> None:
    if not update.lr:
        return
    touched = gradient != 0
    gradient *= update.share
    slots["squares"] += gradient * gradient / update.shards
    stiffness = (np.sqrt(slots["squares"]) + _EPSILON) / update.lr
    z = stiffness * weights - gradient + slots["penalised"]
    moved, (l1, l2) = z / stiffness, update.penalties
    shrunk = z[:decayed] - np.clip(z[:decayed], -l1, l1)
    moved[:decayed] = shrunk / (stiffness[:decayed] + l2)
    np.copyto(slots["penalised"], z - stiffness * moved, where=touched)
    np.copyto(weights, moved, where=touched)


@kernel(*FALLS)
def _falls(
    values: Array,
    positions: Array,
    weights: Array,
    squares: Array,
    penalised: Array,
    share: float,
    shards: float,
    lr: float,
    l2: float,
    number: float,
    penalties: tuple[float, float],
    table: tuple[int, int],
) -> Array:
    falls, weight = np.zeros(len(values)), 1 / shards
    for place in range(len(values)):
        if values[place] and lr:
            slope, at = share * values[place], index(positions[place])
            squares[at] += slope * slope * weight
            stiffness = (sqrt(squares[at]) + _EPSILON) / lr
            z = stiffness * weights[at] - slope + penalised[at]
            l1, l2 = penalties if positions[place] < table[1] else (0.0, 0.0)
            moved = copysign(max(abs(z) - l1, 0.0), z) / (stiffness + l2)
            penalised[at] = z - stiffness * moved
            falls[place] = weights[at] - moved
    return falls
