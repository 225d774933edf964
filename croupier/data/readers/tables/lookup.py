"""A compiled short cut from a text column's cells to their features, for large tables.

It answers only for cells that `cells.categories` would leave as they are, and leaves the rest to that.
"""

import numpy as np
import pyarrow as pa

from croupier.base.arrays import Array
from croupier.base.intrinsics import prefetch
from croupier.base.kernels import BYTES, INDICES, INT, WORD, WORDS, index, kernel
from croupier.base.randomness import GOLDEN
from croupier.data.readers import hashing
from croupier.data.readers.hashing import FNV_PRIME, HASHED_BYTES
from croupier.data.readers.tables.cells import MISSING, Column

UNDECIDED = -1
_UNTIDY = 0  # in the place of a hash
_SLOTS_FOR_A_VALUE, _ROWS_AHEAD = 4, 16
_SPACE, _POINT, _ZERO, _NOT_ASCII = ord(" "), ord("."), ord("0"), 0x80


class Lookup:
    """Knows values by their 64-bit hashes."""

    def __init__(self, prefix: str, values: Column, features: Array, buckets: range) -> None:
        """Other values are hashed into `buckets`, unless that is empty."""
        self._basis, self._buckets = np.uint64(hashing.basis(prefix)), buckets
        hashes = self._hashes(pa.concat_arrays([values, pa.array(MISSING)]))
        features = np.append(features, np.full(len(MISSING), UNDECIDED, np.int32))
        self._table = _table(hashes, features, (_SLOTS_FOR_A_VALUE * len(hashes)).bit_length())

    def _hashes(self, texts: Column) -> Array:
        hashes: Array = _hashes(*hashing.text_buffers(texts), self._basis)
        if texts.null_count:
            hashes[texts.is_null().to_numpy(zero_copy_only=False)] = _UNTIDY
        return hashes

    def features(self, column: Column) -> Array:
        buckets = self._buckets
        found: Array = _look_up(self._hashes(column), self._table, buckets.start, len(buckets))
        return found


@kernel(INDICES, BYTES, WORD)
def _hashes(offsets: Array, text: Array, basis: int) -> Array:
    """As `hashing.text_hashes`, times GOLDEN."""
    hashes = np.full(len(offsets) - 1, _UNTIDY, np.uint64)
    for row in range(len(hashes)):
        start, stop = index(offsets[row]), index(offsets[row + 1])
        length = stop - start
        if not index(0) < length < index(HASHED_BYTES):
            continue
        state, bits = index(basis), index(0)
        for at in range(start, stop):
            state, bits = (state ^ index(text[at])) * index(FNV_PRIME), bits | index(text[at])
        end = text[stop - index(1)]
        has_point = text[stop - min(index(2), length)] == _POINT
        has_point |= text[stop - min(index(3), length)] == _POINT
        is_whole_float = has_point & (end == _ZERO)  # as 7.0 and 7.00 may be
        is_padded = (text[start] <= _SPACE) | (end <= _SPACE)
        is_tidy = index(1) - index((bits >= _NOT_ASCII) | is_padded | is_whole_float)
        hashes[row] = state * index(GOLDEN) * is_tidy
    return hashes


@kernel(WORDS, INDICES, INT)
def _table(hashes: Array, features: Array, bits: int) -> Array:
    """Slot s holds a hash at 2s and its feature after it. A hash takes the first free slot from its own."""
    table, last = np.zeros(2 << bits, np.uint64), index((2 << bits) - 2)
    for place in range(len(hashes)):
        at = hashes[place] >> index(24) & last
        while table[at]:
            at = at + index(2) & last
        table[at], table[at + index(1)] = hashes[place], np.int64(features[place])
    return table


@kernel(WORDS, WORDS, INT, INT)
def _look_up(hashes: Array, table: Array, first_bucket: int, buckets: int) -> Array:
    found, last = np.empty(len(hashes), np.int32), index(len(table) - 2)
    for row in range(len(hashes)):
        prefetch(table, hashes[min(row + _ROWS_AHEAD, len(hashes) - 1)] >> index(24) & last)
        key = hashes[row]
        at = key >> index(24) & last
        while min(table[at], table[at] ^ key):  # neither free nor its own, in one branch
            at = at + index(2) & last
        bucket = first_bucket + np.int64((key >> index(32)) * index(buckets) >> index(32))
        other = bucket if buckets and key else UNDECIDED
        # Without a branch, which the processor would often mispredict.
        found[row] = other + (table[at] != 0) * (np.int64(table[at + index(1)]) - other)
    return found
