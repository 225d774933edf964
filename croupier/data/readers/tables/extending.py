"""Extends a table's encoding, under `--init`, by what the new rows have and the earlier ones lacked.

New features come after all others, so the earlier weights keep their places and their meaning.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from croupier.data.dataset import Description
from croupier.data.readers.sources import Located
from croupier.data.readers.tables import dates, selection, summary
from croupier.data.readers.tables.encoding import Date, Encoding, Number, OneHot
from croupier.data.readers.tables.fields import with_room
from croupier.data.readers.tables.fitting import fit_date
from croupier.data.readers.tables.label import Label
from croupier.data.readers.tables.survey import ColumnSample, survey
from croupier.data.readers.tables.table import Table
from croupier.data.readers.tables.vocabulary import vocabulary
from croupier.data.reading import Notify
from croupier.data.splits import Holdout

Samples = dict[str, ColumnSample]


def extend(data: Located, like: Description, holdout: Holdout, notify: Notify) -> Description:
    encoding = Encoding.from_dict(like.encoding)
    table = Table(data, encoding)
    unsure = [each for each in encoding.numbers if each.only_values]
    listed = [name for name, values in encoding.vocabularies.items() if values]
    names = list(
        dict.fromkeys([*listed, *(x.name for x in unsure), *(x.name for x in encoding.dates)])
    )
    if not names:
        return like
    offered = selection.match_columns(table, encoding, labelled=True)
    label = Label(offered[encoding.label], None)
    found = survey(table, label, [offered[name] for name in names], holdout)
    if not found.rows:
        return like
    samples = dict(zip(names, found.inputs, strict=True))
    listed += [each.name for each in unsure if _has_new_codes(each, samples[each.name])]
    numbers = [_rescaled(x, samples[x.name]) if x.only_values else x for x in encoding.numbers]
    added: list[OneHot | Date] = [
        *_new_values(encoding, {name: samples[name] for name in listed}),
        *_new_calendar_parts(encoding, samples),
    ]
    added = added if encoding.fields is None else with_room(encoding, added)
    if added:
        notify(summary.describe_added(added))
    elif numbers == encoding.numbers:
        return like
    encoding = replace(encoding, numbers=numbers, added=[*encoding.added, *added])
    return replace(like, row_shape=(encoding.row_width,), encoding=encoding.to_dict())


def _has_new_codes(number: Number, column: ColumnSample) -> bool:
    values = column.numbers.values
    distinct = np.unique(known := values[~np.isnan(values)])
    are_codes = not (distinct % 1).any() and 2 * len(distinct) <= len(known)
    return are_codes and len(np.setdiff1d(distinct, number.only_values)) > 0


def _rescaled(number: Number, column: ColumnSample) -> Number:
    """A constant's feature has been 0, and stays so whatever its divisor."""
    values = column.numbers.values
    if number.only_values != [number.offset] or np.isnan(values).all():
        return number
    with np.errstate(over="ignore"):
        spread = float(np.sqrt(np.nanmean(np.square(values - number.offset))))
    return replace(number, divisor=spread, only_values=[]) if 0 < spread < np.inf else number


def _new_values(encoding: Encoding, samples: Samples) -> Iterator[OneHot]:
    """And hashed ones that have become frequent."""
    for name, column in samples.items():
        offer = vocabulary(column, len(samples), frequent_only=name in encoding.hashed)
        known = encoding.vocabularies.get(name, {})
        if new := [each for each in offer if each not in known]:
            yield OneHot(name, new)


def _new_calendar_parts(encoding: Encoding, samples: Samples) -> Iterator[Date]:
    """With a trend of their own, as the earlier dates spanned too little for one."""
    every = [each for each, _ in encoding.named() if isinstance(each, Date)]
    for date in encoding.dates:
        column = samples[date.name]
        if np.isfinite(dates.seconds(column.categories, date.format)).any():
            fitted = fit_date(column, date.format)
            known = {part for each in every if each.name == date.name for part in each.parts}
            if parts := [part for part in fitted.parts if part not in known]:
                yield replace(fitted, parts=parts)
