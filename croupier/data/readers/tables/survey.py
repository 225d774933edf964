"""One pass over a table's training rows, which keeps a sample of them in bounded memory.

A hash of each row's number decides whether it is sampled, so the cut into batches plays no part.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from croupier.base.arrays import Array
from croupier.base.threads import parallel_map
from croupier.data.readers.hashing import number_buckets, text_buffers
from croupier.data.readers.tables import cells
from croupier.data.readers.tables.cells import Batch, Column, DecimalMark, joined
from croupier.data.readers.tables.label import Label
from croupier.data.readers.tables.table import Table
from croupier.data.splits import Holdout

# Up to this many values, of this length in all, each gets a feature however rare it is.
_FEW_VALUES, _FEW_CHARACTERS = 1000, 1 << 18
_FEWEST_ROWS, _MOST_ROWS, _MOST_CELLS = 1 << 11, 1 << 17, 1 << 22
_SHORT_CELL_BYTES = 32  # a longer cell counts as several
_KEY_BITS = 30
_ROWS_WORTH_THREADS = 1 << 15
# A column with fewer different values loses nothing by being read as categories.
MANY_VALUES = 20
TRIED_CELLS = 2000  # enough to show a spelling, and quick to parse in many ways


class ColumnSample:
    def __init__(self, name: str) -> None:
        self.name = name
        self.pieces: list[tuple[Column, DecimalMark]] = []
        # Of all rows, and gathered only if the sample leaves some out.
        self._few: set[str] | None = set()
        self.extremes = math.inf, -math.inf
        self._numbers_less_words = 0

    def look_at(self, column: Column, mark: DecimalMark) -> None:
        """Notes what a sample could miss: a rare category, or a wild number."""
        if self._few is not None:
            distinct = pc.unique(column)
            if len(distinct) <= 4 * _FEW_VALUES:  # several spellings may be one value
                self._few.update(cells.categories(distinct).texts.to_pylist())
            if len(distinct) > 4 * _FEW_VALUES or len(self._few) > _FEW_VALUES:
                self._few = None
        if self._numbers_less_words > -_FEW_VALUES:  # trying to parse words is slow
            found = cells.numbers(column, mark)
            known = found.values[~np.isnan(found.values)]
            self._numbers_less_words += len(known) - int(np.count_nonzero(found.words))
            low, high = self.extremes
            self.extremes = float(known.min(initial=low)), float(known.max(initial=high))

    @property
    def is_text(self) -> bool:
        return any(cells.is_text(piece) for piece, _ in self.pieces)

    @property
    def known_numbers(self) -> Array:
        """The sample's, and the extremes of the rows outside it."""
        found = np.append(self.numbers.values, self.extremes)
        known: Array = found[np.isfinite(found)]
        return known

    @cached_property
    def unit(self) -> str:
        is_plain = not self.is_text or not self._bare_numbers.words.any()
        if is_plain or len(self.counts) < MANY_VALUES:
            return ""
        return cells.shared_unit(self.categories.texts[:TRIED_CELLS])

    @cached_property
    def numbers(self) -> cells.Numbers:
        return self._numbers(self.unit) if self.unit else self._bare_numbers

    @cached_property
    def _bare_numbers(self) -> cells.Numbers:
        return self._numbers("")

    def _numbers(self, unit: str) -> cells.Numbers:
        parts = [cells.numbers(cells.without(unit, piece), mark) for piece, mark in self.pieces]
        values, words = zip(*((each.values, each.words) for each in parts), strict=True)
        return cells.Numbers(np.concatenate(values), np.concatenate(words))

    @cached_property
    def categories(self) -> cells.Categories:
        """Here no text repeats."""
        return self._categories()

    def parse_now(self) -> None:
        """For a thread. Python 3.11 would let only one at a time into a `cached_property`."""
        self._bare_numbers, self.categories = self._numbers(""), self._categories()

    def _categories(self) -> cells.Categories:
        parts = [cells.categories(piece) for piece, _ in self.pieces]
        coded = pc.dictionary_encode(pa.concat_arrays([x.texts.take(x.places) for x in parts]))
        return cells.Categories(coded.dictionary, coded.indices.to_numpy())

    @cached_property
    def counts(self) -> Array:
        """Of each of `categories.texts`."""
        return np.bincount(self.categories.places)

    @cached_property
    def all_values(self) -> set[str] | None:
        """Those of all training rows. None if they are not few."""
        if self._few is None or len(self.counts) > _FEW_VALUES:
            return None
        values = self._few | set(self.categories.texts.to_pylist())
        return values if sum(map(len, values)) <= _FEW_CHARACTERS else None


@dataclass(frozen=True)
class Survey:
    rows: int  # for training, sampled or not
    labels: ColumnSample
    inputs: list[ColumnSample]


def survey(table: Table, label: Label, inputs: Sequence[str], holdout: Holdout) -> Survey:
    """It shows `label` every training row."""
    columns = [ColumnSample(name) for name in (label.name, *inputs)]
    sample: list[Batch] = []
    keys = np.empty(0, np.int32)
    costs = np.empty(0)
    rows, below = 0, 1 << _KEY_BITS
    for batch in _training_rows(table, label, inputs, holdout):
        numbers = np.arange(rows, rows := rows + len(batch), dtype=np.uint64)
        drawn = number_buckets(numbers, _KEY_BITS)
        if below < 1 << _KEY_BITS:
            _look_at(batch, columns)
        sample.append(batch.only(drawn < below))
        keys = np.append(keys, drawn[drawn < below])
        costs = np.append(costs, sum(map(_cost, sample[-1].columns)))
        while len(keys) > _MOST_ROWS or (len(keys) > _FEWEST_ROWS and costs.sum() > _MOST_CELLS):
            sample = list(joined(sample))
            for each in sample if below == 1 << _KEY_BITS else ():
                _look_at(each, columns)
            below //= 2
            kept = np.split(keys < below, np.cumsum(list(map(len, sample)))[:-1])
            sample = list(map(Batch.only, sample, kept))
            keys, costs = keys[keys < below], costs[keys < below]
    for batch in joined(sample):
        for column, piece in zip(columns, batch.columns, strict=True):
            column.pieces.append((piece, batch.decimal_mark))
    if len(keys) >= _ROWS_WORTH_THREADS:
        list(parallel_map(ColumnSample.parse_now, columns))
    return Survey(rows, columns[0], columns[1:])


def _look_at(batch: Batch, samples: list[ColumnSample]) -> None:
    for sample, column in zip(samples, batch.columns, strict=True):
        sample.look_at(column, batch.decimal_mark)


def _cost(column: Column) -> Array:
    if not cells.is_text(column):
        return np.ones(len(column))
    return np.asarray(1 + np.diff(text_buffers(column)[0]) // _SHORT_CELL_BYTES)


def _training_rows(
    table: Table, label: Label, inputs: Sequence[str], holdout: Holdout
) -> Iterator[Batch]:
    """The label's and the inputs' cells, in the rows that are not held out and have a label."""
    start = 0
    for batch in table.batches([label.name, *inputs]):
        labelled = label.take(batch, ~holdout.held(start, len(batch)))
        start += len(batch)
        if labelled.any():
            yield batch.only(labelled)
