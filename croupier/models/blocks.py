"""A model as the master knows it: named blocks of parameters, laid end to end in one flat vector.

Blocks are grouped by role, so that each part of an update is one operation on one slice.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from enum import IntEnum
from itertools import groupby
from math import prod
from operator import attrgetter
from typing import Any

import numpy as np

from croupier.base.arrays import Array, register_bfloat16
from croupier.errors import InputError


class Role(IntEnum):
    # Trained, and addressed by rows: a step exchanges only the rows that its batch touches.
    ROWS = 0
    DENSE = 1  # trained, and exchanged whole
    # Not trained, as BatchNorm's running mean. In place of a gradient, a shard gives its row
    # count times the value that it arrived at, and the step takes the mean.
    STATISTIC = 2
    CONSTANT = 3  # a frozen tensor of a job that version 0.1.0 began, which has it in the vector
    COUNTER = 4  # stands for its value plus the number of steps taken
    # Has no place in the vector. Each worker builds it, and all must arrive at its `sha256`.
    FROZEN = 5


# A statistic with a number for each dense block: the steps that left it alone, since no shard used
# it. In a push, that number is above 0 if the block was used. No model file holds it.
UNUSED_STEPS = ".unused_steps"
# Tables of more values than this are never copied whole between steps, or sent whole to a worker.
LARGE_TABLES = 1 << 23
_ROW_WIDTH = attrgetter("row_width")


@dataclass(frozen=True)
class Block:
    name: str
    shape: tuple[int, ...]
    dtype: str  # in a model file. The vector holds it exactly.
    role: Role
    decays: bool = False  # under L2
    transposed: bool = False  # saved with its axes reversed
    aliases: tuple[str, ...] = ()  # further names of a tied tensor
    sha256: str = ""

    def __post_init__(self) -> None:
        if self.dtype == "bfloat16":
            register_bfloat16()

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def row_width(self) -> int:
        """0 unless it is addressed by rows."""
        return prod(self.shape[1:]) if self.role is Role.ROWS else 0


@dataclass(frozen=True)
class Table:
    """The blocks whose rows have one width. A model's rows are numbered through all its tables."""

    rows: range
    width: int
    start: int  # in the vector

    def of(self, vector: Array) -> Array:
        return vector[self.start : self.start + len(self.rows) * self.width].reshape(-1, self.width)


