"""Judges from a sample what a column holds. It may be of two kinds, and then gets both's features."""

import re
from enum import Enum, Flag, auto

import numpy as np
import pyarrow.compute as pc

from croupier.base.wording import name_words
from croupier.data.readers.tables import cells, dates, words
from croupier.data.readers.tables.association import Association
from croupier.data.readers.tables.cells import Column
from croupier.data.readers.tables.survey import MANY_VALUES, TRIED_CELLS, ColumnSample

# Words of a column's name. docs/data.md lists them.
_IDENTIFIERS = {"id", "uid", "uuid", "code", "zip", "zipcode", "postcode", "sku", "ip"}
_ROW_NUMBERS = {"unnamed", "index", "idx", "rownames", "rownumber", "row", "no", "nr", "number"}
_THINGS = {"user", "item", "movie", "product", "customer", "song", "app", "ad"}
_TIMES = {"time", "timestamp", "date", "datetime", "ts", "at", "dt", "day", "created", "epoch"}
_LEADING_ZERO = r"^0[0-9]+$"
# Fewer rows than this say nothing of a column's pattern.
ENOUGH_ROWS = 30
_NEARLY_ALL = 0.95
# A few words among many different numbers are remarks such as "unknown" or "<8", however often they come.
_MOST_REMARKS = 5
_MANY_CODES, _UNRELATED = 100, 0.1  # the second is a correlation with the label


class Kind(Flag):
    AMOUNTS = auto()
    CATEGORIES = auto()
    DATES = auto()
    TEXT = auto()


NOTHING = Kind(0)


def is_empty(column: ColumnSample, chosen: Kind | None) -> bool:
    if chosen and chosen != Kind.AMOUNTS:
        return column.all_values == {""}
    found = column.numbers
    has_numbers = not np.isnan(found.values).all() or column.extremes[0] <= column.extremes[1]
    if has_numbers or chosen:
        return not has_numbers
    return column.all_values is not None and column.all_values <= {*cells.NO_NUMBER}


class Codes(Enum):
    """When whole numbers that repeat are categories as well as amounts."""

    NEVER = auto()
    IF_THE_LABEL_SHOWS = auto()
    # For a model of pairs. A user's number may say nothing by itself, and much beside an item's.
    ALWAYS = auto()


def judge(column: ColumnSample, typed: bool, label: Association, codes: Codes) -> Kind:
    """`typed` says that the format declares which columns are text."""
    found = column.numbers
    numbers, others = np.count_nonzero(~np.isnan(found.values)), np.count_nonzero(found.words)
    if numbers and (cells.are_numbers(int(numbers), int(others)) or _has_only_remarks(column)):
        return _of_numbers(column, typed and column.is_text, label, codes)
    if not others:  # its few values are outside the sample
        return Kind.AMOUNTS if column.extremes[0] <= column.extremes[1] else Kind.CATEGORIES
    if date_format(column) is not None:
        return Kind.DATES
    texts, rows = column.categories.texts, _filled_rows(column)
    spaced = pc.replace_substring_regex(texts[:TRIED_CELLS], words.UNSPACED, " ")
    mean_words = 1 + pc.mean(pc.count_substring(spaced, " ")).as_py()
    repeats = rows < ENOUGH_ROWS or len(texts) <= _NEARLY_ALL * rows
    if len(texts) >= MANY_VALUES and 2 * len(texts) > rows and mean_words >= 2:
        return Kind.TEXT
    if len(texts) >= MANY_VALUES and mean_words >= 3:
        return Kind.TEXT | Kind.CATEGORIES
    return Kind.CATEGORIES if repeats else NOTHING


def _filled_rows(column: ColumnSample) -> int:
    return int(np.count_nonzero(~column.categories.missing()))


def _has_only_remarks(column: ColumnSample) -> bool:
    remarks = len(np.unique(column.categories.places[column.numbers.words]))
    return remarks <= _MOST_REMARKS and len(column.counts) - remarks >= MANY_VALUES


