"""An encoder for each kind of column. Each turns a batch's cells into entries of its rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from croupier.base.arrays import Array
from croupier.data.readers.hashing import text_buckets
from croupier.data.readers.tables import cells, dates, words
from croupier.data.readers.tables.cells import Batch, Column
from croupier.data.readers.tables.drift import Drift
from croupier.data.readers.tables.encoding import CALENDAR, Date, Encoding, Number, OneHot
from croupier.data.readers.tables.lookup import UNDECIDED, Lookup
from croupier.data.readers.tables.wild import is_wild

# In one batch. Loading the compiler would take longer than a small table does.
CELLS_WORTH_COMPILING = 1 << 18


@dataclass(frozen=True)
class Entries:
    """One for each row, unless `rows` says whose they are. Those of 0 are dropped."""

    features: Array | int
    values: Array
    rows: Array | None = None


class ColumnEncoder(Protocol):
    name: str

    def entries(self, batch: Batch, column: Column, drift: Drift) -> Iterator[Entries]: ...


def column_encoders(encoding: Encoding) -> list[ColumnEncoder]:
    named = list(encoding.named())
    return [
        *(Amounts(each, at, encoding.units) for each, at in named if isinstance(each, Number)),
        *(Categories(name, encoding) for name in encoding.categorical),
        *(Dates(each, at, each in encoding.added) for each, at in named if isinstance(each, Date)),
        *(Text(name, encoding) for name in encoding.texts),
    ]


def earlier_features(before: Encoding, after: Encoding) -> Array:
    """For each feature that `after` has added, the one that its value has under `before`, or -1."""
    found = [
        Categories(each.name, before).features(pa.array(each.values, pa.string()))
        if isinstance(each, OneHot) and each.name in before.categorical
        else np.full(each.width, -1)
        for each in after.added[len(before.added) :]
        if each.name in before.inputs
    ]
    return np.concatenate([np.empty(0, np.intp), *found])


class Amounts:
    def __init__(self, number: Number, start: int, units: bool) -> None:
        self.name, self._number, self._start, self._units = number.name, number, start, units

    def entries(self, batch: Batch, column: Column, drift: Drift) -> Iterator[Entries]:
        number = self._number
        found = batch.numbers(cells.without(number.unit, column), self._units)
        drift.parsed(self.name, batch, column, np.isnan(found.values), found.words)
        wild = is_wild(found.values, number.low, number.high)
        drift.amounts(number, found.values, wild)
        missing = np.isnan(found.values) | wild
        with np.errstate(over="ignore"):
            scaled = (np.where(missing, number.fill, found.values) - number.offset) / number.divisor
        batch.refuse(column, np.isinf(scaled), "{} is too large to scale")
        yield Entries(self._start, scaled + 0.0)  # which turns -0.0 into 0.0
        if number.marks_missing:
            yield Entries(self._start + 1, missing)


class Categories:
    def __init__(self, name: str, encoding: Encoding) -> None:
        self.name, self._encoding, known = name, encoding, encoding.vocabularies[name]
        self._values = pa.array(list(known), pa.string())
        self._features = np.array([*known.values(), -1], np.int32)
        self._is_hashed = name in encoding.hashed
        self._is_also_amounts = name in encoding.sizes

    def features(self, texts: Column) -> Array:
        """-1 for a value that has none."""
        found: Array = self._features[pc.index_in(texts, self._values).fill_null(-1).to_numpy()]
        if self._is_hashed and len(rare := np.flatnonzero(found < 0)):
            found[rare] = _buckets(f"{self.name}=", texts.take(rare), self._encoding)
        return found

    def entries(self, batch: Batch, column: Column, drift: Drift) -> Iterator[Entries]:
        is_large = len(batch) * len(self._encoding.categorical) >= CELLS_WORTH_COMPILING
        if not (is_large and cells.is_text(column)):
            features = self._tidied_features(column, drift)
        else:
            features = self._lookup.features(column)
            if len(rest := np.flatnonzero(features == UNDECIDED)):
                features[rest] = self._tidied_features(column.take(rest), drift)
        yield Entries(features, features >= 0)

    def _tidied_features(self, column: Column, drift: Drift) -> Array:
        coded = cells.categories(column)
        features = self.features(coded.texts).take(coded.places)
        if not self._is_also_amounts:  # for which a new number is nothing unusual
            drift.categories(self.name, coded, features < 0)
        return features

    @cached_property
    def _lookup(self) -> Lookup:
        buckets = self._encoding.buckets if self._is_hashed else range(0)
        return Lookup(f"{self.name}=", self._values, self._features[:-1], buckets)


class Dates:
    def __init__(self, date: Date, start: int, is_added: bool) -> None:
        self.name, self._date, self._start, self._is_added = date.name, date, start, is_added

    def entries(self, batch: Batch, column: Column, drift: Drift) -> Iterator[Entries]:
        date, times = self._date, dates.seconds(cells.categories(column), self._date.format)
        known = np.isfinite(times)
        if not self._is_added:  # or its cells would be counted twice
            drift.parsed(self.name, batch, column, ~known, np.isinf(times))
            drift.times(date, times[known])
        times, start = np.where(known, times, date.offset), self._start + 1
        yield Entries(self._start, (times.clip(date.low, date.high) - date.offset) / date.divisor)
        for part in date.parts:
            yield Entries(start + dates.calendar(times, part), known)
            start += len(CALENDAR[part])


class Text:
    def __init__(self, name: str, encoding: Encoding) -> None:
        self.name, self._encoding = name, encoding

    def features(self, texts: Column) -> Array:
        return _buckets(f"{self.name}:", texts, self._encoding)

    def entries(self, batch: Batch, column: Column, drift: Drift) -> Iterator[Entries]:
        terms = words.terms(coded := cells.categories(column))
        drift.blanks(self.name, coded.missing())
        yield Entries(self.features(terms.texts)[terms.places], terms.values, terms.rows)


def _buckets(prefix: str, texts: Column, encoding: Encoding) -> Array:
    assert encoding.hash_bits
    return encoding.buckets.start + text_buckets(prefix, texts, encoding.hash_bits)
