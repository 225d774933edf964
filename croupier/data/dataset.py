"""A data set on disk: a folder of flat little-endian arrays, named by the hash of its content.

The client, the master and a worker's cache all use this one form. Whatever `DatasetWriter` accepts
is safe to hand to the compiled kernels, which check no bounds.
"""

import hashlib
import json
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from math import prod
from pathlib import Path
from typing import Any, BinaryIO, Self

import numpy as np

from croupier import limits
from croupier.arrays import Array
from croupier.data.rows import DENSE_DTYPES, Csr, Features, Rows, without_zeros
from croupier.errors import InputError, StorageError

FORMAT = 1
# Fits gRPC's default limit of 4 MiB a message, with room to spare.
PIECE_BYTES = 2 << 20


@dataclass(frozen=True)
class Description:
    """What the reader knows of the rows, beyond their numbers."""

    # (features,), or an image's shape. Rows are stored flat.
    row_shape: tuple[int, ...]
    # Set where labels are text. Training data lists them sorted. Test data repeats that list,
    # followed by the labels that training never saw.
    label_names: tuple[str, ...] = ()
    # The reader has scaled the columns, so `--scale auto` leaves them alone.
    scaled: bool = False
    # How a file became these rows. Only the readers look inside; it is handed on to the model.
    encoding: dict[str, Any] = field(default_factory=dict)

    @property
    def features(self) -> int:
        return prod(self.row_shape)

    def to_json(self) -> str:
        return json.dumps(asdict(self), sort_keys=True)

    @staticmethod
    def from_dict(fields: dict[str, Any]) -> "Description":
        shape, names = tuple(fields["row_shape"]), tuple(fields["label_names"])
        return Description(shape, names, fields["scaled"], fields["encoding"])


class Dataset:
    """An open data set. `rows` is memory-mapped."""

    def __init__(self, folder: Path) -> None:
        info = json.loads((folder / "info.json").read_bytes())
        if info["format"] > FORMAT:
            raise StorageError(f"{folder} was written by a newer Croupier")
        self.folder = folder
        self.id: str = info["id"]
        self.nonzeros: int = info["nonzeros"]
        self.description = Description.from_dict(info["description"])
        self._dtypes: dict[str, str] = info["arrays"]
        arrays = {name: _map(folder / name, dtype) for name, dtype in self._dtypes.items()}
        width = self.description.features
        features: Features
        if "indptr" in arrays:
            features = Csr(arrays["indptr"], arrays["indices"], arrays["values"], width)
        else:
            features = arrays["dense"].reshape(-1, width)
        self.rows = Rows(features, arrays["labels"], arrays.get("weights"))

    def __len__(self) -> int:
        return len(self.rows)

    def content_id(self) -> str:
        """Reads all of it. This is `id`, unless a file has been damaged."""
        described = self.description.to_json().encode()
        return _content_id(self.folder, described, self.nonzeros, self._dtypes)

    def pieces(self, piece_bytes: int = PIECE_BYTES) -> Iterator[Rows]:
        """All rows in order, in pieces of at most `piece_bytes`, or of one row if that is more."""
        spans = [(0, len(self))]
        while spans:
            start, stop = spans.pop()
            if stop - start > 1 and self._bytes_between(start, stop) > piece_bytes:
                middle = (start + stop) // 2
                spans += [(middle, stop), (start, middle)]
            else:
                yield self.rows[start:stop]

    def _bytes_between(self, start: int, stop: int) -> int:
        features = self.rows.features
        if isinstance(features, Csr):
            return int(features.indptr[stop] - features.indptr[start]) * 12 + (stop - start) * 24
        return (stop - start) * (features[:1].nbytes + 16)


def _content_id(folder: Path, described: bytes, nonzeros: int, dtypes: dict[str, str]) -> str:
    digest = hashlib.sha256(described + f":{nonzeros}:".encode())
    for name, dtype in sorted(dtypes.items()):
        with (folder / name).open("rb") as file:
            digest.update(f"{name}:{dtype}:".encode())
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _map(path: Path, dtype: str) -> Array:
    if path.stat().st_size == 0:  # an empty file cannot be mapped
        return np.empty(0, dtype)
    return np.asarray(np.memmap(path, dtype, "r"))


