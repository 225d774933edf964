"""Where a step's rows come from."""

from collections.abc import Collection, Mapping
from itertools import accumulate, pairwise
from typing import Protocol

import numpy as np

from croupier.base.arrays import Array
from croupier.data.dataset import Dataset
from croupier.data.rows import Rows
from croupier.data.splits import Split


class RowSource(Protocol):
    # All training rows, where this process has them. The sparse kernel then reads them in place.
    whole: Dataset | None

    def batches(self, epoch: int, step: int, dealt: Mapping[int, Array]) -> list[Rows]:
        """The training rows that the order deals at this step, by shard."""

    def own(self, shards: Collection[int]) -> None:
        """These are now the process's shards, so what it holds for others may go."""

    def block(self, split: Split, shard: int, rows: Array) -> Rows:
        """Some of the rows that `shard` evaluates. `rows` ascend."""


class WholeData(RowSource):
    def __init__(self, data: Mapping[Split, Dataset]) -> None:
        self._data, self._train = data, data[Split.TRAIN]
        self.whole: Dataset | None = self._train

    def own(self, shards: Collection[int]) -> None:
        pass

    def take(self, epoch: int, step: int, numbers: Array) -> Rows:
        return self._train.take(numbers)

    def batches(self, epoch: int, step: int, dealt: Mapping[int, Array]) -> list[Rows]:
        if len(dealt) < 2:
            return [self.take(epoch, step, numbers) for numbers in dealt.values()]
        # Taken together, since a small batch costs as much to check as a large one.
        rows = self.take(epoch, step, np.concatenate(list(dealt.values())))
        cuts = accumulate(map(len, dealt.values()), initial=0)
        return [rows[start:stop] for start, stop in pairwise(cuts)]

    def block(self, split: Split, shard: int, rows: Array) -> Rows:
        return take_ascending(self._data[split], rows)


def take_ascending(data: Dataset, rows: Array) -> Rows:
    """A run without gaps needs no copy."""
    first, last = int(rows[0]), int(rows[-1])
    return data.take(slice(first, last + 1) if last - first + 1 == len(rows) else rows)
