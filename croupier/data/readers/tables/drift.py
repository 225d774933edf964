"""Notices how a table's columns differ from those of the training table."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from croupier.base.arrays import Array
from croupier.base.wording import counted, listed, quoted
from croupier.data.readers.tables.cells import Batch, Categories, Cell, Column
from croupier.data.readers.tables.dates import DAY_S
from croupier.data.readers.tables.encoding import Date, Encoding, Number
from croupier.errors import InputError

_NOTED_COLUMNS = 10
# Fewer cells than these could be chance.
_FEWEST_BLANK, _FEWEST_UNREAD, _FEWEST_AMOUNTS = 5, 3, 10
# A scale has changed if most cells are off by this factor, or by this many standard deviations.
_FACTOR, _DEVIATIONS, _MOST = 4, 4, 0.8
# No cell of the training sample can be so many standard deviations out, as it has too few rows.
_OUTLYING_DEVIATIONS = 400
_BY_CHANCE = 0.001


@dataclass
class _Counts:
    blank: int = 0
    unread: int = 0
    nonzero: int = 0
    larger: int = 0
    smaller: int = 0
    far: int = 0
    outlying: int = 0
    midnights: int = 0


class Drift:
    def __init__(self, encoding: Encoding, source: str) -> None:
        self._encoding, self._source = encoding, source
        self.rows = 0
        self._counts: defaultdict[str, _Counts] = defaultdict(_Counts)
        self._unseen: Counter[str] = Counter()
        self._first_unseen: dict[str, str] = {}
        self._first_unread: dict[str, Cell] = {}
        # Numbers that --init has found to be codes, whose size means nothing.
        self._codes = {*encoding.categorical} - {
            *encoding.hashed,
            *(x.name for x in encoding.one_hot),
        }

    def add(self, later: "Drift") -> None:
        self.rows += later.rows
        for name, counts in later._counts.items():
            ours = vars(self._counts[name])
            ours |= {kind: ours[kind] + count for kind, count in vars(counts).items()}
        self._unseen += later._unseen
        self._first_unseen = later._first_unseen | self._first_unseen
        self._first_unread = later._first_unread | self._first_unread

    def blanks(self, name: str, missing: Array) -> None:
        self._counts[name].blank += int(np.count_nonzero(missing))

    def parsed(
        self, name: str, batch: Batch, column: Column, missing: Array, unread: Array
    ) -> None:
        """For numbers and dates. The `missing` cells include the `unread`."""
        self.blanks(name, missing)
        if unread.any():
            self._counts[name].unread += int(np.count_nonzero(unread))
            self._first_unread.setdefault(name, batch.cell(column, int(unread.argmax())))

    def amounts(self, number: Number, values: Array, wild: Array) -> None:
        if number.name in self._codes:
            return
        counts, sizes = self._counts[number.name], np.abs(values)
        if usual := self._encoding.sizes.get(number.name):
            counts.nonzero += int(np.count_nonzero(sizes := sizes[sizes > 0]))
            counts.larger += int(np.count_nonzero(sizes / _FACTOR > usual))
            counts.smaller += int(np.count_nonzero(sizes < usual / _FACTOR))
        if number.divisor != 1:  # as it is for a column that is unscaled or constant
            with np.errstate(over="ignore"):
                deviations = np.abs(values - number.offset) / number.divisor
            counts.far += int(np.count_nonzero(deviations > _DEVIATIONS))
            # A marker shows that training has met missing or wild cells.
            outlying = np.where(wild, not number.marks_missing, deviations > _OUTLYING_DEVIATIONS)
            counts.outlying += int(np.count_nonzero(outlying))

    def times(self, date: Date, seconds: Array) -> None:
        if "hour" in date.parts:
            self._counts[date.name].midnights += int(np.count_nonzero(seconds % DAY_S == 0))

    def categories(self, name: str, coded: Categories, featureless: Array) -> None:
        missing = coded.missing()
        if name not in self._encoding.texts:
            self.blanks(name, missing)
        if (unseen := featureless & ~missing).any():
            self._unseen[name] += int(np.count_nonzero(unseen))
            self._first_unseen.setdefault(name, coded.texts[coded.places[unseen.argmax()]].as_py())

    def refuse_unreadable(self) -> None:
        """Raises if a column has had cells, of which none could be read."""
        for name, counts in self._counts.items():
            is_unlikely = self._encoding.blank_shares.get(name, 0) ** self.rows < _BY_CHANCE
            if counts.unread >= _FEWEST_UNREAD and counts.blank == self.rows and is_unlikely:
                cell = self._first_unread[name]
                raise InputError(
                    f"{cell.where}: no cell of the column {quoted(name)} is {self._wanted(name)}, as "
                    f"in training. The first is {quoted(cell.text)}. Are the columns in the training "
                    "table's order, and written as they were there?"
                )

    def _wanted(self, name: str) -> str:
        return "a date" if any(name == x.name for x in self._encoding.dates) else "a finite number"

    def notices(self) -> Iterator[str]:
        unread = [name for name, each in self._counts.items() if each.unread]
        for name in unread[:_NOTED_COLUMNS]:
            cell, count = self._first_unread[name], counted(self._counts[name].unread, "such cell")
            yield (
                f"{cell.where}: {quoted(cell.text)} in the column {quoted(name)} is not "
                f"{self._wanted(name)}, and counts as missing ({count} in the column)."
            )
        if more := unread[_NOTED_COLUMNS:]:
            yield f"{self._source}: words also count as missing in the columns {listed(more)}."
        if self._unseen:
            example = self._first_unseen[self._unseen.most_common(1)[0][0]]
            yield (
                f"{self._source}: ignored {counted(self._unseen.total(), 'cell')} with a category that "
                f"training never saw, such as {quoted(example)}, in {listed(self._unseen)}."
            )
        changed: dict[str, list[str]] = {}
        for name, counts in self._counts.items():
            if change := self._change(name, counts):
                changed.setdefault(change, []).append(name)
        for change, names in changed.items():
            yield f"Warning: {self._source}: in {listed(names)}, {change}. The predictions may be poor."

    def _change(self, name: str, counts: _Counts) -> str:
        was_blank = self._encoding.blank_shares.get(name, 0)
        gone = counts.blank == self.rows and (1 - was_blank) * self.rows >= _FEWEST_BLANK
        if gone or counts.blank - was_blank * self.rows >= max(self.rows / 2, _FEWEST_BLANK):
            return f"{'all' if gone else 'most'} cells are blank, unlike in training"
        for count, than in (counts.larger, "larger"), (counts.smaller, "smaller"):
            if count >= max(_MOST * counts.nonzero, _FEWEST_AMOUNTS):
                return f"the numbers are far {than} than in training, as if the unit had changed"
        filled = self.rows - counts.blank
        most = max(_MOST * filled, _FEWEST_AMOUNTS)
        if counts.far >= most:
            return "the numbers lie far from those of training"
        if counts.outlying:
            return "a number lies very far from those of training"
        if self._unseen[name] >= most:
            return "most values are new, as if they were spelled otherwise than in training"
        if counts.midnights >= max(filled, _FEWEST_AMOUNTS):
            return "the dates have no time of day, unlike in training"
        return ""
