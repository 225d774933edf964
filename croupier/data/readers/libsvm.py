"""LIBSVM text as sparse rows, with the indices as the file writes them.

A block of lines is cut into words by NumPy and converted by Arrow, with no loop over lines.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from croupier import limits
from croupier.base.arrays import Array
from croupier.base.threads import read_ahead
from croupier.base.wording import quoted
from croupier.data.readers import files
from croupier.data.readers.hashing import number_buckets
from croupier.data.rows import Csr, Rows
from croupier.errors import InputError, LimitError

_COMMENT = re.compile(rb"#[^\n]*")
_QUERY = re.compile(rb"(?<!\S)qid:-?\d+(?!\S)")
_COLON, _LINE_FEED, _SPACE = b":\n "


def read(
    paths: Sequence[files.TextFile], *, labelled: bool, hash_bits: int | None = None
) -> Iterator[Rows]:
    """Each piece is as wide as its highest index needs. An index that a row repeats adds up."""
    for path in paths:
        for first_line, text in read_ahead(files.blocks(path)):
            if len(rows := _Block(text, path, first_line).rows(labelled, hash_bits)):
                yield rows


class _Block:
    """The words of some lines. `3:0.5` is two words, an index and a value."""

    def __init__(self, text: bytes, path: files.TextFile, first_line: int) -> None:
        if b"#" in text:
            text = _COMMENT.sub(b"", text)
        if b"qid:" in text:
            text = _QUERY.sub(b"", text)
        self._text, self._path, self._first_line = b"\n" + text, path, first_line
        self._bytes = np.frombuffer(self._text, np.uint8)
        self._in_word = (self._bytes > _SPACE) & (self._bytes != _COLON)
        edges = np.flatnonzero(self._in_word[1:] != self._in_word[:-1]) + 1
        self._starts, self._ends = edges[::2], edges[1::2]

    def rows(self, labelled: bool, hash_bits: int | None) -> Rows:
        starts, ends = self._starts, self._ends
        colons = np.flatnonzero(self._bytes == _COLON)
        joined = self._in_word[colons - 1] & self._in_word[colons + 1]
        self._refuse(colons[~joined], "is not index:value")
        is_index, is_value = self._bytes[ends] == _COLON, self._bytes[starts - 1] == _COLON
        firsts = np.unique(np.searchsorted(starts, np.flatnonzero(self._bytes == _LINE_FEED)))[:-1]
        misplaced = is_index == is_value
        misplaced[firsts] = False
        numbers = self._numbers(words := self._words())
        self._refuse(starts[misplaced], "is not index:value")
        if labelled:
            self._refuse(starts[firsts[is_index[firsts]]], "stands where the label should be")
        self._refuse(starts[~np.isfinite(numbers)], "is NaN or infinite")

        entries = np.flatnonzero(is_index)
        if hash_bits:
            indices = number_buckets(self._wide_indices(words, entries), hash_bits)
        else:
            indices = numbers[entries]
            invalid = (indices < 0) | (indices != np.floor(indices))
            self._refuse(starts[entries[invalid]], "has an index that is negative or not whole")
            fault = f"has an index past the limit of {limits.FEATURES:,} features. Use --hash-bits"
            self._refuse(starts[entries[indices > limits.FEATURES]], fault, LimitError)
        indptr = np.append(np.searchsorted(entries, firsts), len(entries)).astype(np.int64)
        disordered = np.zeros(len(entries) + 1, bool)
        disordered[1:-1] = indices[1:] <= indices[:-1]
        disordered[indptr] = False

        width = int(indices.max(initial=-1)) + 1
        features = Csr(indptr, indices.astype(np.int32), numbers[entries + 1], width)
        if disordered.any():
            features = Csr.from_scipy(features.to_scipy())
        return Rows(features, numbers[firsts] if labelled else np.zeros(len(firsts)))

    def _wide_indices(self, words: Any, entries: Array) -> Array:
        """As uint64. A hash that was written with a sign has the same bits."""
        indices = np.empty(len(entries), np.uint64)
        signed = self._bytes[self._starts[entries]] == ord("-")
        for chosen, kind in (signed, pa.int64()), (~signed, pa.uint64()):
            texts = words.take(entries[chosen])
            try:
                indices[chosen] = texts.cast(kind).to_numpy().view(np.uint64)
            except pa.ArrowInvalid:
                start = int(self._starts[entries[chosen][_first_failure(texts, kind)]])
                raise self._error(
                    start, "has an index that is no whole number of 64 bits"
                ) from None
        return indices

    def _words(self) -> Any:
        # Buffers go in and out by hand, since `pa.array` and `to_numpy` would import pandas.
        count = len(self._starts)
        offsets = np.zeros(count + 1, np.int32)
        np.cumsum(self._ends - self._starts, out=offsets[1:])
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(self._bytes[self._in_word])]
        return pa.Array.from_buffers(pa.string(), count, buffers)

    def _numbers(self, words: Any) -> Array:
        if not (count := len(words)):
            return np.empty(0)
        try:
            return np.frombuffer(words.cast(pa.float64()).buffers()[1], np.float64, count)
        except pa.ArrowInvalid:
            start = int(self._starts[_first_failure(words, pa.float64())])
        line_so_far = self._text[self._text.rfind(b"\n", 0, start) : start]
        if line_so_far.strip() or b":" in self._entry_at(start):
            raise self._error(start, "is not index:value with two numbers")
        if re.fullmatch(rb"[-+\d.]+(,[-+\d.]+)+", self._entry_at(start)):
            raise self._error(start, "is several labels, and multi-label data is not supported")
        raise self._error(start, "is not a number, as a LIBSVM label must be")

    def _entry_at(self, position: int) -> bytes:
        start = max(self._text.rfind(space, 0, position) for space in (b" ", b"\t", b"\n")) + 1
        return self._text[start : position + 200].split()[0]

    def _error(self, position: int, fault: str, kind: type[InputError] = InputError) -> InputError:
        line = self._first_line + self._text.count(b"\n", 1, position)
        entry = quoted(self._entry_at(position).decode(errors="replace"))
        return kind(f"{self._path}, line {line}: {entry} {fault}")

    def _refuse(self, positions: Array, fault: str, kind: type[InputError] = InputError) -> None:
        if len(positions):
            raise self._error(int(positions[0]), fault, kind)


def _first_failure(words: Any, kind: Any) -> int:
    """Arrow does not say where a cast failed, so this halves the range."""
    low, high = 0, len(words)
    while high - low > 1:
        middle = (low + high) // 2
        try:
            words[low:middle].cast(kind)
            low = middle
        except pa.ArrowInvalid:
            high = middle
    return low