class DatasetWriter:
    """Builds a data set in `folder` from pieces. How they were cut does not change its id."""

    def __init__(self, folder: Path, max_bytes: int = limits.DATASET_BYTES) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        self._max_bytes = max_bytes
        self._open_files = ExitStack()
        self._files: dict[str, BinaryIO] = {}
        self._dtypes: dict[str, str] = {}
        self._form: tuple[object, ...] = ()
        self._bytes = self._nonzeros = self._width = 0
        self.rows = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._open_files.close()

    def append(self, rows: Rows) -> None:
        if len(rows) == 0:
            return
        self._bytes += rows.nbytes
        limits.check("bytes in the data set", self._bytes, self._max_bytes)
        limits.check("rows", self.rows + len(rows), limits.ROWS)
        _check_rows(rows, self.rows)
        features = rows.features
        layout = "sparse" if isinstance(features, Csr) else (features.dtype, features.shape[1])
        form = (layout, rows.weights is None)
        if self._form not in ((), form):
            raise InputError(f"row {self.rows} differs from the rows before it in width or type")
        self._form = form
        if isinstance(features, Csr):
            features = without_zeros(features)
            self._write(
                "indptr", features.indptr[1 if self.rows else 0 :] + self._nonzeros, "int64"
            )
            self._write("indices", features.indices, "int32")
            self._write("values", features.values, "float64")
            self._nonzeros += len(features.values)
            self._width = max(self._width, int(features.indices.max(initial=-1)) + 1)
        else:
            self._write("dense", features, features.dtype.name)
            self._nonzeros += int(np.count_nonzero(features))
            self._width = features.shape[1]
        self._write("labels", rows.labels + 0.0, "float64")  # adding 0 turns -0.0 into 0.0
        if rows.weights is not None:
            self._write("weights", rows.weights, "float64")
        self.rows += len(rows)

    @property
    def width(self) -> int:
        """The fewest columns that hold the rows so far."""
        return self._width

    def finish(self, description: Description, first_index: int = 0) -> Dataset:
        """`first_index` is taken off every sparse index: a reader may learn it only at the end."""
        self._open_files.close()
        if self.rows == 0:
            raise InputError("the data has no rows")
        if min(description.row_shape, default=0) < 1:
            raise InputError("the data has no features")
        limits.check("features", description.features, limits.FEATURES)
        described = description.to_json().encode()
        limits.check("bytes of labels and vocabularies", len(described), limits.DESCRIPTION_BYTES)
        width = self._width - first_index
        if width > description.features or (
            "dense" in self._files and width < description.features
        ):
            raise InputError(f"rows have {width} features, not the stated {description.features}")
        if first_index and self._nonzeros:
            np.memmap(self._folder / "indices", "int32", "r+")[:] -= first_index
        if description.label_names:
            _check_label_codes(_map(self._folder / "labels", "float64"), description.label_names)
        info = {
            "format": FORMAT,
            "id": _content_id(self._folder, described, self._nonzeros, self._dtypes),
            "nonzeros": self._nonzeros,
            "arrays": self._dtypes,
            "description": asdict(description),
        }
        (self._folder / "info.json").write_text(json.dumps(info))
        return Dataset(self._folder)

    def _write(self, name: str, array: Array, dtype: str) -> None:
        if name not in self._files:
            self._files[name] = self._open_files.enter_context((self._folder / name).open("wb"))
            self._dtypes[name] = dtype
        self._files[name].write(np.ascontiguousarray(array, dtype).reshape(-1).data)


def _check_label_codes(labels: Array, names: tuple[str, ...]) -> None:
    for start in range(0, len(labels), PIECE_BYTES):
        if not np.isin(labels[start : start + PIECE_BYTES], np.arange(len(names))).all():
            raise InputError(f"with {len(names)} label names, labels must be 0 to {len(names) - 1}")


def _check_rows(rows: Rows, rows_before: int) -> None:
    def refuse(faulty: Array, fault: str) -> None:
        if len(faulty):
            raise InputError(f"row {rows_before + int(faulty[0])} (counted from 0) {fault}")

    features = rows.features
    columns = [rows.labels] if rows.weights is None else [rows.labels, rows.weights]
    if len(features.shape) != 2 or any(each.shape != features.shape[:1] for each in columns):
        raise InputError("features, labels and weights differ in their number of rows")
    refuse(np.flatnonzero(~np.isfinite(rows.labels)), "has a label that is NaN or infinite")
    if rows.weights is not None:
        sound = np.isfinite(rows.weights) & (rows.weights >= 0)
        refuse(np.flatnonzero(~sound), "has a weight that is negative, NaN or infinite")
    if not isinstance(features, Csr):
        if features.dtype.name not in DENSE_DTYPES:
            raise InputError(f"dense rows must be one of {DENSE_DTYPES}, not {features.dtype}")
        refuse(np.flatnonzero(~np.isfinite(features).all(axis=1)), "holds NaN or infinity")
        return
    indptr, indices = features.indptr, features.indices
    whole = indptr[0] == 0 and indptr[-1] == len(indices) == len(features.values)
    if not whole or (indptr[1:] < indptr[:-1]).any():
        raise InputError("the sparse rows' offsets do not match their indices and values")
    owner = features.row_of_each_entry()
    refuse(owner[~np.isfinite(features.values)], "holds NaN or infinity")
    refuse(owner[indices < 0], "has a negative index")
    disordered = (indices[1:] <= indices[:-1]) & (owner[1:] == owner[:-1])
    refuse(owner[1:][disordered], "has indices that repeat or do not ascend")
