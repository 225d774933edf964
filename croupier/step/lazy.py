"""The master's half of a step for a built-in model with a table, at a cost that ignores the table's size.

Under a lazy optimiser, the weights that decay are `scale` times what is stored, so L2 decay is one
multiplication of `scale`. The sum of the iterates is `scale_sum` times what is stored, less a lag that
changes only where the stored weights do.
"""

from dataclasses import replace
from math import isfinite
from typing import Any

import numpy as np

from croupier.base.arrays import Array
from croupier.base.kernels import (
    INDICES,
    INDICES_OUT,
    INT,
    OFFSETS,
    REAL,
    REALS,
    REALS_OUT,
    compile_now,
    index,
    kernel,
)
from croupier.models.blocks import Blocks
from croupier.optim.base import Optimizer, Penalty, Update, plain_falls, two_slots
from croupier.step.exchange import Gradient
from croupier.step.parameters import NotFiniteError, Parameters
from croupier.step.row_parameters import RowParameters

# Stored weights grow as 1/scale, and the average loses as many digits. The scale follows from the
# spec alone, and so do the steps at which it leaves this range and is multiplied into the weights.
_LEAST_SCALE, _MOST_SCALE = 1e-3, 1e3


def parameters_class(blocks: Blocks, optimizer: Optimizer, l2: float) -> type[Parameters]:
    if not blocks.tables:
        return Parameters
    if blocks[0].dtype == "float32":  # a module's. The built-in models have one table, of float64.
        return RowParameters
    return LazyParameters if optimizer.is_lazy(l2) else TableParameters


def compile_kernels(optimizer: Optimizer) -> None:
    compile_now(_in_range, _positions, _gather, _merge, _descend, _all_moderate)
    if optimizer.sparse_rule:
        compile_now(optimizer.sparse_rule.falls)


class TableParameters(Parameters):
    """Exchanges only the rows that a batch touches, but updates every weight."""

    def __init__(self, blocks: Blocks, *arguments: Any) -> None:
        super().__init__(blocks, *arguments)
        self._width, self._slot_width = blocks.tables[0].width, self.slot_blocks.tables[0].width
        self._places = np.zeros(blocks.rows, np.int32)
        # The scale, and the sum of the scales after each step since it was last multiplied in.
        self._scales = np.array([1.0, 0.0])

    def has_rows(self, indices: Array) -> bool:
        return bool(_in_range(indices, len(self._places)))

    def pull(self, indices: Array | None) -> Array:
        blocks = self.blocks
        pulled: Array = _gather(
            self.weights, indices, self._width, blocks.tabled, blocks.decayed, self._scales
        )
        return pulled

    def _add_values(self, left: Gradient, right: Gradient) -> Gradient:
        places, ours, theirs = self._places, left.indices, right.indices
        if left.slots:
            pairs = zip(left.slots, right.slots, strict=True)
            left.slots = [_merge(ours, x, theirs, y, self._slot_width, places)[1] for x, y in pairs]
        left.indices, left.values = _merge(
            ours, left.values, theirs, right.values, self._width, places
        )
        return left

    def apply(self, gradient: Gradient, rows: int, update: Update) -> None:
        dense = np.zeros(self.blocks.pushed)
        dense[_positions_in(self.blocks, gradient.indices)] = gradient.values
        super().apply(Gradient(dense), rows, update)
        if gradient.slots:
            self._average_slots(gradient, rows, _positions_in(self.slot_blocks, gradient.indices))


class LazyParameters(TableParameters):
    """Updates only the rows that a batch touches, too. Here `_total` holds the lag."""

    updates_only_rows = True

    def apply(self, gradient: Gradient, rows: int, update: Update) -> None:
        values, decayed = gradient.values, self.blocks.decayed
        positions = _positions_in(self.blocks, gradient.indices)
        scale, scale_sum = self._scales.tolist()
        lr, rule = update.lr, self._optimizer.sparse_rule
        assert rule
        if rule.penalty is Penalty.SCALES:
            scale *= 1 - lr * update.l2
        if not (_all_moderate(values) and isfinite(scale)):
            raise NotFiniteError
        if self._clip is not None:
            # Rows come in an order that depends on who computed what, so sort first.
            self._clip_by(float(np.sort(values * values).sum()), update)
        rescales = not _LEAST_SCALE < abs(scale) < _MOST_SCALE
        if self._copy and not self._copy.is_finished:
            self._about_to_step(gradient.indices, rescales)
        if rescales:
            if len(self._total):
                self._total[:decayed] -= scale_sum * self.weights[:decayed]
            self.weights[:decayed] *= scale
            scale, scale_sum = 1.0, 0.0
        share = update.share
        if rule.falls is not plain_falls:  # which `_descend` does by itself
            values = rule.falls(
                values, positions, self.weights, *two_slots(self.slots.values()),
                share, 1.0, lr, update.l2, float(update.number), update.penalties,
                (self._width, decayed),
            )  # fmt: skip
            lr = share = 1.0
        _descend(
            self.weights, self._total, positions, values, decayed,
            lr, share, scale, scale_sum, float(self.steps),
        )  # fmt: skip
        if gradient.slots:
            self._average_slots(gradient, rows, _positions_in(self.slot_blocks, gradient.indices))
        self._scales[0], self._scales[1] = scale, scale_sum + scale
        self.steps += 1

    def _about_to_step(self, indices: Any, rescales: bool) -> None:
        blocks = self.blocks
        for array in filter(len, (self.weights, self._total, *self.slots.values())):
            # 1 in a row-wise slot.
            width = (len(array) - (blocks.size - blocks.tabled)) // blocks.rows
            table = replace(blocks.tables[0], width=width)
            self._about_to_change(array, table, np.arange(blocks.rows) if rescales else indices)

    def iterate(self) -> Array:
        return self._scaled(self._scales[0], 1)

    def _sum_of_iterates(self) -> Array:
        total = self._scaled(self._scales[1], self.steps)[: self.blocks.trained]
        total -= self._total
        return total

    def _scaled(self, decayed_by: float, others_by: float) -> Array:
        scaled = self.weights * decayed_by
        scaled[self.blocks.decayed :] = self.weights[self.blocks.decayed :] * others_by
        return scaled

    def state(self) -> dict[str, Array]:
        return super().state() | {"scales": self._scales}


