"""A worker's half of a step: a copy of the model beside its rows. It keeps nothing that matters."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import accumulate
from typing import Any

import numpy as np

from croupier.base.arrays import Array
from croupier.data.source import RowSource
from croupier.data.splits import Split
from croupier.models.base import Model
from croupier.models.blocks import union_of
from croupier.models.sparse_linear import NO_ADDITION, SparseLinear
from croupier.orders import Order
from croupier.step.compression import compile_scheme, compression_for
from croupier.step.evaluation import Evaluation
from croupier.step.exchange import FirstWeights, Gradient, Kind, Pull, Push, Summary
from croupier.step.tree import Tree, tree_of

# Row numbers by shard, for the shards that have any.
Dealt = Mapping[int, Array]
_NONE = np.empty(0)


@dataclass(slots=True)
class Batch:
    """Everything about a task that can be done before its weights arrive."""

    sizes: dict[int, int]  # the number of rows, by shard
    encoded: Any  # only the model looks inside
    indices: Array | None = None  # the rows of its table that it touches


class Replica:
    def __init__(
        self,
        model: Model,
        order: Order,
        source: RowSource,
        scored_rows: Mapping[Split, int],
        compress: str = "none",
        scored_share: float = 1.0,
    ) -> None:
        """`scored_rows` counts the other splits' rows. `scored_share` of the training rows are evaluated."""
        self.compression = compression_for(compress, model.blocks)
        compile_scheme(compress)
        self.model = model
        self.order = order
        self.tree = tree_of(order.geometry.shards)
        self._source = source
        self._spare: list[Array] = []  # buffers for shards' gradients
        # A built-in model with a table takes a task's shards together, in compiled code.
        self._by_rows = model if isinstance(model, SparseLinear) and model.blocks.tables else None
        self._evaluation = Evaluation(model, order, source, scored_rows, scored_share)
        if self._by_rows:
            self._by_rows.open(source)

    def prepare(self, step: int, dealt: Dealt) -> Batch:
        position = divmod(step, self.order.geometry.steps_per_epoch)
        sizes = {shard: len(rows) for shard, rows in dealt.items()}
        if self._by_rows:
            gathered = self._by_rows.gather(*position, dealt)
            return Batch(sizes, gathered, gathered.indices)
        encoded = self._encode(step, dealt)
        if not self.model.blocks.tables:
            return Batch(sizes, encoded)
        touched = list(map(self.model.rows_to_train, encoded.values()))
        return Batch(sizes, encoded, touched[0] if len(touched) == 1 else union_of(touched))

    def _encode(self, step: int, dealt: Dealt) -> dict[int, Any]:
        position = divmod(step, self.order.geometry.steps_per_epoch)
        batches = zip(dealt, self._source.batches(*position, dealt), strict=True)
        encoded = {shard: self.model.encode(rows, step, shard) for shard, rows in batches}
        if self.model.loads_rows:
            self._prefetch(step + 1, dealt)
        return encoded

    def _prefetch(self, step: int, shards: Iterable[int]) -> None:
        epoch, place = divmod(step, self.order.geometry.steps_per_epoch)
        if place:  # an order holds one epoch at a time
            dealt = {m: rows for m in shards if len(rows := self.order.rows(epoch, place, m))}
            for batch in self._source.batches(epoch, place, dealt):
                self.model.prefetch(batch, step)

    def gradients(self, pull: Pull, batch: Batch, out: Sequence[Array] | None = None) -> Push:
        """Each node's sum goes into `out`, if that is given."""
        weights, blocks = pull.weights, self.model.blocks
        assert weights is not None
        length = len(weights) - (blocks.size - blocks.pushed)
        out = out or [np.empty(length, weights.dtype) for _ in pull.nodes]
        sums = [Gradient(values, batch.indices) for values in out]
        compute = self._shards_together if self._by_rows else self._shard_by_shard
        loss, derivatives = compute(weights, pull.nodes, batch, out)
        if self.order.adaptive:
            for gradient, parts in zip(sums, derivatives, strict=True):
                joined = parts[0] if len(parts) == 1 else np.concatenate([_NONE, *parts], axis=None)
                gradient.derivatives = joined.ravel()
        return Push(sums, loss / max(sum(batch.sizes.values()), 1))

    def _rounded(self, values: Array) -> Array:
        if self.compression:
            self.compression.round_push(values)
        return values

    def _add(self, left: Array, right: Array) -> Array:
        left += right
        return self._rounded(left)

    def _shard_by_shard(
        self, weights: Array, nodes: Sequence[int], batch: Batch, out: Sequence[Array]
    ) -> tuple[float, list[list[Array]]]:
        """Fusing two shards into one matrix product would change the bits at some shapes."""
        loss, derivatives, spare = 0.0, list[list[Array]](), self._spare
        device = None if self.compression else self.model.device_memory  # rounding is the CPU's
        empty = device.empty if device else partial(np.empty, dtype=weights.dtype)
        weights = device.upload(weights) if device else weights
        self.model.held_rows = batch.indices
        if batch.indices is not None:  # each task's buffers have a length of their own
            spare = []

        def of_shard(shard: int) -> Array:
            nonlocal loss
            values = spare.pop() if spare else empty(len(out[0]))
            if shard in batch.encoded:
                shard_loss, slopes = self.model.gradient(weights, batch.encoded[shard], values)
                loss += shard_loss
                derivatives[-1].append(slopes)
            else:
                values[:] = 0
            return self._rounded(values)

        def add_in_place(left: Array, right: Array) -> Array:
            spare.append(right)
            return self._add(left, right)

        for node, values in zip(nodes, out, strict=True):
            derivatives.append([])
            if device:
                spare.append(total := self.tree.sum(node, of_shard, add_in_place))
                device.download(total, values)
            else:
                spare.append(values)  # the first shard takes it, and the sum stays there
                self.tree.sum(node, of_shard, add_in_place)
        return loss, derivatives

    def _shards_together(
        self, weights: Array, nodes: Sequence[int], batch: Batch, out: Sequence[Array]
    ) -> tuple[float, list[list[Array]]]:
        assert self._by_rows
        groups, start = _groups(self.tree, tuple(nodes), tuple(batch.sizes.items()))
        if self.compression:  # the model cannot round between its additions, so it makes none
            apart = [
                (bounds[m : m + 2], NO_ADDITION)
                for bounds, _ in groups
                for m in range(len(bounds) - 1)
            ]
            sums = list(np.empty((len(apart), len(out[0]))))
            loss, slopes = self._by_rows.gradients(weights, batch.encoded, apart, sums)
            for node, values in zip(nodes, out, strict=True):
                values[:] = self.tree.sum(node, lambda _: self._rounded(sums.pop(0)), self._add)
        else:
            loss, slopes = self._by_rows.gradients(weights, batch.encoded, groups, out)
        if not self.order.adaptive:
            return loss, []
        by_row = slopes.reshape(start, len(slopes) // max(start, 1))
        return loss, [[by_row[bounds[0] : bounds[-1]]] for bounds, _ in groups]

    def answer(self, pull: Pull) -> Push:
        """For the pulls that need no batch."""
        model = self.model
        if pull.kind is Kind.INITIALISE:
            return Push([FirstWeights(model.blocks, model.initial(), model.traits, model.frozen())])
        if pull.totals:
            parts = {prefix: model.summarise(totals) for prefix, totals in pull.totals.items()}
            return Push([Summary({at + name: x for at in parts for name, x in parts[at].items()})])
        return self._evaluation.answer(pull)


@lru_cache(maxsize=256)
def _groups(
    tree: Tree, nodes: tuple[int, ...], shard_sizes: tuple[tuple[int, int], ...]
) -> tuple[list[tuple[Array, Array]], int]:
    """The `groups` of `SparseLinear.gradients`, and the number of their rows."""
    groups, start, sizes = [], 0, dict(shard_sizes)
    for node in nodes:
        bounds = list(accumulate((sizes.get(m, 0) for m in tree.spans[node]), initial=start))
        groups.append((np.array(bounds), np.array(tree.additions(node))))
        start = bounds[-1]
    return groups, start
