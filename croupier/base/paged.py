"""Arrays that the system can page out, for what is large and seldom read."""

import mmap
import tempfile
from typing import Any

import numpy as np

from croupier.base.arrays import Array

_LARGE_BYTES, _WRITTEN_AT_ONCE = 32 << 20, 1 << 20


def paged_zeros(length: int, dtype: Any) -> Array:
    """A large array lies in a temporary file without a name."""
    if (size := length * np.dtype(dtype).itemsize) < _LARGE_BYTES:
        return np.zeros(length, dtype)
    with tempfile.TemporaryFile() as file:
        # Written out, since a full disk would otherwise show only as a SIGBUS.
        for start in range(0, size, _WRITTEN_AT_ONCE):
            file.write(bytes(min(size - start, _WRITTEN_AT_ONCE)))
        file.flush()
        return np.frombuffer(mmap.mmap(file.fileno(), size), dtype)


def page_out(array: Array) -> None:
    """Takes one of `paged_zeros` out of this process's memory. It keeps its values."""
    if isinstance(mapping := getattr(array.base, "obj", None), mmap.mmap):
        mapping.madvise(mmap.MADV_DONTNEED)
