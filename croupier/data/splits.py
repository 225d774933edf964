"""The three uses of rows, and which of a file's rows go to each."""

from contextlib import ExitStack, suppress
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

import numpy as np

from croupier.base import randomness
from croupier.base.arrays import Array
from croupier.data.dataset_writer import DatasetWriter
from croupier.data.rows import Rows
from croupier.errors import InputError

_LAST = "last:"


class Split(IntEnum):
    TRAIN = 0
    TEST = 1  # scored, and never used to decide anything
    VALIDATION = 2  # scored, to stop a job or to choose its weights

    @property
    def prefix(self) -> str:
        """Of its metrics."""
        return f"{self.name.lower()}_"

    @property
    def share_option(self) -> str:
        return "--holdout" if self is Split.TEST else "--validation"


@dataclass(frozen=True)
class Share:
    fraction: float = 0.0  # of all the rows
    last: bool = False  # by file order, and not at random

    def __str__(self) -> str:
        return f"{_LAST}{self.fraction}" if self.last else str(self.fraction)


def parse_share(split: Split, given: object) -> Share | None:
    """None for what is no share, and so may be data."""
    if not isinstance(given, str | int | float):
        return None
    text, fraction = str(given), None
    with suppress(ValueError):
        fraction = float(text.removeprefix(_LAST))
    if fraction is None and not text.startswith(_LAST):
        return None
    if fraction is None or not 0 < fraction < 1:
        raise InputError(f"{split.share_option} must be above 0 and below 1, not {given}")
    return Share(fraction, text.startswith(_LAST))


@dataclass(frozen=True)
class Holdout:
    """Which rows are kept from training: a function of the seed and the row's number.

    The test rows are the same with a validation share as without.
    """

    test: Share
    seed: int
    validation: Share = Share()
    rows: int = 0  # of the whole file. Only `needs_rows` makes it matter.

    def __post_init__(self) -> None:
        if self.test.fraction + self.validation.fraction >= 1:
            raise InputError("--holdout and --validation together leave no rows for training")

    @property
    def shares(self) -> dict[Split, Share]:
        both = {Split.TEST: self.test, Split.VALIDATION: self.validation}
        return {split: share for split, share in both.items() if share.fraction}

    @property
    def needs_rows(self) -> bool:
        return self.test.last or self.validation.last

    def splits(self, first_row: int, count: int) -> Array:
        found, drawn, end = np.zeros(count, np.int8), 0.0, self.rows
        for split, share in self.shares.items():
            if share.last:
                end -= round(share.fraction * self.rows)
                chosen = np.arange(first_row, first_row + count) >= end
            else:
                source = randomness.stream(self.seed, randomness.Purpose.HOLDOUT)
                source.advance(first_row)
                # A share is of all the rows, and those past `end` are taken already.
                drawn += share.fraction * (1 if end == self.rows else self.rows / max(end, 1))
                chosen = randomness.uniform(source, count) < drawn
            found[chosen & (found == Split.TRAIN)] = split
        return found

    def held(self, first_row: int, count: int) -> Array:
        held: Array = self.splits(first_row, count) != Split.TRAIN
        return held


def _picked(rows: Rows, chosen: Array) -> Rows:
    return rows if chosen.all() else rows[np.flatnonzero(chosen)]


def with_labels(rows: Rows) -> Rows:
    """A table's encoder marks a missing label as NaN."""
    return _picked(rows, ~np.isnan(rows.label_matrix[:, 0]))


class SplitWriter(ExitStack[None]):
    """Deals a file's rows to a data set for each of its splits, in folders inside `folder`."""

    def __init__(self, folder: Path, holdout: Holdout) -> None:
        super().__init__()
        self._holdout, self._start = holdout, 0
        self.writers = {
            split: self.enter_context(DatasetWriter(folder / split.name.lower()))
            for split in (Split.TRAIN, *holdout.shares)
        }

    def append(self, rows: Rows) -> Rows:
        """Returns those that are for training."""
        splits = self._holdout.splits(self._start, len(rows))
        self._start += len(rows)
        parts = {split: with_labels(_picked(rows, splits == split)) for split in self.writers}
        for split, part in parts.items():
            self.writers[split].append(part)
        return parts[Split.TRAIN]

    def check_counts(self) -> None:
        uses = {Split.TRAIN: "training", Split.TEST: "testing", Split.VALIDATION: "validation"}
        options = " with ".join(
            f"{x.share_option} {share}" for x, share in self._holdout.shares.items()
        )
        total = sum(each.rows for each in self.writers.values())
        for split, writer in self.writers.items():
            if not writer.rows:
                raise InputError(f"{options} leaves none of the {total:,} rows for {uses[split]}")
