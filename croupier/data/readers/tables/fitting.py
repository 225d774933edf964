"""Fits a table's encoding on a sample of its training rows."""

import math
from pathlib import Path

import numpy as np

from croupier.base.arrays import Array
from croupier.base.wording import listed, quoted
from croupier.data.dataset import Description
from croupier.data.readers.sources import Located
from croupier.data.readers.tables import dates, kinds, selection, summary, words
from croupier.data.readers.tables.association import Association
from croupier.data.readers.tables.encoding import CALENDAR, Date, Encoding, Number, OneHot
from croupier.data.readers.tables.fields import as_fields
from croupier.data.readers.tables.kinds import Codes, Kind
from croupier.data.readers.tables.label import Label
from croupier.data.readers.tables.survey import ColumnSample, Survey, survey
from croupier.data.readers.tables.table import Table
from croupier.data.readers.tables.vocabulary import vocabulary
from croupier.data.readers.tables.wild import is_wild, wild_bounds
from croupier.data.reading import Notify, ReadOptions
from croupier.data.splits import Holdout
from croupier.errors import InputError

# By default, the hashed block has a few features for each value that is hashed, between these sizes.
_FEWEST_BITS, _MOST_BITS = 12, {"linear": 22, "fm": 20, "fields": 20}
_MOST_BITS_OF_NETWORKS = 13  # whose every step moves all their weights


def fit(
    data: Located,
    table: Table,
    options: ReadOptions,
    holdout: Holdout,
    folder: Path,
    notify: Notify,
) -> Description:
    """Leaves the table's cells in its spool, in `folder`, for the encoder."""
    if later := table.later_columns():
        notify(f"{data.name}: left out {listed(later)}, which the first part lacks.")
    if keys := [key for key in data.partition_keys if key not in table.columns]:
        notify(f"{data.name}: left out {listed(keys)}, which only the folders' names hold.")
    selected = selection.select(table, options)
    label = Label(selected.label, selected.numeric)
    table.keep([label.name, *selected.inputs, *filter(None, [selected.weight])], folder)
    found = survey(table, label, selected.inputs, holdout)
    if not found.rows:
        held = " left for training" if holdout.shares else ""
        labelled = f"with a label in the column {quoted(label.name)}"
        raise InputError(f"{table.name}: there are no rows{held} {labelled}")
    label_names = label.names(table.name)
    association = Association.of(found.labels, bool(label_names))
    if table.paired_label:
        _refuse_the_label(found, table.name)
    judged = _judge(found, table, selected, options, association)

    def of(kind: Kind) -> list[ColumnSample]:
        return [each for each in found.inputs if kind in judged.get(each.name, kinds.NOTHING)]

    scaled, categorical = options.scale != "none", of(Kind.CATEGORIES)
    own = (
        {} if options.hash_bits else {x.name: vocabulary(x, len(categorical)) for x in categorical}
    )
    hashed = [x for x in categorical if options.hash_bits or x.all_values is None]
    used = [each for each in found.inputs if judged.get(each.name)]
    columns = list(table.columns)
    while not columns[-1]:  # left by a separator at the end of each row
        columns.pop()
    encoding = Encoding(
        columns,
        table.has_header,
        label.name,
        selected.weight,
        numbers=[_number(each, scaled, association, table.name) for each in of(Kind.AMOUNTS)],
        one_hot=[OneHot(name, values) for name, values in own.items() if values],
        hashed=[each.name for each in hashed],
        hash_bits=_hash_bits(found.rows, hashed, own, of(Kind.TEXT), options),
        dates=[fit_date(each, kinds.date_format(each)) for each in of(Kind.DATES)],
        texts=[each.name for each in of(Kind.TEXT)],
        units=True,
        blank_shares={each.name: _blank_share(each, judged[each.name]) for each in used},
        sizes={each.name: _size(each) for each in of(Kind.AMOUNTS)},
        giveaways=[x.name for x in used if _gives_away(x, judged[x.name], association)],
    )
    if options.family == "fields":
        bits = {x.name: _hash_bits(found.rows, [x], own, [], options) or 0 for x in hashed}
        encoding = as_fields(encoding, bits, table.name)
    for sentence in summary.describe(
        encoding, table.name, selected, label_names, found, judged, scaled
    ):
        notify(sentence)
    return Description((encoding.row_width,), label_names, True, encoding.to_dict())


