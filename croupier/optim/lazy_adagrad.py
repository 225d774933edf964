"""AdaGrad whose L2 penalty waits until a weight has a gradient, so that a sparse step stays sparse.

A weight that has had a gradient in n of t steps is given the penalty of t/n steps each time. That is
the whole penalty on average, so the optimum is the same. It is applied as a proximal step, which is
stable however large it is.
"""

from math import sqrt

import numpy as np

from croupier.base.arrays import Array
from croupier.base.kernels import index, kernel
from croupier.optim.base import FALLS, Optimizer, Penalty, Slots, SparseRule, Update

_EPSILON = 1e-10


def lazy_adagrad(_: float, initial: float = 0.0) -> Optimizer:
    slots = {"squares": initial, "counts": 0.0}
    return Optimizer(
        _rule, slots, (0.2, 0.01), sparse_rule=SparseRule(_falls, Penalty.OWN), counts=("counts",)
    )


def _rule(weights: Array, gradient: Array, slots: Slots, decayed: int, update: Update) -> None:
    touched = gradient != 0
    gradient *= update.share
    slots["squares"] += gradient * gradient / update.shards
    slots["counts"] += touched
    sizes = touched * update.lr / (np.sqrt(slots["squares"]) + _EPSILON)
    weights -= sizes * gradient
    steps = update.number / np.maximum(slots["counts"][:decayed], 1)
    weights[:decayed] /= 1 + sizes[:decayed] * update.l2 * steps


@kernel(*FALLS)
def _falls(
    values: Array,
    positions: Array,
    weights: Array,
    squares: Array,
    counts: Array,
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
        if values[place]:
            slope, at = share * values[place], index(positions[place])
            squares[at] += slope * slope * weight
            counts[at] += 1
            size = lr / (sqrt(squares[at]) + _EPSILON)
            moved = weights[at] - size * slope
            if positions[place] < table[1]:
                moved *= counts[at] / (counts[at] + size * l2 * number)
            falls[place] = weights[at] - moved
    return falls
