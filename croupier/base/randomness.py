"""Randomness as a function of (seed, purpose, epoch, step, shard).

NumPy promises a stable stream only for a bit generator's raw output, so everything here is built
on that, and gives the same numbers under every NumPy version.
"""

from enum import IntEnum

import numpy as np

from croupier.base.arrays import Array

Stream = np.random.PCG64

GOLDEN = 0x9E3779B97F4A7C15  # 2⁶⁴/φ. The top bits of its multiples are spread evenly.

# Up to this many rows are shuffled by one sort. More are first scattered over buckets.
_SORTED_ROWS = 1 << 18
_BUCKETS = 256


class Purpose(IntEnum):
    ORDER = 1
    SHARD_ORDER = 2
    INITIAL_WEIGHTS = 3
    BATCH = 4
    HOLDOUT = 5
    ESTIMATE = 6
    ITEM = 7
    OWN_DATA = 8


def stream(seed: int, purpose: Purpose, epoch: int = 0, step: int = 0, shard: int = 0) -> Stream:
    return Stream(np.random.SeedSequence(seed, spawn_key=(int(purpose), epoch, step, shard)))


def uniform(source: Stream, count: int) -> Array:
    """Doubles in [0, 1)."""
    return (source.random_raw(count) >> np.uint64(11)) * 2.0**-53


def integers(source: Stream, count: int, below: int) -> Array:
    """uint32 draws from range(below). The bias of the remainder is under 2⁻³²."""
    draws = np.empty(count, np.uint32)
    for start in range(0, count, _SORTED_ROWS):
        part = draws[start : start + _SORTED_ROWS]
        part[:] = source.random_raw(len(part)) % np.uint64(below)
    return draws


def permutation(source: Stream, count: int) -> Array:
    """An exactly uniform permutation of range(count), as uint32, in 5 bytes a row at the peak."""
    if count <= _SORTED_ROWS:
        return _by_sorting(source, count)
    # Rao and Sandelius: throw each row in a random bucket, then shuffle each bucket.
    buckets = source.random_raw(-(-count // 8)).view(np.uint8)[:count]
    starts = range(0, count, _SORTED_ROWS)
    counts = [np.bincount(buckets[at : at + _SORTED_ROWS], minlength=_BUCKETS) for at in starts]
    sizes = np.sum(counts, axis=0)
    ends = np.cumsum(sizes)
    free = ends - sizes
    rows = np.empty(count, np.uint32)
    for start, in_bucket in zip(starts, counts, strict=True):
        by_bucket = np.argsort(buckets[start : start + _SORTED_ROWS], kind="stable")
        offsets = np.repeat(free - (np.cumsum(in_bucket) - in_bucket), in_bucket)
        rows[offsets + np.arange(len(by_bucket))] = by_bucket + start
        free += in_bucket
    for end, size in zip(ends, sizes, strict=True):
        bucket = rows[end - size : end]
        bucket[:] = bucket[_by_sorting(source, int(size))]
    return rows


def _by_sorting(source: Stream, count: int) -> Array:
    """Sorts random keys that carry their row in the low bits."""
    row_bits = np.uint64(count.bit_length())
    while True:
        keys = source.random_raw(count) >> row_bits << row_bits | np.arange(count, dtype=np.uint64)
        keys.sort()
        draws = keys >> row_bits
        tied = np.flatnonzero(draws[1:] == draws[:-1])
        rows: Array = (keys - (draws << row_bits)).astype(np.uint32)
        if len(tied) == 0:
            return rows
        # A tie would favour file order. A random bit orders a tied pair. Longer ties draw again.
        if not (np.diff(tied) == 1).any():
            swap = tied[source.random_raw(len(tied)) & np.uint64(1) == 1]
            rows[swap], rows[swap + 1] = rows[swap + 1], rows[swap]
            return rows
