"""A worker's half of an evaluation. It never holds a large table, and asks for rows as it goes."""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from dataclasses import replace
from operator import add
from typing import Any

import numpy as np

from croupier.base.arrays import Array
from croupier.base.threads import parallel_map
from croupier.data.rows import Rows
from croupier.data.source import RowSource
from croupier.data.splits import Split
from croupier.models.base import Model
from croupier.models.blocks import union_of
from croupier.models.metrics import MetricSums, sampled
from croupier.orders import Geometry, Order
from croupier.step.exchange import Pull, Push, Scores
from croupier.step.tree import tree_of

# Blocks of rows share a pull until they need so many of the tables' values, or are so many.
_VALUES_PER_PULL, _BLOCKS_PER_PULL = 1 << 20, 32
_BLOCKS_WORTH_THREADS = 32
# A block's shard, its split, its rows' numbers there, and the rows.
_Block = tuple[int, Split, Array, Rows]


def scored_rows_of(rows: int, shards: int, shard: int) -> Array:
    """A shard's part of the test or the validation rows."""
    cuts = Geometry(rows, shards, 1).cuts
    return np.arange(cuts[shard], cuts[shard + 1], dtype=np.uint32)


class Evaluation:
    def __init__(
        self,
        model: Model,
        order: Order,
        source: RowSource,
        scored_rows: Mapping[Split, int],
        scored_share: float,
    ) -> None:
        self._model, self._order, self._source = model, order, source
        self._scored_rows, self._scored_share = scored_rows, scored_share
        self._tree = tree_of(order.geometry.shards)
        # The networks' code is not safe on threads, or has its own.
        is_long = order.geometry.rows * scored_share > _BLOCKS_WORTH_THREADS * model.scored_at_once
        self._map: Callable[..., Iterable[Any]] = (
            parallel_map if is_long and not model.signature.is_network else map
        )
        self._begun: Generator[Array, Array, Push] | None = None

    def answer(self, pull: Pull) -> Push:
        """With large tables, a pull without weights begins an evaluation, and the next ones go on with it."""
        try:
            if self._begun and pull.weights is not None and len(pull.weights):
                return Push([], next_indices=self._begun.send(pull.weights))
            self._begun = self._evaluate(pull)
            return Push([], next_indices=next(self._begun))
        except StopIteration as end:
            self._begun = None
            push: Push = end.value
            return push
        except BaseException:
            self._begun = None
            raise

    def _evaluate(self, pull: Pull) -> Generator[Array, Array, Push]:
        """Yields the rows of the tables that it needs next, and is sent their pull."""
        model, tree, weights = self._model, self._tree, pull.weights
        shards = [shard for node in pull.nodes for shard in tree.spans[node]]
        splits = Split.TRAIN, *self._scored_rows
        scores = {shard: Scores({x: MetricSums.empty() for x in splits}) for shard in shards}

        def score(block: _Block) -> tuple[int, Split, MetricSums]:
            shard, split, numbers, rows = block
            assert weights is not None
            out_of = self._scored_rows.get(split, 0)
            return shard, split, model.score(weights, rows, pull.step, numbers, out_of)

        for indices, blocks in self._groups(shards, pull.step):
            if indices is not None:
                weights = yield indices
            model.held_rows = indices
            for shard, split, sums in self._map(score, blocks):
                scores[shard].by_split[split] += sums
        return Push([tree.sum(node, scores.__getitem__, add) for node in pull.nodes])

    def _groups(
        self, shards: list[int], step: int
    ) -> Iterator[tuple[Array | None, Iterable[_Block]]]:
        """Blocks that share a pull, after the rows that it must have."""
        model, group, values = self._model, list[_Block](), 0
        blocks = (each for shard in shards for each in self._blocks(shard))
        if not model.blocks.has_large_tables:
            yield None, blocks
            return
        needed = [first := np.zeros(1, np.int32)]  # so that no pull is empty
        for block in blocks:
            group.append(block)
            needed.append(model.rows_to_score(block[-1], step))
            values += model.blocks.values_in(needed[-1])
            if values >= _VALUES_PER_PULL or len(group) == _BLOCKS_PER_PULL or model.loads_rows:
                yield union_of(needed), group
                group, values, needed = [], 0, [first]
        if group:
            yield union_of(needed), group

    def _blocks(self, shard: int) -> Iterator[_Block]:
        model, size = self._model, self._model.scored_at_once
        trained, shards = np.sort(self._order.home(shard)), self._order.geometry.shards
        if self._scored_share < 1:
            trained = trained[sampled(trained, self._scored_share)]
        every = {x: scored_rows_of(rows, shards, shard) for x, rows in self._scored_rows.items()}
        for split, numbers in ({Split.TRAIN: trained} | every).items():
            for start in range(0, len(numbers), size):
                rows = self._source.block(split, shard, part := numbers[start : start + size])
                if model.loads_rows and len(coming := numbers[start + size : start + 2 * size]):
                    for each in (rows, self._source.block(split, shard, coming)):
                        model.prefetch(each, None)
                if split is not Split.TEST:  # whose classes count as they come
                    weights = model.signature.row_weights(rows.labels, rows.weights)
                    rows = replace(rows, weights=weights)
                yield shard, split, part, rows
