"""`lazy-adagrad` with one step size for each row of a table, from the mean of its squared gradients.

Its state is two numbers a row, however wide that is. A weight outside a table is a row by itself.
"""

from math import sqrt

import numpy as np

from croupier.base.arrays import Array
from croupier.base.kernels import index, kernel
from croupier.optim.base import FALLS, Optimizer, Penalty, Slots, SparseRule, Update

_EPSILON = 1e-10


def rowwise_adagrad(_: float, initial: float = 0.0) -> Optimizer:
    return Optimizer(
        _rule,
        {"row_squares": initial, "row_counts": 0.0},
        (0.2, 0.01),
        sparse_rule=SparseRule(_falls, Penalty.OWN),
        counts=("row_counts",),
        row_wise=True,
    )


def _rule(weights: Array, gradient: Array, slots: Slots, decayed: int, update: Update) -> None:
    squares, counts = slots["row_squares"], slots["row_counts"]
    width = len(weights) // len(squares) if len(squares) else 1
    rows, slopes = weights.reshape(-1, width), gradient.reshape(-1, width)
    slopes *= update.share
    added = np.square(slopes).mean(axis=1) / update.shards
    squares += added
    counts += added > 0
    sizes = ((added > 0) * update.lr / (np.sqrt(squares) + _EPSILON))[:, np.newaxis]
    rows -= sizes * slopes
    decaying = slice(decayed // width)
    steps = update.number / np.maximum(counts[decaying, np.newaxis], 1)
    rows[decaying] /= 1 + sizes[decaying] * update.l2 * steps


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
    falls, place, (row_width, end) = np.zeros(len(values)), 0, table
    while place < len(values):
        start, total = positions[place], 0.0
        width = row_width if start < end else 1
        row = index(start // row_width if start < end else end // row_width + start - end)
        slopes, held = values[place : place + width], weights[start : start + width]
        for k in range(width):
            total += slopes[k] * slopes[k]
        if total:
            squares[row] += share * share * total / (width * shards)
            counts[row] += 1
            size = lr / (sqrt(squares[row]) + _EPSILON)
            kept = counts[row] / (counts[row] + size * l2 * number) if start < end else 1.0
            fallen = falls[place : place + width]
            for k in range(width):
                fallen[k] = held[k] - (held[k] - size * share * slopes[k]) * kept
        place += width
    return falls
