"""A linear model on sparse rows, whose weights are addressed by feature.

A task's rows are renumbered onto the few features that they touch. Weights arrive and gradients leave in
that numbering, with the bias last. It differs from task to task, but no sum depends on it.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from croupier.base.arrays import Array
from croupier.base.kernels import (
    FLAG,
    INDICES,
    INT,
    OFFSETS,
    REALS,
    REALS_OUT,
    Kernel,
    compile_now,
    index,
    kernel,
)
from croupier.data.gathering import gather
from croupier.data.rows import Csr, Features, Rows, as_sparse, concatenate
from croupier.data.source import RowSource
from croupier.models.base import Model, ModelContext, ShardBatch
from croupier.models.layers import layer_blocks
from croupier.models.renumbering import renumber
from croupier.models.signature import Signature

_NONE, NO_ADDITION = np.empty(0), np.zeros(1, np.int64)


@dataclass(slots=True)
class SparseBatch:
    indices: Array  # the features that it touches
    rows: tuple[Array, Array, Array]  # offsets, renumbered columns and scaled entries
    targets: Array
    row_weights: Array | None


class Kernels(NamedTuple):
    """A sparse model's arithmetic. Their arguments are OUTPUTS and SUM_GRADIENTS."""

    outputs: Kernel
    sum_gradients: Kernel


# The rows' offsets, columns and entries; the weights, the width of their rows and the number of outputs.
OUTPUTS = OFFSETS, INDICES, REALS, REALS, INT, INT
SUM_GRADIENTS = OFFSETS, INDICES, REALS, REALS, REALS, INT, INT, FLAG, OFFSETS, OFFSETS, REALS_OUT


@kernel(*OUTPUTS)
def _outputs(
    offsets: Array, columns: Array, entries: Array, weights: Array, width: int, count: int
) -> Array:
    outputs, wide = np.empty((len(offsets) - 1) * width), index(width)
    for row in range(len(offsets) - 1):
        for k in range(wide):
            margin = weights[index(len(weights) - width) + k]
            for entry in range(index(offsets[row]), index(offsets[row + 1])):
                margin += entries[entry] * weights[index(columns[entry]) * wide + k]
            outputs[index(row) * wide + k] = margin
    return outputs


@kernel(*SUM_GRADIENTS)
def _sum_gradients(
    offsets: Array,
    columns: Array,
    entries: Array,
    weights: Array,
    slopes: Array,
    width: int,
    count: int,
    intercept: bool,
    bounds: Array,
    additions: Array,
    out: Array,
) -> None:
    """Sums one tree node, whose m-th shard is rows bounds[m] to bounds[m + 1]: see `Tree.additions`."""
    wide, bias, depth = index(width), index(len(out) - width), 0
    # `out` is the stack's bottom. A local step, with its one shard, would feel an allocation.
    stack = np.empty((additions.max(), len(out))) if len(additions) > 1 else out.reshape(1, -1)
    for shard in range(len(additions)):
        sums = stack[depth - 1] if depth else out
        sums[:] = 0
        for row in range(bounds[shard], bounds[shard + 1]):
            for k in range(wide):
                slope = slopes[index(row) * wide + k]
                if intercept:
                    sums[bias + k] += slope
                for entry in range(index(offsets[row]), index(offsets[row + 1])):
                    sums[index(columns[entry]) * wide + k] += slope * entries[entry]
        for _ in range(additions[shard]):
            right, left = stack[depth - 1], stack[depth - 2] if depth > 1 else out
            for place in range(len(out)):
                left[place] += right[place]
            depth -= 1
        depth += 1


