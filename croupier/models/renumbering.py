"""Renumbers a batch's columns onto the few features that it touches."""

import numpy as np

from croupier.base.arrays import Array
from croupier.base.kernels import INDICES_OUT, INT, REALS, REALS_OUT, index, kernel, subroutine
from croupier.base.randomness import GOLDEN


@kernel(INDICES_OUT, REALS_OUT, REALS, INT)
def renumber(columns: Array, entries: Array, factor: Array, features: int) -> Array:
    """Scales `entries` and renumbers `columns`, in place. Returns the features that they touch.

    Its tables are as small as the batch, however many features there are, and its loops are all but
    free of branches.
    """
    for entry in range(len(columns) if len(factor) else 0):
        entries[entry] *= factor[index(columns[entry])]
    return _by_scan(columns, features) if features <= len(columns) else _by_hashing(columns)


@subroutine
def _by_scan(columns: Array, features: int) -> Array:
    is_used, places = np.zeros(features, np.uint8), np.empty(features, np.int32)
    touched, count = np.empty(features + 1, np.int32), 0
    for entry in range(len(columns)):
        is_used[index(columns[entry])] = 1
    for feature in range(features):
        places[feature], touched[index(count)] = count, feature
        count += is_used[feature]
    for entry in range(len(columns)):
        columns[entry] = places[index(columns[entry])]
    return touched[:count]


@subroutine
def _by_hashing(columns: Array) -> Array:
    bits = 1
    while 1 << bits < 2 * len(columns):
        bits += 1
    places, last = np.zeros(1 << bits, np.int32), index((1 << bits) - 1)  # counted from 1
    touched, count = np.empty(len(columns) + 2, np.int32), 0
    for entry in range(len(columns)):
        touched[0] = column = columns[entry]  # so that a free slot ends the search too
        slot = index(column) * index(GOLDEN) >> index(64 - bits)
        while touched[index(places[slot])] != column:
            slot = slot + index(1) & last
        known, touched[index(count + 1)] = places[slot], column
        count += known == 0
        places[slot] = place = known + (known == 0) * count
        columns[entry] = place - 1
    return touched[1 : count + 1]
