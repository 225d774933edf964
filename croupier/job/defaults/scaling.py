"""Fits the column scaling. Blocks are cut by the data alone, so the sums have one order."""

from collections.abc import Iterator

import numpy as np

from croupier.data.dataset import Dataset
from croupier.data.rows import Rows, as_dense, as_sparse
from croupier.errors import InputError
from croupier.models.scaling import Scaling

_ENTRIES_PER_BLOCK = 1 << 18
# A column that is non-zero in more than this share of the rows is standardised.
_DENSE_COLUMN = 0.5


def blocks(data: Dataset, sparse: bool) -> Iterator[Rows]:
    width = data.nonzeros // len(data) + 1 if sparse else data.description.features
    size = max(1, _ENTRIES_PER_BLOCK // width)
    for start in range(0, len(data), size):
        yield data.rows[start : start + size]


def fit_scaling(data: Dataset, sparse: bool, centre: bool) -> Scaling:
    """Dense columns are standardised. Sparse ones keep their zeros, and their entries get size 1.

    Without an intercept to absorb it, no offset is taken off.
    """
    rows, width = len(data), data.description.features
    counts, sums, sizes, squares = np.zeros((4, width))
    for block in blocks(data, sparse):
        if sparse:
            entries = as_sparse(block.features)
            np.add.at(counts, entries.indices, 1.0)
            np.add.at(sums, entries.indices, entries.values)
            np.add.at(sizes, entries.indices, np.abs(entries.values))
        else:
            dense = as_dense(block.features)
            counts += np.count_nonzero(dense, axis=0)
            sums += dense.sum(axis=0, dtype=np.float64)
            sizes += np.abs(dense).sum(axis=0, dtype=np.float64)
    centred = (counts > _DENSE_COLUMN * rows) & centre
    offset = np.where(centred, sums / rows, 0.0)
    # A second pass, since the difference of two large sums of squares would lose a small spread.
    for block in blocks(data, sparse):
        if sparse:
            entries = as_sparse(block.features)
            np.add.at(squares, entries.indices, np.square(entries.values - offset[entries.indices]))
        else:
            deviations = as_dense(block.features) - offset
            squares += np.square(deviations, out=deviations).sum(axis=0)
    if sparse:
        squares += (rows - counts) * offset**2
    if not np.isfinite(squares).all():
        raise InputError(f"column {np.isfinite(squares).argmin()} (from 0) is too large to square")
    spread = np.sqrt(squares / np.where(centred, rows, np.maximum(counts, 1)))
    # A few huge entries would shrink all others to nothing, so the mean size has a say too.
    spread = np.where(centred, spread, np.sqrt(spread * sizes / np.maximum(counts, 1)))
    # A constant column's spread is rounding noise, which must not be blown up.
    varies = spread > 1e-10 * np.abs(offset)
    return Scaling(offset, np.divide(1, spread, out=np.zeros(width), where=varies))
