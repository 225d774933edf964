"""Finds values such as 999999 among small numbers, which would flatten a standardised column."""

import numpy as np

from croupier.base.arrays import Array
from croupier.data.readers.tables.association import Association
from croupier.data.readers.tables.survey import ColumnSample

# Wild values lie beyond a gap this many times as wide as the range of the others.
_GAP = 10
# At each end they are a small share of the rows, or a larger one if they are codes such as 998 and 999.
_SMALL_SHARE, _SHARE_OF_CODES, _MOST_CODES = 0.01, 0.3, 3
_FEWEST_ROWS = 20  # to show what is usual
_FOLLOWED = 0.3  # a correlation with the label that a few errors would not give

Bounds = tuple[float | None, float | None]


def wild_bounds(column: ColumnSample, label: Association) -> Bounds:
    """Below and above which a value is wild."""
    values = column.numbers.values
    if np.count_nonzero(~np.isnan(values)) < _FEWEST_ROWS:
        return None, None
    distinct, counts = np.unique(column.known_numbers, return_counts=True)
    if len(distinct) == 2 and distinct.all() and not (distinct % 1).any():
        # These may be two codes, through which a line says nothing of a third.
        reach = _GAP * float(distinct[1] - distinct[0])
        return float(distinct[0]) - reach, float(distinct[1]) + reach
    if _is_compact(distinct, int(counts.sum())):
        return None, None
    for codes in range(_MOST_CODES, 0, -1):
        if (bounds := _beyond_gaps(distinct, counts, codes)) != (None, None):
            return (None, None) if _are_real(values, is_wild(values, *bounds), label) else bounds
    return None, None


def is_wild(values: Array, low: float | None, high: float | None) -> Array:
    wild: Array = (values < (-np.inf if low is None else low)) | (
        values > (np.inf if high is None else high)
    )
    return wild


def _is_compact(distinct: Array, rows: int) -> bool:
    """A quick test that no gap can be wide enough, which most columns pass."""
    suspects = max(_MOST_CODES, int(_SMALL_SHARE * rows) + 1)  # at each end, at most
    if not len(usual := distinct[suspects:-suspects]):
        return False
    return float(distinct[-1]) - float(distinct[0]) < _GAP * (float(usual[-1]) - float(usual[0]))


def _beyond_gaps(distinct: Array, counts: Array, codes: int) -> Bounds:
    first, last = _suspects(counts, codes), len(distinct) - 1 - _suspects(counts[::-1], codes)
    if last - first < 2:  # too few values are left to show what is usual
        return None, None
    with np.errstate(over="ignore"):
        high = _bound(distinct[first:], last - first)
        low = _bound(-distinct[last::-1], last - first)
    return None if low is None else -low, high


def _are_real(values: Array, wild: Array, label: Association) -> bool:
    """Whether they spread widely and the label goes with them. For close ones, the marker is enough."""
    tame = np.where(wild, np.nan, values)
    with np.errstate(over="ignore"):
        spread = wild.any() and np.ptp(values[wild]) > np.nanmax(tame) - np.nanmin(tame)
    return bool(spread) and label.correlation(values) > max(label.correlation(tame), _FOLLOWED)


def _suspects(counts: Array, codes: int) -> int:
    """How many of the first values could be wild."""
    shares = np.cumsum(counts) / counts.sum()
    return int(max((shares <= _SMALL_SHARE).sum(), (shares[:codes] <= _SHARE_OF_CODES).sum()))


def _bound(ascending: Array, last_usual: int) -> float | None:
    reach = ascending[last_usual:-1] + _GAP * (ascending[last_usual:-1] - ascending[0])
    gaps = np.flatnonzero(ascending[last_usual + 1 :] > reach)
    return float(reach[gaps[0]]) if len(gaps) else None
