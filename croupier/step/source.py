"""Where a step's rows come from."""

from typing import Protocol

from croupier.arrays import Array
from croupier.data.rows import Rows


class RowSource(Protocol):
    # All training rows, where this process has them. The sparse kernel then reads them in place.
    whole: Rows | None

    def batch(self, epoch: int, step: int, shard: int, rows: Array) -> Rows:
        """The training rows `rows`, which the order deals to `shard` at this step."""

    def block(self, test: bool, shard: int, rows: Array) -> Rows:
        """Some of the rows that `shard` evaluates. `rows` ascend."""


class WholeData:
    def __init__(self, train: Rows, test: Rows | None) -> None:
        self.whole: Rows | None = train
        self._train = train
        self._test = test

    def batch(self, epoch: int, step: int, shard: int, rows: Array) -> Rows:
        return self._train[rows]

    def block(self, test: bool, shard: int, rows: Array) -> Rows:
        pool = self._test if test else self._train
        assert pool is not None
        return take_ascending(pool, rows)


def take_ascending(pool: Rows, rows: Array) -> Rows:
    """A run without gaps needs no copy."""
    first, last = int(rows[0]), int(rows[-1])
    return pool[first : last + 1] if last - first + 1 == len(rows) else pool[rows]