def _of_numbers(column: ColumnSample, as_text: bool, label: Association, codes: Codes) -> Kind:
    """The first rule that fits decides."""
    amounts, name = column.numbers.values, name_words(column.name)
    known = amounts[~np.isnan(amounts)]
    distinct, are_whole = len(np.unique(known)), not (known % 1).any()
    is_time = (
        codes is not Codes.NEVER and bool(_TIMES & {*name}) and date_format(column) is not None
    )
    if not (is_time or are_whole or (column.is_text and 2 * distinct <= len(known))):
        return Kind.AMOUNTS
    # Spellings are counted, as a float tells apart neither 007 and 7 nor very long numbers.
    texts, places = column.categories.texts, column.categories.places
    spellings = len(np.unique(places[~np.isnan(amounts)]))
    has_enough_rows = len(known) >= ENOUGH_ROWS
    repeats = not has_enough_rows or spellings <= _NEARLY_ALL * len(known)
    is_identifier = are_whole and _names_an_identifier(name)
    if as_text and are_whole and repeats and _has_only_digits(texts):
        return Kind.CATEGORIES
    if codes is Codes.NEVER:
        return Kind.AMOUNTS
    if is_time:
        return Kind.DATES
    if not repeats:
        return NOTHING if is_identifier or (are_whole and _names_the_rows(name)) else Kind.AMOUNTS
    fits_a_line = spellings <= min(distinct, 2)
    if fits_a_line or not has_enough_rows or not (are_whole or spellings > distinct):
        return Kind.AMOUNTS
    if is_identifier:
        return Kind.CATEGORIES
    if codes is Codes.ALWAYS and are_whole:
        # As an amount, the number of a user who is new would take the prediction anywhere.
        is_numbering = known.min() in (0, 1) and _MANY_CODES < known.max() < 2 * distinct
        is_code = {*name} <= _THINGS or (is_numbering and label.correlation(amounts) < _UNRELATED)
        return Kind.CATEGORIES if is_code else Kind.AMOUNTS | Kind.CATEGORIES
    has_zeros = pc.any(pc.match_substring_regex(texts, _LEADING_ZERO)).as_py()
    is_both = has_zeros or label.values_matter(places, amounts)
    return Kind.AMOUNTS | Kind.CATEGORIES if is_both else Kind.AMOUNTS


def _names_an_identifier(name: list[str]) -> bool:
    return bool(_IDENTIFIERS & {*name[:1], *name[-1:]}) or name[-1:] == ["key"]


def _names_the_rows(name: list[str]) -> bool:
    """As `row_no` and `Unnamed: 0` do, but not `no_views`."""
    worded = {word for word in name if not word.isdigit()}
    return bool(worded) and worded <= _ROW_NUMBERS


def _has_only_digits(texts: Column) -> bool:
    return bool(pc.all(pc.match_substring_regex(texts, r"^-?[0-9]*$")).as_py())


def date_format(column: ColumnSample) -> str | None:
    """The first that reads nearly all of its different cells, and the most of them."""
    texts = column.categories.texts
    texts = texts.filter(pc.not_equal(texts, ""))
    texts = texts.take(np.arange(0, len(texts), len(texts) // TRIED_CELLS + 1))
    could_be = pc.match_substring_regex(texts, r"\d{4}|\d[-/.:].*\d")
    if len(texts) < 2 or could_be.true_count < _NEARLY_ALL * len(texts) - 1:
        return None
    formats = list(dates.FORMATS)
    if re.match(r"\d\d?\.", texts[0].as_py()):  # as in the countries that write the day first
        formats[1:1] = dates.DAY_FIRST
    for name, (pattern, _, _) in dates.COUNTED.items():
        if pc.all(pc.match_substring_regex(texts, pattern)).as_py():
            formats.append(name)
    read = {each: int(dates.fits(texts, each).sum()) for each in formats}
    best = max(read, key=read.__getitem__)
    if read[best] < 2 or not cells.are_numbers(read[best], len(texts) - read[best]):
        return None
    # 01/02/2024 to 01/12/2025 are months in a row, and not two runs of twelve days a year apart.
    other = dates.SWAPPED.get(best)
    if other and read[other] == read[best]:
        return (
            other if 2 * dates.longest_gap(texts, other) < dates.longest_gap(texts, best) else best
        )
    return best