@kernel(INDICES, INT)
def _in_range(indices: Array, rows: int) -> bool:
    sound = True
    for place in range(len(indices)):
        sound &= (indices[place] >= 0) & (indices[place] < rows)
    return sound


def _positions_in(blocks: Blocks, indices: Array | None) -> Array:
    """Where in the vector the values of a push for these rows belong."""
    positions: Array = _positions(indices, blocks.tables[0].width, blocks.tabled, blocks.pushed)
    return positions


@kernel(INDICES, INT, INT, INT)
def _positions(indices: Array, width: int, table_end: int, end: int) -> Array:
    in_rows, wide = len(indices) * width, index(width)
    positions = np.empty(in_rows + end - table_end, np.int64)
    if width == 1:  # a loop of one turn for each row would take several times as long
        for row in range(len(indices)):
            positions[row] = indices[row]
    else:
        for row in range(len(indices)):
            for k in range(width):
                positions[index(row) * wide + index(k)] = indices[row] * width + k
    for place in range(end - table_end):
        positions[in_rows + place] = table_end + place
    return positions


@kernel(REALS, INDICES, INT, INT, INT, REALS)
def _gather(
    weights: Array, indices: Array, width: int, table_end: int, decayed: int, scales: Array
) -> Array:
    """The weights at `_positions`, which saves making those."""
    in_rows, wide, scale = len(indices) * width, index(width), scales[0]
    pulled = np.empty(in_rows + len(weights) - table_end)
    if width == 1:
        for row in range(len(indices)):
            pulled[row] = weights[index(indices[row])] * scale
    else:
        for row in range(len(indices)):
            to, at = index(row) * wide, index(indices[row]) * wide
            for k in range(wide):
                pulled[to + k] = weights[at + k] * scale
    for place in range(table_end, len(weights)):
        pulled[in_rows + place - table_end] = weights[place] * (scale if place < decayed else 1.0)
    return pulled


@kernel(INDICES, REALS, INDICES, REALS, INT, INDICES_OUT)
def _merge(
    left: Array, left_values: Array, right: Array, right_values: Array, width: int, places: Array
) -> tuple[Array, Array]:
    """Adds two pushes. `places` is scratch space, all zero before and after."""
    others = len(left_values) - len(left) * width
    union = np.empty(len(left) + len(right), np.int32)
    sums = np.zeros(len(union) * width + others)
    for place in range(len(left) * width):
        sums[place] = left_values[place]
    for place in range(len(left)):
        union[place] = left[place]
        places[index(left[place])] = place + 1
    count = len(left)
    for theirs in range(len(right)):
        # Written without a branch, which the processor would mispredict half of the time.
        known = places[index(right[theirs])]
        union[index(count)] = right[theirs]
        place = known - 1 + (known == 0) * (count + 1)
        count += known == 0
        for k in range(width):
            sums[index(place * width + k)] += right_values[index(theirs * width + k)]
    for place in range(len(left)):
        places[index(left[place])] = 0
    for place in range(others):
        ours, theirs = len(left) * width + place, len(right) * width + place
        sums[count * width + place] = left_values[ours] + right_values[theirs]
    return union[:count], sums[: count * width + others]


@kernel(REALS_OUT, REALS_OUT, OFFSETS, REALS, INT, REAL, REAL, REAL, REAL, REAL)
def _descend(
    weights: Array,
    lag: Array,
    positions: Array,
    values: Array,
    decayed: int,
    lr: float,
    share: float,
    scale: float,
    scale_sum: float,
    steps: float,
) -> None:
    """An empty `lag` means no averaging."""
    scaled_lr = lr / scale
    for place in range(len(positions)):
        at, decays = index(positions[place]), positions[place] < decayed
        change = -(share * values[place]) * (scaled_lr if decays else lr)
        weights[at] += change
        if len(lag):
            lag[at] += change * (scale_sum if decays else steps)


@kernel(REALS)
def _all_moderate(values: Array) -> bool:
    """False for NaN, infinity, and numbers whose square would overflow."""
    moderate = True
    for place in range(len(values)):
        moderate &= abs(values[place]) < 1e150
    return moderate
