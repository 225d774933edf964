"""Sparse rows as they are stored, without the values of 1 that end each row.

A table's categories follow its numbers, so their values take no room unless dates or text follow them.
"""

import numpy as np

from croupier.base.arrays import Array
from croupier.data.rows import Csr, entries_of, offsets_of, places_in_runs


class TrimmedCsr(Csr):
    """Row r's first values are kept[valptr[r] : valptr[r + 1]]. Indexing gives whole rows."""

    def __init__(self, indptr: Array, indices: Array, valptr: Array, kept: Array, width: int):
        self.indptr, self.indices, self.kept, self.width = indptr, indices, kept, width
        self.valptr = valptr  # `indptr` itself, in a data set with nothing trimmed

    __repr__ = object.__repr__

    @staticmethod
    def of(features: Csr) -> "TrimmedCsr":
        indptr, indices, values = features.indptr, features.indices, features.values
        places = np.flatnonzero(values != 1)  # of the values to keep
        valptr = places.searchsorted(indptr)
        if len(places) < len(values):
            ends = np.append(0, places + 1)[valptr[1:]]
            lengths = np.maximum(ends - indptr[:-1], 0)
            if lengths.sum() > len(places):  # a 1 before another value is kept too
                valptr = offsets_of(lengths)
                places = places_in_runs(indptr[:-1], valptr)
            values = values[places]
        return TrimmedCsr(indptr, indices, valptr, values, features.width)

    @property
    def values(self) -> Array:  # type: ignore[override]
        """Makes all of them, in memory."""
        return self[:].values

    @property
    def nbytes(self) -> int:
        """Of the whole rows."""
        return self.indptr.nbytes + 12 * len(self.indices)

    @property
    def saved_bytes(self) -> int:
        """Negative if `valptr` takes more than the trimmed values would."""
        own_offsets = 0 if self.valptr is self.indptr else self.valptr.nbytes
        return 8 * (len(self.indices) - len(self.kept)) - own_offsets

    def has_sound_offsets(self, rows: slice | Array) -> bool:
        starts, stops = self.indptr[:-1][rows], self.indptr[1:][rows]
        firsts, lasts = self.valptr[:-1][rows], self.valptr[1:][rows]
        sound = (starts >= 0) & (starts <= stops) & (stops <= len(self.indices))
        sound &= (firsts >= 0) & (firsts <= lasts) & (lasts <= len(self.kept))
        return bool(
            (sound & (lasts - firsts <= stops - starts) & (stops - starts <= self.width)).all()
        )

    def __getitem__(self, rows: slice | Array) -> Csr:
        if self.valptr is self.indptr:
            return Csr(self.indptr, self.indices, self.kept, self.width)[rows]
        indptr, entries = entries_of(self.indptr, rows)
        valptr, kept = entries_of(self.valptr, rows)
        values = np.ones(indptr[-1])
        values[places_in_runs(indptr[:-1], valptr)] = self.kept[kept]
        return Csr(indptr, self.indices[entries], values, self.width)