class SparseLinear(Model):
    """With a table, it takes a task's shards together: see `open`, `gather` and `gradients`."""

    kernels = Kernels(_outputs, _sum_gradients)

    def __init__(self, signature: Signature, context: ModelContext) -> None:
        super().__init__(signature, context)
        self.blocks = layer_blocks(signature, context.by_rows)
        # The values in a feature's row, and the outputs.
        self.widths = signature.outputs * (1 + signature.name.rank), signature.outputs

    def initial(self) -> Array:
        return np.zeros(self.blocks.size)

    def outputs(self, weights: Array, features: Features, steps: int = 0) -> Array:
        outputs: Array = self.kernels.outputs(*self._arrays(features, weights), *self.widths)
        return outputs.reshape(-1, self.signature.outputs)

    def _arrays(self, features: Features, weights: Array) -> tuple[Array, Array, Array, Array]:
        rows, held = as_sparse(features), self.held_rows
        self.check_length(weights, rows.width if held is None else len(held))
        columns = rows.indices if held is None else held.searchsorted(rows.indices).astype(np.int32)
        return rows.indptr, columns, rows.values, weights

    def check_length(self, weights: Array, features: int) -> None:
        """The kernels check no bounds."""
        if len(weights) != features * self.widths[0] + self.widths[1]:
            raise ValueError(f"{len(weights)} weights came for {features} features")

    def gradient(self, weights: Array, batch: ShardBatch, out: Array) -> tuple[float, Array]:
        rows, targets = self._arrays(batch.features, weights)[:3], batch.targets.astype(np.float64)
        whole = SparseBatch(_NONE, rows, targets, batch.row_weights)
        return self._gradients(weights, whole, [(np.array([0, len(targets)]), NO_ADDITION)], [out])

    def rows_to_score(self, rows: Rows, steps: int) -> Array:
        return np.unique(as_sparse(self.signature.inputs(rows.features)).indices)

    def open(self, source: RowSource) -> None:
        compile_now(gather, renumber, *self.kernels, self.signature.loss.differentiate)
        scaling, whole = self.signature.scaling, source.whole
        self._source = source
        # Rows that need only a factor are read straight from the data set.
        plain = scaling is None or not len(scaling.centred)
        self._in_place = whole if whole and plain and isinstance(whole.rows.features, Csr) else None
        self._factor = scaling.factor if scaling and self._in_place else _NONE

    def gather(self, epoch: int, step: int, dealt: Mapping[int, Array]) -> SparseBatch:
        batch = self._take(list(dealt.values()), lambda: self._source.batches(epoch, step, dealt))
        _, columns, entries = batch.rows
        batch.indices = renumber(columns, entries, self._factor, self.blocks.rows)
        return batch

    def take_run(
        self, epoch: int, first: int, shard: int, rows: Array, bounds: Array
    ) -> SparseBatch:
        """One shard's rows for several steps, of which the k-th has rows[bounds[k] : bounds[k + 1]].

        Their columns are still the features themselves.
        """
        run, source = rows[bounds[0] : bounds[-1]], self._source

        def from_source() -> list[Rows]:
            if source.whole:
                return [source.whole.take(run)]
            steps = enumerate(np.split(run, bounds[1:-1] - bounds[0]), first)
            return [source.batches(epoch, k, {shard: each})[0] for k, each in steps if len(each)]

        batch = self._take([run] if len(run) else [], from_source)
        if len(self._factor):
            _, columns, entries = batch.rows
            entries *= self._factor[columns]
        return batch

    def _take(self, numbers: list[Array], from_source: Callable[[], list[Rows]]) -> SparseBatch:
        """Copies of these rows, scaled but for `_factor`."""
        if not numbers:
            return SparseBatch(
                _NONE, (np.zeros(1, np.int64), np.empty(0, np.int32), _NONE), _NONE, None
            )
        if self._in_place is not None:
            rows = self._in_place.take(np.concatenate(numbers) if numbers[1:] else numbers[0])
            own = as_sparse(rows.features)
            arrays = own.indptr, own.indices, own.values
        else:
            rows = concatenate(from_source())
            scaled = as_sparse(self.signature.inputs(rows.features))
            arrays = scaled.indptr, scaled.indices.copy(), scaled.values.copy()
        targets = self.signature.targets(rows.labels).astype(np.float64)
        return SparseBatch(_NONE, arrays, targets, self._row_weights(rows.labels, rows.weights))

    def gradients(
        self,
        weights: Array,
        batch: SparseBatch,
        groups: Sequence[tuple[Array, Array]],
        sums: Sequence[Array],
    ) -> tuple[float, Array]:
        """As `gradient`, for each node: where its shards' rows start, and `Tree.additions`."""
        self.check_length(weights, len(batch.indices))
        return self._gradients(weights, batch, groups, sums)

    def _gradients(
        self,
        weights: Array,
        batch: SparseBatch,
        groups: Sequence[tuple[Array, Array]],
        sums: Sequence[Array],
    ) -> tuple[float, Array]:
        signature, widths, (outputs, sum_gradients) = self.signature, self.widths, self.kernels
        slopes = outputs(*batch.rows, weights, *widths)
        losses = signature.loss.differentiate(slopes, batch.targets)
        if batch.row_weights is not None:
            losses *= batch.row_weights
            slopes *= batch.row_weights.repeat(signature.outputs)
        for group, out in zip(groups, sums, strict=True):
            sum_gradients(*batch.rows, weights, slopes, *widths, signature.intercept, *group, out)
        return float(np.add.reduce(losses)), slopes
