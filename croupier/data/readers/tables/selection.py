"""Decides which column is the label, which the weight and which are inputs: by the options, or by a model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from croupier.base.wording import counted, listed, quoted
from croupier.data.dataset import Description
from croupier.data.readers.sources import Located
from croupier.data.readers.storing import no_rows
from croupier.data.readers.tables import cells, names
from croupier.data.readers.tables.encoding import Encoding
from croupier.data.readers.tables.kinds import Kind
from croupier.data.readers.tables.table import Table
from croupier.data.reading import ReadOptions
from croupier.errors import InputError

_KINDS = {"--numeric": Kind.AMOUNTS, "--categorical": Kind.CATEGORIES, "--text": Kind.TEXT}
_LABEL_NAMES = {"label", "labels", "target", "class", "y", "outcome", "click", "clicked", "isclick"}
_MOST_CLASSES = 20
_SAMPLED_CELLS = 1 << 20


@dataclass(frozen=True)
class Selection:
    label: str
    guessed_why: str  # "" where the user named the label
    weight: str | None
    inputs: list[str]
    kinds: dict[str, Kind]  # as the user chose them

    @property
    def numeric(self) -> bool | None:
        """Whether the user chose to read the label as numbers or as text."""
        return self.kinds[self.label] == Kind.AMOUNTS if self.label in self.kinds else None


def _choices(options: ReadOptions, columns: Sequence[str], source: str) -> dict[str, list[str]]:
    given = {
        "--label": [] if options.label is None else [options.label],
        "--weight": [] if options.weight is None else [options.weight],
        "--ignore": options.ignore,
        "--numeric": options.numeric,
        "--categorical": options.categorical,
        "--text": options.text,
    }
    return {
        option: [names.chosen(option, choice, columns, source) for choice in choices]
        for option, choices in given.items()
    }


def select(table: Table, options: ReadOptions) -> Selection:
    chosen = _choices(options, table.columns, table.name)
    if table.paired_label:
        if chosen["--label"]:
            raise InputError("--label does not apply to a pair (X, y): y holds the labels")
        chosen["--label"] = [table.paired_label]
    taken: dict[str, str] = {}
    for option, columns in chosen.items():
        for name in columns:
            if not name and option != "--ignore":
                raise InputError(f"{option}: that column of {table.name} has no name; give it one")
            earlier = taken.get(name, option)
            types_label = earlier == "--label" and option in ("--numeric", "--categorical")
            if earlier != option and not types_label:
                raise InputError(f"{earlier} and {option} both name the column {quoted(name)}")
            taken[name] = option
    set_aside = {"", *chosen["--ignore"], *chosen["--weight"]}
    usable = [name for name in table.columns if name not in set_aside]
    names.positions(usable, table.columns, table.name)  # refuses a name that two columns have
    if len(usable) < 2:
        raise InputError(
            f"{table.name}: needs a column of labels and at least one more. "
            "Cells must be separated by commas, semicolons, tabs or |."
        )
    given = chosen["--label"]
    label, why = (given[0], "") if given else _guess_label(table, usable)
    kinds = {name: kind for option, kind in _KINDS.items() for name in chosen[option]}
    inputs = [name for name in usable if name != label]
    return Selection(label, why, next(iter(chosen["--weight"]), None), inputs, kinds)


def match_columns(table: Table, encoding: Encoding, labelled: bool) -> dict[str, str]:
    """The table's name for each of the training table's columns that it has. It must have the inputs."""
    offered = _line_up(table, encoding, labelled)
    needed = [*encoding.inputs, encoding.label] if labelled else encoding.inputs
    if absent := [name for name in needed if name not in offered]:
        raise InputError(
            f"{table.name}: lacks {listed(absent)}, which the training table had; "
            f"it has {listed(filter(None, table.columns), 20)}"
        )
    return offered


def _line_up(table: Table, encoding: Encoding, labelled: bool) -> dict[str, str]:
    weight = [encoding.weight] if encoding.weight else []
    wanted = [*encoding.inputs, encoding.label, *weight]
    if table.has_header:
        found = zip(wanted, names.positions(wanted, table.columns, table.name), strict=True)
        by_name = {name: table.columns[at] for name, at in found if at is not None}
        if encoding.has_header or by_name.keys() >= set(encoding.inputs):
            return by_name
    present = [name for name in table.columns if name and name != table.paired_label]
    paired = {encoding.label: table.paired_label} if table.paired_label else {}
    orders = [] if paired else [encoding.columns]
    if paired or not labelled:
        inputs = set(encoding.inputs)
        orders.append([name for name in encoding.columns if name != encoding.label])
        orders.append([name for name in encoding.columns if name in inputs])
    for order in orders:
        if len(order) == len(present):
            return dict(zip(order, present, strict=True)) | paired
    raise InputError(
        f"{table.name}: {counted(len(present), 'column')}, where the training table had "
        f"{len(encoding.columns)} with its label; without a header in both, they go by position"
    )


def check_unchanged(data: Located, options: ReadOptions, like: Description) -> None:
    """With --init, a command may repeat the earlier job's options, but not change the encoding."""
    encoding = Encoding.from_dict(like.encoding)
    new_columns = [name for name in Table(data, encoding).columns if name not in encoding.columns]
    # Positions count in the model's table, and new columns can still be ignored by name.
    rest = replace(options, ignore=tuple(x for x in options.ignore if x not in new_columns))
    numbers = [each.name for each in encoding.numbers]
    unused = set(encoding.columns) - {*encoding.inputs, encoding.weight}
    allowed: dict[str, set[str | None]] = {
        "--label": {encoding.label},
        "--weight": {encoding.weight},
        "--ignore": {name for name in unused if name != encoding.label},
        "--numeric": {*numbers, *unused},
        "--categorical": {*encoding.categorical, *unused},
        "--text": {*encoding.texts, *unused},
    }
    fault = "would change the encoding, which --init keeps as it is"
    for option, chosen in _choices(rest, encoding.columns, "the model's table").items():
        if changed := [name for name in chosen if name not in allowed[option]]:
            raise InputError(f"{option} {quoted(changed[0])} {fault}")
    if encoding.categorical and options.hash_bits not in (None, encoding.hash_bits):
        raise InputError(f"--hash-bits {options.hash_bits} {fault}")