def _refuse_the_label(found: Survey, source: str) -> None:
    """An array of labels has no name, by which to find it among the frame's columns."""
    labels = found.labels
    if len(labels.counts) < 2 or found.rows < kinds.ENOUGH_ROWS:
        return
    for column in found.inputs:
        if labels.numbers.words.any():
            ours, theirs = labels.categories, column.categories
            same = ours.texts.equals(theirs.texts) and np.array_equal(ours.places, theirs.places)
        else:
            same = np.array_equal(column.numbers.values, labels.numbers.values, equal_nan=True)
        if same:
            raise InputError(
                f"{source}: X's column {quoted(column.name)} is the same as y; drop it"
            )


def _judge(
    found: Survey,
    table: Table,
    selected: selection.Selection,
    options: ReadOptions,
    label: Association,
) -> dict[str, Kind]:
    """Leaves out the columns that have no values."""
    # A user's module, and the paper's update, get numbers as they are.
    as_they_are = options.scale == "none" or options.family == "torch"
    codes = Codes.NEVER if as_they_are else Codes.IF_THE_LABEL_SHOWS
    codes = Codes.ALWAYS if options.family in ("fm", "fields") else codes
    judged = {
        each.name: selected.kinds.get(each.name) or kinds.judge(each, table.is_typed, label, codes)
        for each in found.inputs
        if not kinds.is_empty(each, selected.kinds.get(each.name))
    }
    if not judged:
        raise InputError(f"{table.name}: no column but the label has any values")
    if not any(judged.values()):
        raise InputError(
            f"{table.name}: every row has a value of its own in {listed(judged)}, so there is nothing "
            "to learn. To use a column all the same, name it with --numeric, --categorical or --text"
        )
    return judged


def _number(column: ColumnSample, scaled: bool, label: Association, source: str) -> Number:
    values = column.numbers.values
    low, high = wild_bounds(column, label) if scaled else (None, None)
    known = values[~np.isnan(values) & ~is_wild(values, low, high)]
    mean = deviation = 0.0
    if len(known) and known.min() == known.max():
        mean = float(known[0]) + 0.0
    elif len(known):
        with np.errstate(over="ignore", invalid="ignore"):
            mean, deviation = float(known.mean()), float(known.std())
    if not math.isfinite(mean + deviation):
        raise InputError(
            f"{source}: the numbers in the column {quoted(column.name)} are too large to average; "
            "rescale it, or leave it out with --ignore"
        )
    # A column that varies only outside the sample is scaled by its range.
    spread = deviation or max(column.extremes[1] - column.extremes[0], 0) or 1.0
    offset, divisor = (mean, spread) if scaled else (0.0, 1.0)
    marks_missing = len(known) < len(values)
    seen = np.union1d(known, [x for x in column.extremes if math.isfinite(x)])
    only = seen.tolist() if scaled and len(seen) <= 2 else []
    return Number(column.name, offset, divisor, mean, marks_missing, low, high, column.unit, only)


def fit_date(column: ColumnSample, format: str | None) -> Date:
    assert format is not None
    times: Array = dates.seconds(column.categories, format)
    times = times[np.isfinite(times)]
    parts = [part for part in CALENDAR if np.ptp(dates.calendar(times, part))]
    # Placeholders such as 1900-01-01 must not flatten the trend.
    first, last = np.quantile(times, [0.01, 0.99], method="nearest").tolist()
    low, high = 2 * first - last, 2 * last - first
    times = times.clip(low, high)
    return Date(
        column.name, format, float(times.mean()), float(times.std()) or 1.0, low, high, parts
    )


def _hash_bits(
    rows: int,
    hashed: list[ColumnSample],
    own: dict[str, list[str]],
    texts: list[ColumnSample],
    options: ReadOptions,
) -> int | None:
    if not (hashed or texts):
        return None
    sampled = sum(len(each.counts) - len(own.get(each.name, ())) for each in hashed)
    sampled += sum(len(words.terms(each.categories).texts) for each in texts)
    expected = sampled * rows // len((hashed or texts)[0].categories.places)
    most = _MOST_BITS.get(options.family, _MOST_BITS_OF_NETWORKS)
    return options.hash_bits or min(max((4 * expected).bit_length(), _FEWEST_BITS), most)


def _blank_share(column: ColumnSample, kind: Kind) -> float:
    blank = np.isnan(column.numbers.values) if Kind.AMOUNTS in kind else column.categories.missing()
    return float(blank.mean())


def _size(column: ColumnSample) -> float:
    sizes = np.abs(column.numbers.values)
    return float(np.median(sizes[sizes > 0])) if (sizes > 0).any() else 0.0


def _gives_away(column: ColumnSample, kind: Kind, label: Association) -> bool:
    if Kind.CATEGORIES in kind and label.told_by_categories(column.categories.places):
        return True
    if Kind.AMOUNTS in kind:
        return label.told_by_amounts(column.numbers.values)
    return label.told_by_categories(column.categories.missing().astype(np.intp))
