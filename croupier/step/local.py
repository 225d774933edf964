"""A worker's half of a round of local steps.

Each shard starts from the pulled weights and optimiser state, and takes the round's steps on its own
rows. What it pushes is its number of rows times what has changed, so the tree's sum gives the mean.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from croupier.base.arrays import Array
from croupier.base.kernels import compile_now
from croupier.models.blocks import Blocks, union_of
from croupier.optim.base import Optimizer, Update
from croupier.step.compression import MOST_FALL
from croupier.step.exchange import Gradient, Pull, Push
from croupier.step.parameters import NotFiniteError, Parameters
from croupier.step.replica import Batch, Replica
from croupier.step.row_parameters import RowParameters
from croupier.step.sparse_steps import LocalRule, SparseSteps


@dataclass(frozen=True)
class InnerOptimizer:
    optimizer: Optimizer
    steps: int  # H
    step_size: Callable[[int], float]
    l2: float
    clip: float | None
    earlier_updates: int


@dataclass(frozen=True)
class _Runs:
    by_shard: dict[int, tuple[Array, Array]]  # as `Order.run_of_rows` gives them
    # The rows of the model's tables that each shard touches at each step.
    touched: dict[tuple[int, int], Array] = field(default_factory=dict)


class LocalReplica(Replica):
    def __init__(self, inner: InnerOptimizer, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._inner = inner
        geometry = self.order.geometry
        self._share = 1 / min(geometry.batch_size, geometry.cuts[1])  # 1/b, as the master has 1/B
        self._sparse = SparseSteps(self._by_rows) if self._by_rows else None
        if self._sparse and inner.optimizer.sparse_rule:
            compile_now(inner.optimizer.sparse_rule.falls)

    def prepare_round(self, step: int, shards: Iterable[int]) -> Batch:
        geometry = self.order.geometry
        epoch, first = divmod(step, geometry.steps_per_epoch)
        steps = range(first, first + len(geometry.round_at(step, self._inner.steps)))
        runs = {shard: self.order.run_of_rows(epoch, steps, shard) for shard in shards}
        sizes = {shard: len(rows) for shard, (rows, _) in runs.items()}
        if self._sparse:
            gathered = self._sparse.gather(epoch, first, runs)
            return Batch(sizes, gathered, gathered.indices)
        if not self.model.blocks.tables:
            return Batch(sizes, _Runs(runs))
        touched = {
            (shard, at): self.model.rows_to_train(encoded)
            for shard, run in runs.items()
            for at, _, encoded in self._batches(step, shard, *run)
        }
        return Batch(sizes, _Runs(runs, touched), union_of(list(touched.values())))

    def _batches(
        self, first: int, shard: int, rows: Array, bounds: Array
    ) -> Iterator[tuple[int, int, Any]]:
        """Each step in which the shard has rows, their number, and their batch."""
        for step, (start, stop) in enumerate(pairwise(bounds.tolist()), first):
            if stop > start:
                yield step, stop - start, self._encode(step, {shard: rows[start:stop]})[shard]

    def gradients(self, pull: Pull, batch: Batch, out: Any = None) -> Push:
        steps = self.order.geometry.round_at(pull.step, self._inner.steps)
        step_sizes = [self._inner.step_size(step + 1) for step in steps]
        take_steps = self._sparse_steps if self._sparse else self._dense_steps
        loss, optimizer = 0.0, self._inner.optimizer

        def rounded(change: Gradient) -> Gradient:
            if self.compression:
                self.compression.round_push(change.values, change.slots)
            return change

        def of_shard(shard: int) -> Gradient:
            nonlocal loss
            change, shard_loss = take_steps(pull, batch, shard, step_sizes)
            loss += shard_loss
            for name, pulled, moved in zip(optimizer.slots, pull.slots, change.slots, strict=True):
                if self.compression and name in optimizer.squares:
                    np.maximum(moved, -MOST_FALL * pulled, out=moved)
            for values in (change.values, *change.slots):
                values *= batch.sizes[shard]
            change.decay *= batch.sizes[shard]
            return rounded(change)

        def add(left: Gradient, right: Gradient) -> Gradient:
            left.values += right.values
            for ours, theirs in zip(left.slots, right.slots, strict=True):
                ours += theirs
            left.decay += right.decay
            return rounded(left)

        sums = [self.tree.sum(node, of_shard, add) for node in pull.nodes]
        return Push(sums, loss / max(sum(batch.sizes.values()), 1))

    def _parameters(self, kind: type[Parameters], blocks: Blocks) -> Parameters:
        weights = np.empty(blocks.size, self.model.signature.dtype)
        return kind(blocks, weights, self._inner.optimizer, False, self._inner.clip)

    @cached_property
    def _whole(self) -> Parameters:
        return self._parameters(Parameters, self.model.blocks)

    def _dense_steps(
        self, pull: Pull, batch: Batch, shard: int, step_sizes: list[float]
    ) -> tuple[Gradient, float]:
        """The shard is its own master, whose tables are the rows that the task has pulled."""
        model, inner, runs, pulled_rows = self.model, self._inner, batch.encoded, batch.indices
        local = (
            self._whole
            if pulled_rows is None
            else self._parameters(RowParameters, model.blocks.narrowed(pulled_rows))
        )
        assert pull.weights is not None
        local.weights[:] = pull.weights
        for held, pulled in zip(local.slots.values(), pull.slots, strict=True):
            held[:] = pulled
        blocks, loss, places = local.blocks, 0.0, None
        values = np.empty(blocks.pushed, local.weights.dtype)
        for step, count, encoded in self._batches(pull.step, shard, *runs.by_shard[shard]):
            if pulled_rows is not None:
                model.held_rows = runs.touched[shard, step]
                places = pulled_rows.searchsorted(model.held_rows)
            gradient = Gradient(values[: local.push_length(places)], places)
            loss += model.gradient(local.pull(places), encoded, gradient.values)[0]
            l2, number = inner.l2 * count * self._share, inner.earlier_updates + step + 1
            update = Update(step_sizes[step - pull.step], self._share, l2, number)
            update.shards, update.penalties = self.order.geometry.shards, (0.0, inner.l2 * number)
            try:
                local.apply(gradient, count, update)
            except NotFiniteError:
                local.weights.fill(np.nan)  # for the master to find
                break
        trained = slice(blocks.trained)
        np.subtract(pull.weights[trained], local.weights[trained], out=values[trained])
        values[blocks.trained :] = local.weights[blocks.trained : blocks.pushed]
        slots = list(map(np.subtract, local.slots.values(), pull.slots))
        return Gradient(values, pulled_rows, slots=slots), loss

    def _sparse_steps(
        self, pull: Pull, batch: Batch, shard: int, step_sizes: list[float]
    ) -> tuple[Gradient, float]:
        assert self._sparse and pull.weights is not None
        inner, slots = self._inner, [each.copy() for each in pull.slots]
        assert inner.optimizer.sparse_rule
        rule = LocalRule(
            inner.l2,
            self._share,
            inner.clip or np.inf,
            self.order.geometry.shards,
            inner.optimizer.sparse_rule,
            inner.earlier_updates + pull.step,
        )
        fall, kept, loss = self._sparse.take_steps(
            pull.weights, slots, batch.encoded, shard, rule, step_sizes
        )
        for held, pulled in zip(slots, pull.slots, strict=True):
            held -= pulled
        return Gradient(fall, batch.indices, slots=slots, decay=1 - kept), loss
