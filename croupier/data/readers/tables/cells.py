"""Batches of a table's cells, and cells as numbers or categories, the same from any format.

Each cell's result depends on that cell alone, so the cut into batches plays no part.
"""

import math
import unicodedata
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, groupby
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from croupier.base.arrays import Array
from croupier.base.wording import quoted
from croupier.errors import InputError

Column = Any  # a pyarrow.Array
# What a file's text uses as its decimal mark. "" where nothing in it tells.
DecimalMark = Literal[".", ",", ""]
MISSING = ("", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", r"\N")
# These count as missing only among numbers, since they could be real categories.
NO_NUMBER = (*MISSING, "None", "none", "na", "-", "--", "–", "—", ".")

_NO_NUMBER = pa.array(NO_NUMBER)
_NULL = pa.scalar(None, pa.string())
# Too long for `false`, and with no dollar sign to make its letters a currency's.
_SURELY_A_WORD = r"^[A-Za-z][^$]{5,}$"

PLAIN_NUMBER = r"^[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?$"
COMMA_NUMBER = r"^[-+]?[0-9]*,[0-9]+([eE][-+]?[0-9]+)?$"
# 1,234 and 1.234 are each a fraction in one country and a whole number in the next.
AMBIGUOUS_NUMBER = r"^[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}$"
_SPACES = " '’\u00a0\u202f"
UNIT = "[ \u00a0]*(?:(?:US|[ACR])?[$]|[€£¥₹₩₽₺₪%])[ \u00a0]*"
# A currency code and a number, or a number and letters. Other letters before digits make a name.
_MEASURE = r"^(?:(?P<before>[A-Z]{3}) )?[-+−]?[0-9][0-9., ]*(?P<after>[\pL°][\pL°²³/. ]*)?$"
# Up to this share of words, a column still counts as numbers.
_MOST_WORD_SHARE = 0.05
_FEW_CELLS = 512  # a failing cast is slow, so these go first


@dataclass(frozen=True)
class Cell:
    text: str
    locate: Callable[[], str]  # which may be slow

    @property
    def where(self) -> str:
        return self.locate()


@dataclass(frozen=True)
class Batch:
    columns: Sequence[Column]
    # A row's place as a message gives it. May be slow.
    where: Callable[[int], str]
    decimal_mark: DecimalMark = "."

    def __len__(self) -> int:
        return len(self.columns[0])

    @property
    def nbytes(self) -> int:
        return sum(each.get_total_buffer_size() for each in self.columns)

    def only(self, chosen: Array) -> "Batch":
        """The rows that are marked."""
        if chosen.all():
            return self
        rows, where = pa.array(np.flatnonzero(chosen)), self.where
        columns = pa.record_batch(list(self.columns), [""] * len(self.columns)).take(rows).columns
        return Batch(columns, lambda row: where(rows[row].as_py()), self.decimal_mark)

    def cell(self, column: Column, row: int) -> Cell:
        value = column[row].as_py()
        return Cell("" if value is None else str(value).strip(), partial(self.where, row))

    def refuse(self, column: Column, faulty: Array, fault: str) -> None:
        if faulty.any():
            cell = self.cell(column, int(faulty.argmax()))
            raise InputError(f"{cell.where}: {fault.format(quoted(cell.text))}")

    def numbers(self, column: Column, units: bool) -> "Numbers":
        """Refuses a cell whose value depends on a decimal mark that is not known."""
        if not self.decimal_mark and is_text(column):
            bare = pc.utf8_trim_whitespace(_without_unit(column) if units else column)
            fault = (
                "{} could be a fraction or thousands, and no other number in the file tells; "
                "save it with commas between cells and decimal points"
            )
            self.refuse(column, _mask(pc.match_substring_regex(bare, AMBIGUOUS_NUMBER)), fault)
        return numbers(column, self.decimal_mark, units=units)


def joined(batches: Iterable[Batch], enough_bytes: float = math.inf) -> Iterator[Batch]:
    """Joins neighbours that are written alike, until they are large enough."""
    for _, alike in groupby(batches, lambda x: (x.decimal_mark, [each.type for each in x.columns])):
        run, size = [], 0
        for batch in alike:
            run.append(batch)
            if (size := size + batch.nbytes) >= enough_bytes:
                yield _join(run)
                run, size = [], 0
        if run:
            yield _join(run)


def _join(batches: list[Batch]) -> Batch:
    if len(batches) == 1:
        return batches[0]
    starts, places = [0, *accumulate(map(len, batches))], [each.where for each in batches]

    def where(row: int) -> str:
        at = bisect_right(starts, row) - 1
        return places[at](row - starts[at])

    by_column = zip(*(each.columns for each in batches), strict=True)
    return Batch(list(map(pa.concat_arrays, by_column)), where, batches[0].decimal_mark)


def are_numbers(numbers: int, words: int) -> bool:
    """Whether a column with so many cells of each kind is one of numbers."""
    return words <= _MOST_WORD_SHARE * (numbers + words) or words == 1 < numbers


def grouped_number(separators: str, mark: str) -> str:
    return rf"^[-+]?[1-9][0-9]{{0,2}}([{separators}][0-9]{{3}})+([{mark}][0-9]+)?$"


def is_text(column: Column) -> bool:
    return bool(pa.types.is_string(column.type))


def _mask(flags: Column) -> Array:
    return np.asarray(flags.to_numpy(zero_copy_only=False))


@dataclass(frozen=True)
class Categories:
    """Row r holds texts[places[r]]. `texts` go by first appearance, and may repeat."""

    texts: Column  # "" for a missing cell
    places: Array

    def missing(self) -> Array:
        return self.equal("")

    def equal(self, text: str) -> Array:
        flags: Array = _mask(pc.equal(self.texts, text)).take(self.places)
        return flags


def categories(column: Column, keep_na: bool = False) -> Categories:
    """With `keep_na`, NA is a value like any other."""
    coded = pc.dictionary_encode(column, null_encoding="encode")
    texts = coded.dictionary
    if pa.types.is_floating(texts.type):
        # pandas turns whole numbers into floats as soon as one is missing.
        whole = pc.and_(pc.equal(pc.floor(texts), texts), pc.less(pc.abs(texts), 2.0**63))
        digits = pc.if_else(whole, texts, 0).cast(pa.int64(), safe=False).cast(pa.string())
        texts = pc.if_else(whole, digits, texts.cast(pa.string()))
    texts = texts.cast(pa.string()).fill_null("")
    if not pa.types.is_integer(column.type):
        texts = _tidied(texts, [each for each in MISSING if each != "NA" or not keep_na])
    return Categories(texts, coded.indices.to_numpy())


def _tidied(texts: Column, missing_cells: list[str]) -> Column:
    texts = pc.utf8_trim_whitespace(texts)
    if not pc.all(pc.string_is_ascii(texts), min_count=0).as_py():
        texts = pc.replace_substring(texts, "\u00a0", " ")
        composed = [unicodedata.normalize("NFC", text) for text in texts.to_pylist()]
        texts = pa.array(composed, pa.string())
    if pc.any(pc.or_(pc.ends_with(texts, ".0"), pc.ends_with(texts, ".00"))).as_py():
        texts = pc.replace_substring_regex(texts, r"^(-?[0-9]+)\.00?$", r"\1")
    missing = pc.is_in(texts, pa.array(missing_cells))
    return pc.if_else(missing, "", texts) if missing.true_count else texts


@dataclass(frozen=True)
class Numbers:
    values: Array  # float64; NaN where the cell is missing or a word
    words: Array  # True where the cell holds something other than a finite number


def numbers(
    column: Column, mark: DecimalMark, *, truth_words: bool = True, units: bool = True
) -> Numbers:
    """With `truth_words`, true and false are 1 and 0. With `units`, $5 and 5% are 5."""
    values = _plain_floats(column) if mark != "," or not is_text(column) else None
    if values is None:
        coded = pc.dictionary_encode(column, null_encoding="encode")
        texts = pc.utf8_trim_whitespace(coded.dictionary.fill_null(""))
        spelled, unsure = (
            np.full(len(texts), np.inf),
            ~_mask(pc.match_substring_regex(texts, _SURELY_A_WORD)),
        )
        if len(texts := texts.filter(unsure)):
            spelled[unsure] = _spelled_floats(
                _without_unit(texts) if units else texts, mark, truth_words
            )
        values = spelled[coded.indices.to_numpy()]
    words = np.isinf(values)
    return Numbers(np.where(words, np.nan, values), words)


def _plain_floats(column: Column) -> Array | None:
    """None unless each cell is missing, or a number as programs write it."""
    for has_missing in False, True:
        with suppress(pa.ArrowInvalid):
            if len(column) > _FEW_CELLS:
                _floats(_with_nulls(column[:_FEW_CELLS]) if has_missing else column[:_FEW_CELLS])
            return _floats(_with_nulls(column) if has_missing else column)
    return None


def _with_nulls(texts: Column) -> Column:
    return pc.if_else(pc.is_in(texts, _NO_NUMBER), _NULL, texts)


def _floats(column: Column) -> Array:
    return np.asarray(column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def _spelled_floats(texts: Column, mark: DecimalMark, truth_words: bool) -> Array:
    """Parses cells as floats. Text that is no number becomes infinity."""
    values = np.full(len(texts), np.inf)
    missing = pc.match_substring_regex(texts, r"^[-+]?nan$", ignore_case=True)
    values[_mask(pc.or_(missing, pc.is_in(texts, _NO_NUMBER)))] = np.nan
    for word, value in (("false", 0), ("true", 1)) if truth_words else ():
        values[_mask(pc.equal(pc.ascii_lower(texts), word))] = value
    texts = pc.replace_substring(texts, "−", "-")
    # Accountants write −1.5 as (1.5) or as 1.5-.
    texts = pc.replace_substring_regex(texts, r"^(?:\(([0-9., ]+)\)|([0-9., ]+)-)$", r"-\1\2")
    spellings = [(PLAIN_NUMBER, "", "."), (grouped_number(_SPACES, "."), _SPACES, ".")]
    if mark != ".":
        spellings += [(COMMA_NUMBER, "", ","), (grouped_number(_SPACES, ","), _SPACES, ",")]
    if mark:
        separator = "," if mark == "." else "."
        spellings.append((grouped_number(separator, mark), separator, mark))
    for pattern, separators, point in spellings:  # a later spelling overrides an earlier one
        matches = pc.match_substring_regex(texts, pattern)
        if matches.true_count:
            digits = texts.filter(matches)
            if separators:
                digits = pc.replace_substring_regex(digits, f"[{separators}]", "")
            values[_mask(matches)] = _floats(pc.replace_substring(digits, point, "."))
    return values


def shared_unit(texts: Column) -> str:
    """What nearly all these cells have beside their number, as "kg" or "USD". Else ""."""
    parts = pc.extract_regex(texts.filter(pc.invert(pc.is_in(texts, _NO_NUMBER))), _MEASURE)
    before, after = parts.drop_null().flatten()
    units = Counter[str](pc.binary_join_element_wise(before, after, "").to_pylist())
    unit, count = (units.most_common(1) or [("", 0)])[0]
    return unit if are_numbers(count, len(parts) - count) else ""


def without(unit: str, column: Column) -> Column:
    """Takes a column's `shared_unit` off its cells."""
    if not (unit and is_text(column)):
        return column
    return pc.replace_substring_regex(column, rf"^\s*\Q{unit}\E\s|\Q{unit}\E\s*$", "")


def _without_unit(texts: Column) -> Column:
    """A unit stands before or after the digits, inside any sign or brackets."""
    texts = pc.replace_substring_regex(texts, rf"^([-+−(]?){UNIT}([-+−(]?[0-9.,])", r"\1\2")
    return pc.replace_substring_regex(texts, rf"([0-9]){UNIT}(\)?)$", r"\1\2")
