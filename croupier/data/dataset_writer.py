"""Writes a data set. Whatever it accepts is safe to hand to the compiled kernels, which check no bounds."""

import hashlib
import json
from contextlib import ExitStack
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, BinaryIO

import numpy as np

from croupier import limits
from croupier.base.arrays import Array
from croupier.data.dataset import (
    CHECKSUMS,
    FORMAT,
    INFO,
    PIECE_BYTES,
    VALPTR,
    Dataset,
    Description,
    content_id,
)
from croupier.data.rows import DENSE_DTYPES, Csr, Rows, row_checksums, without_zeros
from croupier.data.trimming import TrimmedCsr
from croupier.errors import InputError


class DatasetWriter(ExitStack[None]):
    """Builds a data set in `folder` from pieces. How they were cut does not change its id."""

    def __init__(self, folder: Path, max_bytes: int = limits.DATASET_BYTES) -> None:
        super().__init__()
        folder.mkdir(parents=True, exist_ok=True)
        self._folder, self._max_bytes = folder, max_bytes
        self._files: dict[str, BinaryIO] = {}
        self._dtypes: dict[str, str] = {}
        self._hashes: dict[str, Any] = {}
        self._form: tuple[object, ...] = ()
        self._bytes = self._nonzeros = self._kept = self.rows = 0
        self.width = 0  # the fewest columns that hold the rows so far

    def append(self, rows: Rows) -> None:
        if len(rows) == 0:
            return
        self._bytes += rows.nbytes
        limits.check("bytes in the data set", self._bytes, self._max_bytes)
        limits.check("rows", self.rows + len(rows), limits.ROWS)
        _check_rows(rows, self.rows)
        features = rows.features
        storage = "sparse" if isinstance(features, Csr) else (features.dtype, features.shape[1])
        form = (storage, rows.weights is None, rows.label_matrix.shape[1])
        if self._form not in ((), form):
            raise InputError(f"row {self.rows} differs from the rows before it in width or type")
        self._form = form
        if isinstance(features, Csr):
            features = self._write_sparse(without_zeros(features))
            self.width = max(self.width, int(features.indices.max(initial=-1)) + 1)
        else:
            features = self._write("dense", features, features.dtype.name)
            self._nonzeros += int(np.count_nonzero(features))
            self.width = features.shape[1]
        labels = self._write("labels", rows.labels + 0.0, "float64")  # + 0 turns -0.0 into 0.0
        weights = None if rows.weights is None else self._write("weights", rows.weights, "float64")
        self._store(CHECKSUMS, row_checksums(Rows(features, labels, weights)))
        self.rows += len(rows)

    def _write_sparse(self, features: Csr) -> Csr:
        """Returns the rows with their stored dtypes."""
        first = 1 if self.rows else 0  # the offset before it has been written
        self._write("indptr", features.indptr[first:] + self._nonzeros, "int64")
        indices = self._write("indices", features.indices, "int32")
        values = self._hash("values", features.values, "float64")
        trimmed = TrimmedCsr.of(features := Csr(features.indptr, indices, values, features.width))
        self._store("values", trimmed.kept)
        self._store(VALPTR, (trimmed.valptr[first:] + self._kept).astype(np.int64, copy=False))
        self._nonzeros, self._kept = self._nonzeros + len(values), self._kept + len(trimmed.kept)
        return features

    def finish(self, description: Description, first_index: int = 0) -> Dataset:
        """`first_index` is taken off every sparse index: a reader may learn it only at the end."""
        self.close()
        if self.rows == 0:
            raise InputError("the data has no rows")
        if min(description.row_shape, default=0) < 1:
            raise InputError("the data has no features")
        limits.check("features", description.features, limits.FEATURES)
        described = description.to_json().encode()
        limits.check("bytes of labels and vocabularies", len(described), limits.DESCRIPTION_BYTES)
        width = self.width - first_index
        too_narrow = "dense" in self._files and width < description.features
        if width > description.features or too_narrow:
            raise InputError(f"rows have {width} features, not the stated {description.features}")
        if self._kept == self._nonzeros:  # nothing was trimmed, and indptr has the same offsets
            (self._folder / VALPTR).unlink(missing_ok=True)
        if first_index and self._nonzeros:
            self._shift_indices(first_index)
        if description.label_names:
            if self._form[-1] != 1:
                raise InputError("labels of several columns cannot have names")
            labels, count = self._written("labels", "float64"), len(description.label_names)
            for start in range(0, self.rows, PIECE_BYTES):
                if not np.isin(labels[start : start + PIECE_BYTES], np.arange(count)).all():
                    raise InputError(f"with {count} label names, labels must be 0 to {count - 1}")
        digests = {name: each.hexdigest() for name, each in self._hashes.items()}
        info = {
            "format": FORMAT,
            "id": content_id(description, self._nonzeros, self._dtypes, digests),
            "nonzeros": self._nonzeros,
            "label_columns": self._form[-1],
            "arrays": self._dtypes,
            "bytes": {name: (self._folder / name).stat().st_size for name in digests},
            "sha256": digests,
            "description": vars(description),
        }
        # Renamed into place, so that a reader never sees half of the file.
        (partial := self._folder / f".{INFO}").write_text(json.dumps(info))
        partial.replace(self._folder / INFO)
        return Dataset(self._folder)

    def _shift_indices(self, by: int) -> None:
        (indices := self._written("indices", "int32"))[:] -= by
        self._hashes["indices"] = hashlib.sha256(indices.data)
        indptr, checksums = self._written("indptr", "int64"), self._written(CHECKSUMS, "uint64")
        for start in range(0, self.rows, PIECE_BYTES):
            entries = np.diff(indptr[start : start + PIECE_BYTES + 1])
            checksums[start : start + PIECE_BYTES] -= (by * entries).astype(np.uint64)

    def _written(self, name: str, dtype: str) -> Array:
        return np.memmap(self._folder / name, dtype, "r+")

    def _write(self, name: str, array: Array, dtype: str) -> Array:
        """Returns the array as it is stored."""
        self._store(name, stored := self._hash(name, array, dtype))
        return stored

    def _hash(self, name: str, array: Array, dtype: str) -> Array:
        """Makes the array part of the id, and returns it with that dtype."""
        self._dtypes[name], typed = dtype, np.ascontiguousarray(array, dtype)
        self._hashes.setdefault(name, hashlib.sha256()).update(typed.reshape(-1).data)
        return typed

    def _store(self, name: str, array: Array) -> None:
        if name not in self._files:
            self._files[name] = self.enter_context((self._folder / name).open("wb"))
        self._files[name].write(array.reshape(-1).data)


