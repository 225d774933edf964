"""A kernel that copies scattered sparse rows, and checks them on the way."""

import numpy as np

from croupier.base.arrays import Array
from croupier.base.intrinsics import prefetch
from croupier.base.kernels import (
    INDICES,
    OFFSETS,
    REALS,
    ROW_NUMBERS,
    WORDS,
    index,
    kernel,
)

# Shuffled rows are far apart, so each is asked into the cache, line by line, before its turn.
_ROWS_AHEAD, _INDICES_PER_LINE, _VALUES_PER_LINE = 6, 16, 8
_OFFSETS_AHEAD = 16
_ONE = int(np.float64(1).view(np.uint64))


@kernel(OFFSETS, INDICES, OFFSETS, REALS, REALS, REALS, WORDS, ROW_NUMBERS)
def gather(
    indptr: Array,
    indices: Array,
    valptr: Array,
    kept: Array,
    labels: Array,
    weights: Array,
    checksums: Array,
    rows: Array,
) -> tuple[bool, Array, Array, Array, Array, Array]:
    """Gives whether the rows are sound, and whole copies of their arrays. See `TrimmedCsr`.

    The passes are kept apart, so that their cache misses overlap.
    """
    count, sound = len(rows), True
    offsets, starts = np.zeros(count + 1, np.int64), np.empty(count, np.int64)
    own_labels, own_weights = np.empty(count), np.empty(count if len(weights) else 0)
    firsts, lengths = np.empty(count, np.int64), np.empty(count, np.int64)  # of the kept values
    sums = np.empty(count, np.uint64)
    for row in range(count):
        coming = rows[min(row + _OFFSETS_AHEAD, count - 1)]
        prefetch(indptr, coming)
        prefetch(valptr, coming)
        prefetch(labels, coming)
        prefetch(checksums, coming)
        if rows[row] >= len(labels):
            raise IndexError("there is no such row")
        start, stop = indptr[rows[row]], indptr[index(rows[row]) + index(1)]
        sound &= (start >= 0) & (start <= stop) & (stop <= len(indices))
        first, last = valptr[rows[row]], valptr[index(rows[row]) + index(1)]
        sound &= (first >= 0) & (first <= last) & (last <= len(kept))
        sound &= last - first <= stop - start
        firsts[row], lengths[row] = first, last - first
        starts[row], offsets[row + 1] = start, offsets[row] + stop - start
        own_labels[row], sums[row] = labels[rows[row]], checksums[rows[row]]
    for row in range(len(own_weights)):
        own_weights[row] = weights[rows[row]]
    size = offsets[-1] if sound else 0
    columns, entries = np.empty(size, np.int32), np.empty(size)
    value_bits, entry_bits = kept.view(np.uint64), entries.view(np.uint64)
    label_bits, weight_bits = own_labels.view(np.uint64), own_weights.view(np.uint64)
    half, low = index(32), index(0xFFFFFFFF)
    for row in range(count if sound else 0):
        ahead = min(row + _ROWS_AHEAD, count - 1)
        for entry in range(
            0, offsets[ahead + 1] - offsets[ahead] + _INDICES_PER_LINE - 1, _INDICES_PER_LINE
        ):
            prefetch(indices, starts[ahead] + entry)
        for entry in range(0, lengths[ahead] + _VALUES_PER_LINE - 1, _VALUES_PER_LINE):
            prefetch(kept, firsts[ahead] + entry)
        total = index(1) + (label_bits[row] >> half) + (label_bits[row] & low)
        if len(weights):
            total += (weight_bits[row] >> half) + (weight_bits[row] & low)
        source, target = index(starts[row]), index(offsets[row])
        place, length = index(firsts[row]), index(lengths[row])
        for entry in range(length):
            column, bits = indices[source + entry], value_bits[place + entry]
            columns[target + entry], entry_bits[target + entry] = column, bits
            total += index(np.uint32(column)) + (bits >> half) + (bits & low)
        for entry in range(length, index(offsets[row + 1]) - target):
            column = indices[source + entry]
            columns[target + entry], entry_bits[target + entry] = column, index(_ONE)
            total += index(np.uint32(column)) + (index(_ONE) >> half)
        sound &= total == sums[row]
    return sound, offsets, columns, entries, own_labels, own_weights
