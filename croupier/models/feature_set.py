"""The features that a round touches, as a bitmap.

At a bit a feature it stays in the processor's cache, where a table of numbers would not. It also lists
them in ascending order, in which the master finds their weights fastest.
"""

import numpy as np

from croupier.base.arrays import Array
from croupier.base.intrinsics import popcount
from croupier.base.kernels import (
    INDICES,
    INDICES_OUT,
    INT,
    WORDS,
    WORDS_OUT,
    compile_now,
    index,
    kernel,
)


class FeatureSet:
    """Add features, close it, number them, and clear it. No step takes time for untouched features."""

    def __init__(self, features: int) -> None:
        compile_now(_add, _list, _number)
        self._bits = np.zeros(features // 64 + 1, np.uint64)
        self._first_columns = np.zeros(len(self._bits), np.int32)  # of each word
        self._words = np.zeros(len(self._bits) + 1, np.int32)  # those that are not 0
        self._used = 0

    def add(self, features: Array) -> None:
        self._used = _add(features, self._bits, self._words, self._used)

    def close(self) -> Array:
        """Gives the features, ascending."""
        words = np.sort(self._words[: self._used])
        features: Array = np.empty(np.bitwise_count(self._bits[words]).sum(dtype=int), np.int32)
        _list(words, self._bits, self._first_columns, features)
        return features

    def number(self, features: Array) -> None:
        """Turns each into its place in that list, counted from 0."""
        _number(features, self._bits, self._first_columns)

    def clear(self) -> None:
        self._bits[self._words[: self._used]] = 0
        self._used = 0


@kernel(INDICES, WORDS_OUT, INDICES_OUT, INT)
def _add(features: Array, bits: Array, words: Array, used: int) -> int:
    for entry in range(len(features)):
        feature = index(features[entry])
        word = feature >> index(6)
        if not bits[word]:
            words[index(used)] = word
            used += 1
        bits[word] |= index(1) << (feature & index(63))
    return used


@kernel(INDICES, WORDS, INDICES_OUT, INDICES_OUT)
def _list(words: Array, bits: Array, first_columns: Array, features: Array) -> None:
    count = 0
    for word in words:
        first_columns[index(word)], rest = count, bits[index(word)]
        while rest:
            features[index(count)] = 64 * word + np.int64(popcount(~rest & rest - index(1)))
            rest &= rest - index(1)
            count += 1


@kernel(INDICES_OUT, WORDS, INDICES)
def _number(features: Array, bits: Array, first_columns: Array) -> None:
    for entry in range(len(features)):
        feature = index(features[entry])
        word = feature >> index(6)
        lower = bits[word] & (index(1) << (feature & index(63))) - index(1)
        features[entry] = first_columns[word] + np.int64(popcount(lower))