@dataclass
class _ColumnSample:
    """A column's distinct values in the table's first rows, while they are few."""

    numbers: set[float]
    words: set[str]

    @property
    def is_few(self) -> bool:
        return len(self.numbers) + len(self.words) <= _MOST_CLASSES

    @property
    def is_classes(self) -> bool:
        small = all(each.is_integer() and abs(each) <= 100 for each in self.numbers)
        return self.is_few and small and len(self.numbers) + len(self.words) > 1

    @property
    def is_years(self) -> bool:
        years = all(each.is_integer() and 1900 <= each <= 2100 for each in self.numbers)
        return self.is_few and years and not self.words


def _sample_columns(table: Table, columns: Sequence[str]) -> list[_ColumnSample]:
    samples = [_ColumnSample(set(), set()) for _ in columns]
    left = wanted = min(1 << 16, _SAMPLED_CELLS // len(columns) + 1)
    for batch in table.batches(columns):
        for sample, column in zip(samples, batch.columns, strict=True):
            if sample.is_few:
                found = cells.numbers(column[:left], batch.decimal_mark)
                distinct = np.unique(found.values[~np.isnan(found.values)])
                sample.numbers.update(distinct[: _MOST_CLASSES + 1].tolist())
                words = cells.categories(column[:left].filter(found.words)).texts
                sample.words.update(words.to_pylist())
        if (left := left - len(batch)) <= 0:
            break
    if left == wanted:
        raise no_rows(table.name)
    return samples


def _guess_label(table: Table, columns: Sequence[str]) -> tuple[str, str]:
    """(the label among `columns`, why it is taken for that)."""
    loose = {name: names.loose(name) for name in columns}
    # Beside x and z, y is a coordinate.
    usual = _LABEL_NAMES - ({"y"} if {"x", "z"} <= set(loose.values()) else set())
    candidates = [name for name in columns if loose[name] in usual]
    if len(candidates) == 1:
        return candidates[0], "by its name"
    if not candidates:
        first, last = _sample_columns(table, [columns[0], columns[-1]])
        if last.is_classes and not first.is_classes:
            return columns[-1], "as the last column, with few values"
        # A number in the last column may well be the target of a regression, so the first column
        # needs more in its favour: LightGBM's convention, or a last column that is only a year.
        conventional = not table.has_header and not first.words
        if first.is_classes and not last.is_classes and (conventional or last.is_years):
            return columns[0], "as the first column, with few values"
        samples = dict(zip(columns, _sample_columns(table, columns), strict=True))
        few = [name for name in columns if samples[name].is_classes]
        candidates = list(dict.fromkeys([columns[-1], *few, columns[0]]))
    others = [name for name in columns if name not in candidates]
    raise InputError(
        f"{table.name}: it is not evident which column is the label; name it with --label. "
        f"Candidates: {listed(candidates, 20)}."
        + (f" Other columns: {listed(others, 20)}." if others else "")
    )