class Blocks(tuple[Block, ...]):
    """Those that are addressed by rows come first, and decay.

    A pull or a push for some rows is laid out as the vector would be if it had no other rows.
    """

    def __new__(cls, blocks: Iterable[Block]) -> "Blocks":
        ordered = sorted(blocks, key=lambda each: (each.role, not each.decays, each.row_width))
        return super().__new__(cls, ordered)

    def __init__(self, _: Iterable[Block]) -> None:
        self.slices: dict[str, slice] = {}
        self.size = 0
        self.frozen = [each for each in self if each.role is Role.FROZEN]
        for block in self[: len(self) - len(self.frozen)]:
            self.slices[block.name] = slice(self.size, self.size + block.size)
            self.size += block.size
        # Those that are both in the vector and in a model file.
        self.saved = [x for x in self if x.role is not Role.FROZEN and x.name != UNUSED_STEPS]
        self.tables: list[Table] = []
        self.rows = 0
        # Where each group ends in the vector.
        self.tabled = 0
        for width, alike in groupby(filter(_ROW_WIDTH, self), _ROW_WIDTH):
            rows = range(self.rows, self.rows + sum(each.shape[0] for each in alike))
            self.tables.append(Table(rows, width, self.tabled))
            self.rows, self.tabled = rows.stop, self.tabled + len(rows) * width
        self.has_large_tables = self.tabled > LARGE_TABLES
        self.decayed = sum(each.size for each in self if each.decays)
        self.trained = sum(each.size for each in self if each.role <= Role.DENSE)
        self.pushed = sum(each.size for each in self if each.role <= Role.STATISTIC)

    def by_table(self, indices: Array) -> list[tuple[Table, Array]]:
        """Each table, with those of the rows that are its own. With several tables, `indices` ascend."""
        if len(self.tables) == 1:
            return [(self.tables[0], indices)]
        parts = np.split(indices, indices.searchsorted([x.rows.start for x in self.tables[1:]]))
        return [(x, part - x.rows.start) for x, part in zip(self.tables, parts, strict=True)]

    def split(self, indices: Array, values: Array) -> list[tuple[Table, Array, Array]]:
        """As `by_table`, and with those rows' values in a pull or a push."""
        start, found = 0, []
        for table, rows in self.by_table(indices):
            part = values[start : (start := start + len(rows) * table.width)]
            found.append((table, rows, part.reshape(-1, table.width)))
        return found

    def values_in(self, indices: Array) -> int:
        """How many these rows hold."""
        return sum(table.width * len(rows) for table, rows in self.by_table(indices))

    def for_slots(self, row_wise: bool) -> "Blocks":
        """How an optimiser's state is laid out."""
        trained = (each for each in self if each.role <= Role.DENSE)
        return Blocks(
            replace(each, shape=(each.shape[0], 1)) if row_wise and each.row_width else each
            for each in trained
        )

    def length_for(self, indices: Array | None) -> int:
        """Of a pull for these rows."""
        return self.size if indices is None else self.size - self.tabled + self.values_in(indices)

    def narrowed(self, indices: Array) -> "Blocks":
        """The blocks of a pull for these rows."""
        tables = [
            replace(self[0], name=f".table.{table.width}", shape=(len(rows), table.width))
            for table, rows in self.by_table(indices)
        ]
        return Blocks([*tables, *(each for each in self if not each.row_width)])

    def unpack(
        self, vector: Array, steps: int = 0, frozen: Mapping[str, Array] | None = None
    ) -> dict[str, Array]:
        """The tensors as a model file holds them."""
        saved: dict[str, Array] = {}
        for block in self.frozen:
            if frozen:
                saved |= dict.fromkeys((block.name, *block.aliases), frozen[block.name])
        for block in self.saved:
            values = vector[self.slices[block.name]].reshape(block.shape)
            values = values.T if block.transposed else values
            values = values.astype(block.dtype, order="C", copy=False)
            if block.role is Role.COUNTER:
                values = np.asarray(values + steps)
            saved |= dict.fromkeys((block.name, *block.aliases), values)
        return saved

    def pack(self, saved: Mapping[str, Array], dtype: np.dtype[np.generic]) -> Array:
        vector = np.zeros(self.size, dtype)
        for block in self.saved:
            values = saved[block.name].T if block.transposed else saved[block.name]
            vector[self.slices[block.name]] = values.reshape(-1)
        return vector

    def to_json(self) -> str:
        return json.dumps([asdict(block) for block in self])

    @staticmethod
    def from_json(text: str) -> "Blocks":
        return Blocks(map(_block_from, json.loads(text)))


def put_rows(table: Array, rows: Array, values: Array) -> None:
    """table[rows] = values, but a row at a time, which is faster."""
    whole_row = np.dtype((np.void, table.shape[1] * table.itemsize))
    table.view(whole_row)[:, 0][rows] = values.view(whole_row)[:, 0]


def union_of(parts: Sequence[Array]) -> Array:
    """Of row numbers. It is ascending."""
    joined = np.sort(np.concatenate([np.empty(0, np.int32), *parts]))
    is_first = np.ones(len(joined), bool)
    np.not_equal(joined[1:], joined[:-1], out=is_first[1:])
    union: Array = joined.compress(is_first)
    return union


def _block_from(plain: dict[str, Any]) -> Block:
    if "dtype" not in plain:  # format 1, whose roles 0 and 1 were dense with and without decay
        plain["dtype"] = plain.pop("saved_dtype") or "float32"
        plain["decays"], plain["role"] = plain["role"] == 0, max(plain["role"], Role.DENSE)
    shape, aliases = tuple(plain.pop("shape")), tuple(plain.pop("aliases"))
    return Block(shape=shape, aliases=aliases, role=Role(plain.pop("role")), **plain)


def check_left_out(saved: Mapping[str, str], built: Mapping[str, str]) -> None:
    """Takes the SHA-256 of frozen tensors that a model file lacks, and of those built in their place."""
    for name, digest in saved.items():
        if built.get(name) != digest:
            raise InputError(
                f"the frozen tensor {name} is not the one that the model was trained with"
            )
