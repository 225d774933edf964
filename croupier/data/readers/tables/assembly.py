"""Puts the entries of a batch's columns together as rows."""

import numpy as np

from croupier.base.arrays import Array
from croupier.data.readers.tables.encoding import Encoding
from croupier.data.readers.tables.features import Entries
from croupier.data.rows import Csr, Features, offsets_of

_ABSENT = -1


def assemble(entries: list[Entries], rows: int, encoding: Encoding) -> Features:
    """Dense for a table of numbers alone. Entries that share a feature add up."""
    leading = sum(each.width for each in encoding.numbers)  # whose features are the first
    numbers, rest = [each.values for each in entries[:leading]], entries[leading:]
    if not rest:
        return np.ascontiguousarray(np.array(numbers, np.float64).T)
    matrix = _numbers_and_flags(
        numbers, [x for x in rest if x.values.dtype == bool], rows, encoding.width
    )
    if not (others := [each for each in rest if each.values.dtype != bool]):
        return matrix
    from scipy.sparse import coo_array

    total = matrix.to_scipy()
    for each in others:
        owners = np.arange(rows) if each.rows is None else each.rows
        places = owners, np.broadcast_to(each.features, len(owners))
        total += coo_array((each.values, places), matrix.shape).tocsr()
    return Csr.from_scipy(total)


def _numbers_and_flags(numbers: list[Array], flags: list[Entries], rows: int, width: int) -> Csr:
    """A flag's value is 1, so only their features need sorting."""
    first, count = len(numbers), len(numbers) + len(flags)
    by_column = np.empty((count, rows), np.int32)
    by_column[:first] = np.arange(first)[:, np.newaxis]
    for place, each in enumerate(flags, first):
        by_column[place] = np.where(each.values, each.features, _ABSENT)
    indices = np.ascontiguousarray(by_column.T)
    indices[:, first:].sort()
    kept, values = indices != _ABSENT, np.ones((rows, count))
    for place, number in enumerate(numbers):
        values[:, place], kept[:, place] = number, number != 0
    flat = indices.ravel()
    repeats = np.flatnonzero((flat[1:] == flat[:-1]) & kept.ravel()[1:]) + 1
    for place in np.unique(repeats % count)[::-1]:  # two values in one bucket
        if place > first:
            owners = repeats[repeats % count == place] // count
            values[owners, place - 1] += values[owners, place]
            kept[owners, place] = False
    if kept.all():
        return Csr(np.arange(rows + 1) * count, flat, values.ravel(), width)
    indptr = offsets_of(np.count_nonzero(kept, axis=1))
    return Csr(indptr, indices[kept], values[kept], width)
