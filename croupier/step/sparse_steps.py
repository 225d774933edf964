"""Local steps of a built-in model with a table, with a shard's steps in one compiled loop.

The weights are those of the features that the task touches in the whole round. Rows are gathered in
chunks, so a round of any length takes bounded memory.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from math import sqrt
from typing import Any

import numpy as np

from croupier.base.arrays import Array
from croupier.base.intrinsics import prefetch
from croupier.base.kernels import (
    FLAG,
    INDICES,
    INDICES_OUT,
    INT,
    OFFSETS,
    REAL,
    REALS,
    REALS_OUT,
    compile_now,
    function,
    index,
    kernel,
)
from croupier.models.feature_set import FeatureSet
from croupier.models.sparse_linear import OUTPUTS, SUM_GRADIENTS, SparseBatch, SparseLinear
from croupier.optim.base import FALLS, Penalty, SparseRule, two_slots

# A task keeps this many entries from naming its features to computing. It gathers the rest twice.
_ENTRIES_PER_CHUNK, _ENTRIES_KEPT = 1 << 19, 1 << 23
_NONE = np.empty(0)


@dataclass(frozen=True)
class LocalRule:
    l2: float
    share: float
    clip: float
    shards: int
    optimizer: SparseRule
    updates: int  # before the first step


@dataclass
class _Chunk:
    first: int  # its first step's place in the round
    bounds: Array  # of its steps' rows
    take: Callable[[], SparseBatch]
    batch: SparseBatch | None


@dataclass
class Gathered:
    indices: Array
    chunks: dict[int, list[_Chunk]]  # by shard


class SparseSteps:
    def __init__(self, model: SparseLinear) -> None:
        self._model = model
        self._touched = FeatureSet(model.signature.description.features)
        compile_now(_descend)

    def gather(self, epoch: int, first: int, runs: Mapping[int, tuple[Array, Array]]) -> Gathered:
        model, touched, entries = self._model, self._touched, 0
        chunks: dict[int, list[_Chunk]] = {shard: [] for shard in runs}
        touched.clear()
        for shard, (rows, bounds) in runs.items():
            step_rows = max(len(rows) / (len(bounds) - 1), 1)
            steps = max(
                1, int(_ENTRIES_PER_CHUNK / step_rows / (1 + model.context.entries_per_row))
            )
            for start in range(0, len(bounds) - 1, steps):
                part = bounds[start : start + steps + 1]
                take = partial(model.take_run, epoch, first + start, shard, rows, part)
                touched.add((batch := take()).rows[1])
                entries += len(batch.rows[1])
                kept = batch if entries <= _ENTRIES_KEPT else None
                chunks[shard].append(_Chunk(start, part - part[0], take, kept))
        indices = touched.close()
        for chunk in chain(*chunks.values()):
            if chunk.batch:
                touched.number(chunk.batch.rows[1])
        return Gathered(indices, chunks)

    def _batches(self, gathered: Gathered, shard: int) -> Iterator[tuple[_Chunk, SparseBatch]]:
        chunks, touched = gathered.chunks[shard], self._touched
        if not all(chunk.batch for chunk in chunks):  # another round may have been gathered since
            touched.clear()
            touched.add(gathered.indices)
            touched.close()
        for chunk in chunks:
            if not (batch := chunk.batch):
                touched.number((batch := chunk.take()).rows[1])
            yield chunk, batch

    def take_steps(
        self,
        pulled: Array,
        slots: Sequence[Array],
        gathered: Gathered,
        shard: int,
        rule: LocalRule,
        step_sizes: Sequence[float],
    ) -> tuple[Array, float, float]:
        """Changes `slots`. Returns how far the weights fell beyond their decay, the share of them
        that the decay left, and the summed loss. A weight without a gradient falls by exactly 0."""
        self._model.check_length(pulled, len(gathered.indices))
        descent = Descent(self._model, pulled, slots, rule)
        for chunk, batch in self._batches(gathered, shard):
            sizes = step_sizes[chunk.first : chunk.first + len(chunk.bounds) - 1]
            descent.take_steps(batch, chunk.bounds, np.array(sizes))
        return *descent.change(), descent.loss


class Descent:
    """Steps from the given weights, which are laid out as a pull for the batches' columns."""

    def __init__(
        self, model: SparseLinear, weights: Array, slots: Sequence[Array], rule: LocalRule
    ) -> None:
        self._model, self._slots, self._rule = model, two_slots(slots), rule
        self._weights, self._start, self._scales = weights.copy(), weights.copy(), np.ones(2)
        self._places = np.zeros(len(weights) // model.widths[0], np.int32)
        self._updates, self.loss = rule.updates, 0.0

    def take_steps(self, batch: SparseBatch, bounds: Array, step_sizes: Array) -> None:
        model, rule = self._model, self._rule
        row_weights = _NONE if batch.row_weights is None else batch.row_weights
        kernels = *model.kernels, model.signature.loss.differentiate, rule.optimizer.falls
        self.loss += _descend(
            *batch.rows, self._places, batch.targets, row_weights, bounds, *model.widths,
            model.signature.intercept, self._weights, self._start, self._scales, *self._slots,
            step_sizes, rule.l2, rule.optimizer.penalty is Penalty.SCALES, rule.share, rule.clip,
            float(rule.shards), float(self._updates), *(each.compiled for each in kernels),
        )  # fmt: skip
        self._updates += len(step_sizes)

    def change(self) -> tuple[Array, float]:
        """How far the weights have fallen beyond their decay, and the share of them that it left."""
        return self._scaled(self._start - self._weights), float(self._scales[0] * self._scales[1])

    def weights(self) -> Array:
        return self._scaled(self._weights.copy())

    def _scaled(self, stored: Array) -> Array:
        stored[: -self._model.signature.outputs] *= self._scales[0]
        return stored


_KERNELS = (
    function(REALS_OUT, *OUTPUTS),
    function("void", *SUM_GRADIENTS),
    function(REALS_OUT, REALS_OUT, REALS),
    function(REALS_OUT, *FALLS),
)


@kernel(
    OFFSETS, INDICES, REALS, INDICES_OUT, REALS, REALS, OFFSETS, INT, INT, FLAG, REALS_OUT, REALS_OUT,
    REALS_OUT, REALS_OUT, REALS_OUT, REALS, REAL, FLAG, REAL, REAL, REAL, REAL, *_KERNELS,
)  # fmt: skip
def _descend(
    offsets: Array,
    columns: Array,
    entries: Array,
    places: Array,
    targets: Array,
    row_weights: Array,
    bounds: Array,
    width: int,
    outputs: int,
    intercept: bool,
    weights: Array,
    start: Array,
    scales: Array,
    slot: Array,
    second_slot: Array,
    step_sizes: Array,
    l2: float,
    l2_scales: bool,
    share: float,
    clip: float,
    shards: float,
    updates: float,
    outputs_of: Any,
    sum_gradients: Any,
    differentiate: Any,
    falls_of: Any,
) -> float:
    """The features' weights are scales[0] times what is stored, as in `step.lazy`. Where that would
    underflow, it is multiplied into `weights`, `start` and scales[1].

    `places` says where each column stands in the step's gradient, from 1. It is all zero before and after.
    """
    wide, bias, loss = index(width), len(weights) - outputs, 0.0
    no_addition, every, own = (
        np.zeros(1, np.int64),
        np.zeros(2, np.int64),
        np.empty(len(columns), np.int32),
    )
    most = 0  # entries in a step
    for step in range(len(step_sizes)):
        most = max(most, offsets[bounds[step + 1]] - offsets[bounds[step]])
    touched, room = np.empty(most + 1, np.int32), min(most * width, bias) + outputs
    all_pulled, all_gradient, all_positions = (
        np.empty(room),
        np.empty(room),
        np.empty(room, np.int64),
    )
    for step in range(len(step_sizes)):
        first, last = bounds[step], bounds[step + 1]
        if first == last:
            continue
        # The step's few features are numbered afresh, so that its arithmetic stays in the cache.
        count = 0
        for entry in range(index(offsets[first]), index(offsets[last])):
            column = index(columns[entry])
            touched[index(count)], known = column, places[column]
            count += known == 0
            places[column] = known = known + (known == 0) * count
            own[entry] = known - 1
        size = count * width + outputs
        pulled, positions, scale = all_pulled[:size], all_positions[:size], scales[0]
        for k in range(wide):
            for place in range(count):
                at, to = index(touched[place]) * wide + k, index(place) * wide + k
                positions[to], pulled[to] = at, weights[at] * scale
                places[index(touched[place])] = 0
                prefetch(slot, at)
        for k in range(outputs):
            positions[count * width + k], pulled[count * width + k] = bias + k, weights[bias + k]

        rows, gradient = offsets[first : last + 1], all_gradient[:size]
        slopes = outputs_of(rows, own, entries, pulled, width, outputs)
        losses = differentiate(slopes, targets[first:last])
        for row in range(last - first):
            row_weight = row_weights[first + row] if len(row_weights) else 1.0
            loss += row_weight * losses[row]
            for k in range(outputs):
                slopes[row * outputs + k] *= row_weight
        every[1] = last - first
        sum_gradients(
            rows, own, entries, pulled, slopes, width, outputs, intercept, every, no_addition, gradient
        )  # fmt: skip

        squares = 0.0
        for place in range(size if clip < np.inf else 0):
            squares += gradient[place] * gradient[place]
        norm = share * sqrt(squares)
        lr, step_l2, number = step_sizes[step], l2 * (last - first) * share, updates + step + 1
        falls = falls_of(
            gradient, positions, weights, slot, second_slot, share * clip / norm if norm > clip else share,
            shards, lr, step_l2, number, (0.0, l2 * number), (width, bias),
        )  # fmt: skip
        scales[0] *= 1 - lr * step_l2 * l2_scales
        if not 1e-100 < abs(scales[0]) < 1e100:
            for place in range(bias):  # an array expression would take seconds to compile
                weights[place] *= scales[0]
                start[place] *= scales[0]
            scales[0], scales[1] = 1.0, scales[1] * scales[0]
        inverse = 1 / scales[0]
        for place in range(size):
            weights[index(positions[place])] -= falls[place] * (
                inverse if place < size - outputs else 1.0
            )
    return loss
