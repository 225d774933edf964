"""The master's half of a step for a module with tables.

The optimiser's usual rule is applied to the rows that the step has looked up. The other rows stand still,
with their state, as under PyTorch's sparse optimisers. Row numbers always ascend here.
"""

from typing import Any

import numpy as np

from croupier.base.arrays import Array
from croupier.models.blocks import Blocks, Table, put_rows, union_of
from croupier.optim.base import Update
from croupier.step.exchange import Gradient
from croupier.step.parameters import Parameters, take_rows


class RowParameters(Parameters):
    """For the tables, `_total` holds the lag: the steps times the weights, less the sum of the iterates."""

    updates_only_rows = True

    def __init__(self, blocks: Blocks, *arguments: Any) -> None:
        super().__init__(blocks, *arguments)
        others = Blocks(each for each in blocks if not each.row_width)
        self._dense = self.view_of(others)

    def has_rows(self, indices: Array) -> bool:
        is_within = not len(indices) or (indices[0] >= 0 and indices[-1] < self.blocks.rows)
        return bool(is_within and (indices[1:] > indices[:-1]).all())

    def pull(self, indices: Array | None) -> Array:
        return take_rows(self.blocks, self.weights, indices)

    def _add_values(self, left: Gradient, right: Gradient) -> Gradient:
        assert left.indices is not None and right.indices is not None
        union = union_of([left.indices, right.indices])
        sides = left.indices, right.indices, union
        left.values = _merged(self.blocks, left.values, right.values, *sides)
        pairs = zip(left.slots, right.slots, strict=True)
        left.slots = [_merged(self.slot_blocks, *pair, *sides) for pair in pairs]
        left.indices = union
        return left

    def apply(self, gradient: Gradient, rows: int, update: Update) -> None:
        indices, values = gradient.indices, np.require(gradient.values, requirements="W")
        assert indices is not None
        in_rows = self.blocks.values_in(indices)
        self._check_and_clip(values[: in_rows + self._dense.blocks.trained], update)
        in_slots = self.slot_blocks.values_in(indices)
        changes = [each[in_slots:] for each in gradient.slots]
        self._dense.apply(Gradient(values[in_rows:], slots=changes), rows, update)
        self._update_rows(indices, values, update)
        for slot, change in zip(self.inner_slots, gradient.slots, strict=False):
            for table, own, part in self.slot_blocks.split(indices, change):
                moved = self._take_to_change(slot, table, own) + part / rows
                is_square = any(slot is each for each in self._squares)
                table.of(slot)[own] = np.maximum(moved, 0) if is_square else moved
        self.steps += 1

    def _update_rows(self, indices: Array, values: Array, update: Update) -> None:
        optimizer = self._optimizer
        for table, own, slopes in self.blocks.split(indices, values):
            if not len(own):
                continue
            in_slot = Table(table.rows, 1, table.rows.start) if optimizer.row_wise else table
            places = [(self.weights, table), *((self.slots[x], in_slot) for x in optimizer.slots)]
            weights, *state = taken = [self._take_to_change(*each, own) for each in places]
            before = weights.copy() if len(self._total) else weights
            slots = {name: x.ravel() for name, x in zip(optimizer.slots, state, strict=True)}
            optimizer.rule(weights.ravel(), slopes.ravel(), slots, weights.size, update)
            for (array, layout), moved in zip(places, taken, strict=True):
                put_rows(layout.of(array), own, moved)
            if len(self._total):
                lag = self._take_to_change(self._total, table, own)
                change = np.subtract(weights, before, dtype=np.float64)
                table.of(self._total)[own] = lag + self.steps * change

    def _take_to_change(self, array: Array, table: Table, rows: Array) -> Array:
        self._about_to_change(array, table, rows)
        return table.of(array).take(rows, axis=0)

    def _sum_of_iterates(self) -> Array:
        total, tabled = self._total.copy(), slice(self.blocks.tabled)
        total[tabled] = (
            np.multiply(self.weights[tabled], self.steps, dtype=np.float64) - total[tabled]
        )
        return total


def _merged(
    blocks: Blocks, left: Array, right: Array, ours: Array, theirs: Array, union: Array
) -> Array:
    in_rows, others = blocks.values_in(union), len(left) - blocks.values_in(ours)
    total = np.zeros(in_rows + others, left.dtype)
    sides = zip(
        blocks.split(union, total),
        blocks.split(ours, left),
        blocks.split(theirs, right),
        strict=True,
    )
    for (_, rows, sums), (_, our_rows, one), (_, their_rows, other) in sides:
        put_rows(sums, rows.searchsorted(our_rows), one)
        places = rows.searchsorted(their_rows)
        put_rows(sums, places, sums.take(places, axis=0) + other)
    np.add(left[len(left) - others :], right[len(right) - others :], out=total[in_rows:])
    return total
