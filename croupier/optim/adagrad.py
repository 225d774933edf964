"""AdaGrad: each weight's step is divided by the root of its squared gradients so far."""

from math import sqrt

import numpy as np

from croupier.base.arrays import Array
from croupier.base.kernels import index, kernel
from croupier.optim.base import FALLS, Optimizer, Penalty, Slots, SparseRule, Update, with_l2

_EPSILON = 1e-10


def adagrad(_: float, initial: float = 0.0) -> Optimizer:
    return Optimizer(
        _rule, {"squares": initial}, (0.2, 0.01), sparse_rule=SparseRule(_falls, Penalty.NONE)
    )


def _rule(weights: Array, gradient: Array, slots: Slots, decayed: int, update: Update) -> None:
    gradient = with_l2(weights, gradient, decayed, update)
    slots["squares"] += gradient * gradient / update.shards
    weights -= update.lr * gradient / (np.sqrt(slots["squares"]) + _EPSILON)


@kernel(*FALLS)
def _falls(
    values: Array,
    positions: Array,
    weights: Array,
    squares: Array,
    second: Array,
    share: float,
    shards: float,
    lr: float,
    l2: float,
    number: float,
    penalties: tuple[float, float],
    table: tuple[int, int],
) -> Array:
    falls, weight = np.empty(len(values)), 1 / shards
    for place in range(len(values)):
        slope, at = share * values[place], index(positions[place])
        squares[at] += slope * slope * weight
        falls[place] = slope / (sqrt(squares[at]) + _EPSILON) * lr
    return falls
