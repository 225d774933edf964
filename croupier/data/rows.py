"""A run of rows in memory, dense or sparse, and their checksums.

SciPy is imported only where a product is needed, which keeps it out of a worker's start-up.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from croupier.base.arrays import Array
from croupier.base.kernels import OFFSETS, ROW_NUMBERS, WORDS_OUT, has_compiler, index, kernel

DENSE_DTYPES = ("uint8", "float32", "float64")
_BYTES_WORTH_A_KERNEL = 1 << 18


@dataclass(slots=True)
class Csr:
    """Compressed sparse rows. Within a row, `indices` ascend."""

    indptr: Array  # int64, from 0
    indices: Array  # int32
    values: Array  # float64
    width: int

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.indptr) - 1, self.width

    @property
    def nbytes(self) -> int:
        return self.indptr.nbytes + self.indices.nbytes + self.values.nbytes

    def __getitem__(self, rows: slice | Array) -> "Csr":
        indptr, entries = entries_of(self.indptr, rows)
        return Csr(indptr, self.indices[entries], self.values[entries], self.width)

    def row_of_each_entry(self) -> Array:
        return np.repeat(np.arange(self.shape[0]), np.diff(self.indptr))

    def to_scipy(self, dtype: Any = np.float64) -> Any:
        from scipy.sparse import csr_array

        values = self.values.astype(dtype, copy=False)
        return csr_array((values, self.indices, self.indptr), shape=self.shape)

    @staticmethod
    def from_scipy(matrix: Any) -> "Csr":
        """Copies any SciPy sparse matrix, with repeated entries summed."""
        matrix = matrix.astype(np.float64).tocsr()
        matrix.sum_duplicates()
        indptr, indices = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32)
        return Csr(indptr, indices, matrix.data, matrix.shape[1])


Features = Array | Csr


def offsets_of(lengths: Array) -> Array:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def places_in_runs(starts: Array, offsets: Array) -> Array:
    """Run r begins at starts[r], and fills offsets[r] to offsets[r + 1] of the result."""
    places: Array = np.repeat(starts - offsets[:-1], offsets[1:] - offsets[:-1]) + np.arange(
        offsets[-1]
    )
    return places


def entries_of(indptr: Array, rows: slice | Array) -> tuple[Array, slice | Array]:
    """These rows' own offsets, and the places of their entries."""
    if isinstance(rows, slice):
        start, stop, _ = rows.indices(len(indptr) - 1)
        own = indptr[start : stop + 1]
        return own - own[0], slice(own[0], own[-1])
    starts = indptr[rows]
    own = offsets_of(indptr[1:][rows] - starts)
    return own, places_in_runs(starts, own)


def as_dense(features: Features) -> Array:
    if not isinstance(features, Csr):
        return features
    dense = np.zeros(features.shape)
    dense[features.row_of_each_entry(), features.indices] = features.values
    return dense


def as_sparse(features: Features) -> Csr:
    if isinstance(features, Csr):
        return features
    kept, width = features != 0, features.shape[1]
    columns = np.broadcast_to(np.arange(width, dtype=np.int32), features.shape)[kept]
    values = features[kept].astype(np.float64, copy=False)
    return Csr(offsets_of(np.count_nonzero(kept, axis=1)), columns, values, width)


def without_zeros(features: Csr) -> Csr:
    kept = features.values != 0
    if kept.all():
        return features
    indptr = offsets_of(kept)[features.indptr]
    return Csr(indptr, features.indices[kept], features.values[kept], features.width)


@dataclass(frozen=True, slots=True)
class Rows:
    features: Features  # rows × columns; dense ones have one of DENSE_DTYPES
    # float64, one a row or else rows × columns. A text label is its place in `label_names`.
    labels: Array
    weights: Array | None = None  # float64; None weighs every row 1

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: slice | Array) -> "Rows":
        weights = None if self.weights is None else self.weights[rows]
        return Rows(self.features[rows], self.labels[rows], weights)

    @property
    def nbytes(self) -> int:
        return (
            self.features.nbytes + self.labels.nbytes + 8 * len(self) * (self.weights is not None)
        )

    @property
    def label_matrix(self) -> Array:
        return self.labels if self.labels.ndim == 2 else self.labels[:, np.newaxis]


def concatenate(pieces: Sequence[Rows]) -> Rows:
    """Joins pieces of one data set."""
    if len(pieces) == 1:
        return pieces[0]
    features: Features
    if isinstance(pieces[0].features, Csr):
        parts = [as_sparse(piece.features) for piece in pieces]
        indptr = offsets_of(np.concatenate([np.diff(part.indptr) for part in parts]))
        indices = np.concatenate([part.indices for part in parts])
        features = Csr(indptr, indices, np.concatenate([x.values for x in parts]), parts[0].width)
    else:
        features = np.concatenate([as_dense(piece.features) for piece in pieces])
    weights = [piece.weights for piece in pieces if piece.weights is not None]
    labels = np.concatenate([piece.labels for piece in pieces])
    return Rows(features, labels, np.concatenate(weights) if weights else None)


def row_checksums(rows: Rows) -> Array:
    """1 plus the sum of each row's 32-bit words. `rows` must have their stored dtypes.

    It is cheap enough to check at every use: later, a damaged row's gradient would have been
    applied. It always shows a flipped bit, and all but always a zeroed or overwritten page.
    The kernel in `gathering` has the same sum.
    """
    features, sums = rows.features, np.ones(len(rows), np.uint64)  # so that zeros never match zeros
    _add_matrix(rows.label_matrix, sums)
    if rows.weights is not None:
        _add_matrix(rows.weights[:, np.newaxis], sums)
    if isinstance(features, Csr):
        _add_runs(features.indices, features.indptr, sums)
        _add_runs(features.values, 2 * features.indptr, sums)
    else:
        _add_matrix(features, sums)
    return sums


def _add_matrix(matrix: Array, sums: Array) -> None:
    words, odd_bytes = divmod(matrix.shape[1] * matrix.itemsize, 4)
    if odd_bytes or not _is_compiled(matrix):
        word = np.uint8 if odd_bytes else np.uint32
        sums += np.add.reduce(np.ascontiguousarray(matrix).view(word), 1, np.uint64)
    else:
        _add_runs(matrix, np.arange(len(sums) + 1) * words, sums)


def _add_runs(array: Array, offsets: Array, sums: Array) -> None:
    """Row r has the array's words from offsets[r] to offsets[r + 1]."""
    words = np.ascontiguousarray(array).reshape(-1).view(np.uint32)
    if _is_compiled(array):
        _add_words(words, offsets.astype(np.int64, copy=False), sums)
    elif len(filled := np.flatnonzero(np.diff(offsets))):
        sums[filled] += np.add.reduceat(words, offsets[filled], dtype=np.uint64)


def _is_compiled(array: Array) -> bool:
    return array.nbytes >= _BYTES_WORTH_A_KERNEL and has_compiler()


@kernel(ROW_NUMBERS, OFFSETS, WORDS_OUT)
def _add_words(words: Array, offsets: Array, sums: Array) -> None:
    for row in range(len(sums)):
        total, run = index(0), words[offsets[row] : offsets[row + 1]]
        for place in range(len(run)):
            total += index(run[place])
        sums[row] += total
