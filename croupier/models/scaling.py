"""Column scaling: (x − offset) · factor, applied to each batch as it is used."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from croupier.base.arrays import Array
from croupier.data.rows import Csr, as_sparse


@dataclass(frozen=True)
class Scaling:
    offset: Array
    factor: Array

    @cached_property
    def centred(self) -> Array:
        """The columns with an offset. Their zeros become entries, so only dense columns get one."""
        return np.flatnonzero(self.offset)

    @cached_property
    def _single(self) -> tuple[Array, Array]:
        return self.offset.astype(np.float32), self.factor.astype(np.float32)

    def dense(self, features: Array, dtype: Any) -> Array:
        # Doubles are centred as doubles: single precision could not tell timestamps apart.
        narrow = dtype == np.float32 and features.dtype != np.float64
        offset, factor = self._single if narrow else (self.offset, self.factor)
        scaled = features.astype(offset.dtype)
        scaled -= offset
        scaled *= factor
        return scaled.astype(dtype, copy=False)

    def sparse(self, features: Csr) -> Csr:
        if len(self.centred):
            shift = as_sparse(self.offset[np.newaxis])[np.zeros(features.shape[0], np.intp)]
            features = Csr.from_scipy(features.to_scipy() - shift.to_scipy())
        values = features.values * self.factor.take(features.indices)
        return Csr(features.indptr, features.indices, values, features.width)
