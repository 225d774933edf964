"""The feature hashes. Stored models depend on them, so they must never change."""

from typing import Any

import numpy as np

from croupier.base.arrays import Array
from croupier.base.randomness import GOLDEN
from croupier.errors import InputError

# One more would leave no room for other features under `limits.FEATURES`.
_MOST_BITS = 26
_FNV_BASIS, FNV_PRIME = 0xCBF29CE484222325, 0x100000001B3
# Each byte position costs a round of NumPy calls, so one huge cell must not set their number.
HASHED_BYTES = 1024


def check_bits(bits: int | None) -> None:
    if bits is not None and not 1 <= bits <= _MOST_BITS:
        raise InputError(f"--hash-bits must be 1 to {_MOST_BITS}, not {bits}")


def number_buckets(numbers: Array, bits: int) -> Array:
    """The top bits of 2⁶⁴/φ times each uint64."""
    found: Array = (numbers * np.uint64(GOLDEN) >> np.uint64(64 - bits)).astype(np.int32)
    return found


def text_buckets(prefix: str, texts: Any, bits: int) -> Array:
    """FNV's last bytes barely reach its top bits, and identifiers differ mostly there, so it is mixed."""
    return number_buckets(text_hashes(prefix, texts), bits)


def basis(prefix: str) -> int:
    state = _FNV_BASIS
    for byte in prefix.encode():
        state = (state ^ byte) * FNV_PRIME % 2**64
    return state


def text_buffers(texts: Any) -> tuple[Array, Array]:
    """Where each of Arrow's texts starts and the last ends, and their bytes."""
    _, offsets, data = texts.buffers()
    starts = np.frombuffer(offsets, np.int32, len(texts) + 1, 4 * texts.offset)
    return starts, np.frombuffer(data or b"", np.uint8)


def text_hashes(prefix: str, texts: Any) -> Array:
    """The 64-bit FNV-1a of the prefix and each text in UTF-8. `texts` are Arrow's, with no nulls."""
    offsets, data = text_buffers(texts)
    lengths = np.minimum(np.diff(offsets), HASHED_BYTES).astype(np.int16)
    # Sorted by length, the texts that still have bytes left are always a tail.
    order = np.argsort(lengths, kind="stable")
    starts = offsets[order].astype(np.intp)
    hashes = np.full(len(texts), basis(prefix), np.uint64)
    for position, finished in enumerate(np.cumsum(np.bincount(lengths))[:-1]):
        tail = hashes[finished:]
        tail ^= data[position:].take(starts[finished:])
        tail *= np.uint64(FNV_PRIME)
    found = np.empty_like(hashes)
    found[order] = hashes
    return found