def subset(data: Dataset, rows: Array, scratch: Path) -> Dataset:
    """A copy of these rows, in this order, in a new folder inside `scratch`."""
    with DatasetWriter(Path(mkdtemp(dir=scratch))) as writer:
        for piece in data.pieces(rows):
            writer.append(piece)
        return writer.finish(data.description)


def _check_rows(rows: Rows, rows_before: int) -> None:
    def refuse(faulty: Array, fault: str) -> None:
        if len(faulty):
            raise InputError(f"row {rows_before + int(faulty[0])} (counted from 0) {fault}")

    features = rows.features
    shapes = {rows.labels.shape[:1], *([] if rows.weights is None else [rows.weights.shape])}
    if len(features.shape) != 2 or shapes != {features.shape[:1]}:
        raise InputError("features, labels and weights differ in their number of rows")
    if rows.labels.shape[1:] in ((0,), (1,)):
        raise InputError("labels must have one axis, or several columns")
    refuse(np.nonzero(~np.isfinite(rows.labels))[0], "has a label that is NaN or infinite")
    if rows.weights is not None:
        valid = np.isfinite(rows.weights) & (rows.weights >= 0)
        refuse(np.flatnonzero(~valid), "has a weight that is negative, NaN or infinite")
    if not isinstance(features, Csr):
        if features.dtype.name not in DENSE_DTYPES:
            raise InputError(f"dense rows must be one of {DENSE_DTYPES}, not {features.dtype}")
        refuse(np.flatnonzero(~np.isfinite(features).all(axis=1)), "holds NaN or infinity")
        return
    indptr, indices = features.indptr, features.indices
    whole = indptr[0] == 0 and indptr[-1] == len(indices) == len(features.values)
    if not whole or (indptr[1:] < indptr[:-1]).any():
        raise InputError("the sparse rows' offsets do not match their indices and values")

    def owners(faulty: Array) -> Array:
        found: Array = indptr.searchsorted(np.flatnonzero(faulty), "right") - 1
        return found

    refuse(owners(~np.isfinite(features.values)), "holds NaN or infinity")
    refuse(owners(indices < 0), "has a negative index")
    disordered = np.zeros(len(indices) + 1, bool)
    np.less_equal(indices[1:], indices[:-1], out=disordered[1:-1])
    disordered[indptr] = False  # a row's first entry follows another row's last
    refuse(owners(disordered), "has indices that repeat or do not ascend")
