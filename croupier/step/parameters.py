"""The master's half of a step: hand out weights, add up gradients, update."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from math import isfinite, sqrt

import numpy as np

from croupier.base.arithmetic import squared_norm
from croupier.base.arrays import Array
from croupier.models.blocks import UNUSED_STEPS, Blocks, Table
from croupier.optim.base import Optimizer, Update
from croupier.step.copying import BackgroundCopy
from croupier.step.exchange import Gradient

_VALUES_AT_ONCE = 1 << 17
_SHORT_ARRAY = 2  # so that an array of the state which has no table, as `scales`, is copied at once


class NotFiniteError(ArithmeticError):
    """Raised before any weight is touched."""


class Parameters:
    """Updates every weight at every step."""

    updates_only_rows = False

    def __init__(
        self,
        blocks: Blocks,
        weights: Array,
        optimizer: Optimizer,
        average: bool,
        clip: float | None,
        inner: Optimizer | None = None,
    ) -> None:
        """Under local steps, `inner` is the workers' optimiser. The master holds the mean of its state."""
        self.blocks = blocks
        self.weights = weights
        self.slots = {
            name: np.full(blocks.for_slots(each.row_wise).size, start, weights.dtype)
            for each in filter(None, (optimizer, inner))
            for name, start in each.slots.items()
        }
        self.slot_blocks = blocks.for_slots(bool(inner and inner.row_wise))  # of `inner_slots`
        self.inner_slots = [self.slots[name] for name in inner.slots] if inner else []
        self._squares = [self.slots[name] for name in inner.squares] if inner else []
        self.steps = 0
        self._optimizer = optimizer
        self._clip = clip
        # Under local steps the shards count the unused steps, and the master takes their mean.
        self._unused = None if inner else blocks.slices.get(UNUSED_STEPS)
        # The sum of the iterates.
        self._total = np.zeros(blocks.trained if average else 0)
        self._copy: BackgroundCopy | None = None  # the latest

    def view_of(self, last: Blocks) -> "Parameters":
        """Updates these blocks, which are the last of the vector, in place and without clipping."""
        view = Parameters(Blocks(()), self.weights, self._optimizer, False, None)

        def end_of(array: Array) -> Array:
            return array[max(len(array) - last.trained, 0) :]

        view.blocks, view.weights = last, self.weights[self.blocks.size - last.size :]
        view.slots = {name: end_of(each) for name, each in self.slots.items()}
        view.inner_slots = list(map(end_of, self.inner_slots))
        view._squares, view._total = list(map(end_of, self._squares)), end_of(self._total)
        view._unused = self._unused and last.slices[UNUSED_STEPS]
        return view

    def has_rows(self, indices: Array) -> bool:
        """Whether it is safe to pull and push these rows of the table."""
        return False

    def pull(self, indices: Array | None) -> Array:
        return self.weights

    def pull_slots(self, indices: Array | None) -> Sequence[Array]:
        if indices is None:
            return self.inner_slots
        return [take_rows(self.slot_blocks, slot, indices) for slot in self.inner_slots]

    def push_length(self, indices: Array | None) -> int:
        return self.blocks.length_for(indices) - (self.blocks.size - self.blocks.pushed)

    def updated_by(self, gradient: Gradient) -> int:
        """How many weights `apply` would touch."""
        return len(gradient.values) if self.updates_only_rows else self.blocks.pushed

    def add(self, left: Gradient, right: Gradient) -> Gradient:
        """It may overwrite either argument."""
        total = self._add_values(left, right)
        total.decay += right.decay
        if left.derivatives is not None and right.derivatives is not None:
            total.derivatives = np.concatenate([left.derivatives, right.derivatives])
        return total

    def _add_values(self, left: Gradient, right: Gradient) -> Gradient:
        left.values = _add(left.values, right.values)
        if left.slots:
            left.slots = list(map(_add, left.slots, right.slots))
        return left

    def _average_slots(self, gradient: Gradient, rows: int, where: slice | Array) -> None:
        for slot, change in zip(self.inner_slots, gradient.slots, strict=False):
            slot[where] += change / rows
        for slot in self._squares:
            np.maximum(slot, 0, out=slot)

    def apply(self, gradient: Gradient, rows: int, update: Update) -> None:
        blocks, values = self.blocks, gradient.values
        if not values.flags.writeable:
            values = values.copy()
        trained, statistics = values[: blocks.trained], values[blocks.trained :]
        self._check_and_clip(trained, update)
        used = self._take_statistics(values, rows) if len(statistics) else None
        weights = self.weights[: blocks.trained]
        if used is None:
            self._optimizer.rule(weights, trained, self.slots, blocks.decayed, update)
        else:
            self._update_used(trained, used, update)
        if gradient.slots:
            self._average_slots(gradient, rows, slice(None))
        if len(self._total):
            self._total += weights
        self.steps += 1

    def _check_and_clip(self, trained: Array, update: Update) -> None:
        # One pass finds NaN and infinity, and gradients so large that their square overflows.
        if not isfinite(trained.dot(trained)):
            raise NotFiniteError
        if self._clip is not None:
            self._clip_by(squared_norm(trained), update)

    def _take_statistics(self, values: Array, rows: int) -> Array | None:
        """Gives which trained blocks were used, unless all of them always were."""
        statistics, unused = slice(self.blocks.trained, self.blocks.pushed), self._unused
        if not np.isfinite(values[statistics]).all():
            raise NotFiniteError
        if unused is None:
            self.weights[statistics] = values[statistics] / rows
            return None
        used: Array = values[unused] > 0
        counts = self.weights[unused] + ~used
        self.weights[statistics] = values[statistics] / rows
        self.weights[unused] = counts
        return used if counts.any() else None

    def _update_used(self, gradient: Array, used: Array, update: Update) -> None:
        """As in `torch.optim`, a block without a gradient keeps its weights, its state and its count."""
        counts = self.weights[self._unused].tolist()
        for place in np.flatnonzero(used):
            block = self.blocks[place]
            at = self.blocks.slices[block.name]
            slots = {name: slot[at] for name, slot in self.slots.items()}
            own = replace(update, number=max(update.number - counts[place], 1))
            decayed = (at.stop - at.start) * block.decays
            self._optimizer.rule(self.weights[at], gradient[at], slots, decayed, own)

    def _clip_by(self, squares: float, update: Update) -> None:
        if not isfinite(squares):
            raise NotFiniteError
        norm = sqrt(squares) * update.share
        if self._clip is not None and norm > self._clip:
            update.share *= self._clip / norm

    def iterate(self) -> Array:
        """The weights now. Like `result`, this may be the live array."""
        return self.weights

    def result(self) -> Array:
        """What the job would deliver if it ended now."""
        if not len(self._total) or not self.steps:
            return self.iterate()
        mean = self.weights.copy()
        mean[: self.blocks.trained] = self._sum_of_iterates() / self.steps
        return mean

    def result_at(self, indices: Array) -> Array:
        """`result`, laid out as a pull for these rows."""
        narrow, blocks = copy(self), self.blocks
        narrow.blocks, narrow.weights = (
            blocks.narrowed(indices),
            take_rows(blocks, self.weights, indices),
        )
        if len(self._total):
            narrow._total = take_rows(blocks, self._total, indices)
        return narrow.result()

    def decayed_parts(self) -> Iterator[Array]:
        """The weights of `result` that decay, a few at a time."""
        blocks = self.blocks
        at_once = max(_VALUES_AT_ONCE // blocks.tables[-1].width, 1)
        for start in range(0, blocks.rows, at_once):
            indices = np.arange(start, min(start + at_once, blocks.rows), dtype=np.int32)
            yield self.result_at(indices)[: blocks.values_in(indices)]
        yield self.result_at(np.empty(0, np.int32))[: blocks.decayed - blocks.tabled]

    def _sum_of_iterates(self) -> Array:
        return self._total

    def state(self) -> dict[str, Array]:
        """The live arrays that a checkpoint copies, and that restoring one writes to."""
        return {"weights": self.weights, "total": self._total, **self.slots}

    def begin_copy(self) -> Callable[[], dict[str, Array]]:
        """Call it between updates. What it returns gives a copy of `state` as it was then."""
        state, blocks = self.state(), self.blocks
        if blocks.has_large_tables and self.updates_only_rows:
            self._copy = BackgroundCopy(state, max(blocks.size - blocks.tabled, _SHORT_ARRAY))
            return self._copy.finish
        copies = {name: each.copy() for name, each in state.items()}
        return lambda: copies

    def _about_to_change(self, array: Array, table: Table, rows: Array) -> None:
        """`array` is one of `state`'s."""
        if self._copy and not self._copy.is_finished:
            self._copy.about_to_change(array, table, rows)


def take_rows(blocks: Blocks, vector: Array, indices: Array | None) -> Array:
    """A copy, with only these rows of the tables."""
    assert indices is not None
    rows = [table.of(vector).take(own, axis=0).ravel() for table, own in blocks.by_table(indices)]
    return np.concatenate([*rows, vector[blocks.tabled :]])


def _add(left: Array, right: Array) -> Array:
    return np.add(left, right, out=left if left.flags.writeable else None)
