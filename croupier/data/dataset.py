"""A data set on disk: a folder of flat little-endian arrays, named by the hash of its content.

The client, the master and a worker's cache all use this one form. Whatever `DatasetWriter` accepts
is safe to hand to the compiled kernels, which check no bounds.
"""

import hashlib
import json
import mmap
import os
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from math import prod
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, BinaryIO

import numpy as np

from croupier import limits
from croupier.base.arrays import Array
from croupier.base.formats import check_format
from croupier.base.kernels import has_compiler
from croupier.data.gathering import gather
from croupier.data.rows import DENSE_DTYPES, Csr, Features, Rows, row_checksums, without_zeros
from croupier.errors import DamagedUploadError, InputError

FORMAT = 2
INFO, _CHECKSUMS = "info.json", "checksums"
# Fits gRPC's default limit of 4 MiB a message, with room to spare.
PIECE_BYTES = 2 << 20
_NO_WEIGHTS = np.empty(0)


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

    @property
    def is_table(self) -> bool:
        return self.encoding.get("kind") == "table"

    def to_json(self) -> str:
        return json.dumps(vars(self), sort_keys=True)

    @staticmethod
    def from_dict(fields: dict[str, Any]) -> "Description":
        shape, names = tuple(fields["row_shape"]), tuple(fields["label_names"])
        return Description(shape, names, fields["scaled"], fields["encoding"])


class DamagedRowsError(DamagedUploadError):
    def __init__(self, folder: Path) -> None:
        super().__init__(f"the rows stored in {folder} are damaged")
        self.folder = folder


class CheckedRows:
    """`rows` are unchecked, so training reads them with `take`. They are stored in `folder`."""

    def __init__(self, rows: Rows, checksums: Array, folder: Path) -> None:
        self.rows, self.checksums, self.folder = rows, checksums, folder

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, rows: slice | Array) -> Rows:
        """These rows, if they match their checksums."""
        if isinstance(features := self.rows.features, Csr):
            if isinstance(rows, np.ndarray) and rows.dtype == np.uint32 and self._has_kernel():
                return self._gather(features, rows)
            starts, stops = features.indptr[:-1][rows], features.indptr[1:][rows]
            within = (starts >= 0) & (starts <= stops) & (stops <= len(features.values))
            self._require((within & (stops - starts <= features.width)).all())
        taken = self.rows[rows]
        self._require(row_checksums(taken).tobytes() == self.checksums[rows].tobytes())
        return taken

    def _has_kernel(self) -> bool:
        return has_compiler() and self.rows.labels.ndim == 1

    def _gather(self, features: Csr, numbers: Array) -> Rows:
        labels, weights = self.rows.labels, self.rows.weights
        is_sound, indptr, indices, values, labels, own_weights = gather(
            features.indptr, features.indices, features.values, labels,
            _NO_WEIGHTS if weights is None else weights, self.checksums, np.ascontiguousarray(numbers),
        )  # fmt: skip
        self._require(is_sound)
        taken = Csr(indptr, indices, values, features.width)
        return Rows(taken, labels, None if weights is None else own_weights)

    def _require(self, intact: object) -> None:
        if not intact:
            raise DamagedRowsError(self.folder)


class Dataset(CheckedRows):
    """An open data set, whose rows are memory-mapped."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._maps: list[mmap.mmap] = []
        try:
            self._open(json.loads((folder / INFO).read_bytes()))
        except (FileNotFoundError, ValueError, KeyError, TypeError, AttributeError):
            raise DamagedRowsError(folder) from None

    def _open(self, info: dict[str, Any]) -> None:
        check_format(info["format"], FORMAT, self.folder)
        self.id: str = info["id"]
        self.nonzeros: int = info["nonzeros"]
        self.description = Description.from_dict(info["description"])
        self._dtypes: dict[str, str] = info["arrays"]
        arrays = {name: self._map(name, dtype) for name, dtype in self._dtypes.items()}
        width = self.description.features
        if "indptr" in arrays:
            features: Features = Csr(arrays["indptr"], arrays["indices"], arrays["values"], width)
        else:
            features = arrays["dense"].reshape(-1, width)
        labels = arrays["labels"]
        if len(labels) != features.shape[0]:
            labels = labels.reshape(-1, info["label_columns"])
        self.rows = Rows(features, labels, arrays.get("weights"))
        if info["format"] == 1:  # which stored no checksums
            self.check_hash()
            self.checksums = np.concatenate([row_checksums(self.rows[at]) for at in self._spans()])
            return
        self.checksums = self._map(_CHECKSUMS, "uint64")
        sizes = {name: array.nbytes for name, array in arrays.items()}
        self._require(sizes == info["bytes"] and len(self.checksums) == len(self))
        self._check_id(info["sha256"])

    def _map(self, name: str, dtype: str) -> Array:
        with (self.folder / name).open("rb") as file:
            if not file.seek(0, os.SEEK_END):  # an empty file cannot be mapped
                return np.empty(0, dtype)
            self._maps.append(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        return np.frombuffer(self._maps[-1], dtype)

    def subset(self, rows: Array, scratch: Path) -> "Dataset":
        """A copy of these rows, in this order, in a new folder inside `scratch`."""
        with DatasetWriter(Path(mkdtemp(dir=scratch))) as writer:
            for piece in self.pieces(rows):
                writer.append(piece)
            return writer.finish(self.description)

    def check_sizes(self) -> None:
        """Reading past the end of a file that was cut short after it was mapped kills the process."""
        self._require(all(each.size() >= len(each) for each in self._maps))

    def check_rows(self) -> None:
        for _ in self.pieces():
            pass

    def check_hash(self) -> None:
        self._check_id({name: file_id(self.folder / name) for name in self._dtypes})

    def _check_id(self, digests: dict[str, str]) -> None:
        found = _content_id(self.description, self.nonzeros, self._dtypes, digests)
        self._require(found == self.id)

    def pieces(self, numbers: Array | None = None) -> Iterator[Rows]:
        """These rows or all, checked, in pieces of at most PIECE_BYTES or else of one row."""
        self.check_sizes()
        for span in self._spans(numbers):
            self.check_sizes()
            yield self.take(span if numbers is None else numbers[span])

    def _spans(self, numbers: Array | None = None) -> Iterator[slice]:
        features, count = self.rows.features, len(self if numbers is None else numbers)
        if isinstance(features, Csr):
            offsets, row_bytes = features.indptr, 24
            if numbers is not None:
                offsets = np.append(0, np.cumsum(offsets[1:][numbers] - offsets[numbers]))
        else:
            offsets, row_bytes = np.broadcast_to(0, count + 1), features[:1].nbytes + 16
        row_bytes += self.rows.labels[:1].nbytes - 8
        spans = [(0, count)]
        while spans:
            start, stop = spans.pop()
            size = (int(offsets[stop]) - int(offsets[start])) * 12 + (stop - start) * row_bytes
            if stop - start > 1 and size > PIECE_BYTES:
                middle = (start + stop) // 2
                spans += [(middle, stop), (start, middle)]
            else:
                yield slice(start, stop)


def file_id(path: Path) -> str:
    """The SHA-256 of its content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _content_id(
    description: Description, nonzeros: int, dtypes: dict[str, str], digests: dict[str, str]
) -> str:
    digest = hashlib.sha256(f"{description.to_json()}:{nonzeros}:".encode())
    for name, dtype in sorted(dtypes.items()):
        digest.update(f"{name}:{dtype}:".encode() + bytes.fromhex(digests[name]))
    return digest.hexdigest()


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
        self._bytes = self._nonzeros = self.rows = 0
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
            features = without_zeros(features)
            offsets = features.indptr[1 if self.rows else 0 :] + self._nonzeros
            self._write("indptr", offsets, "int64")
            indices = self._write("indices", features.indices, "int32")
            values = self._write("values", features.values, "float64")
            features = Csr(features.indptr, indices, values, features.width)
            self._nonzeros += len(features.values)
            self.width = max(self.width, int(features.indices.max(initial=-1)) + 1)
        else:
            features = self._write("dense", features, features.dtype.name)
            self._nonzeros += int(np.count_nonzero(features))
            self.width = features.shape[1]
        labels = self._write("labels", rows.labels + 0.0, "float64")  # + 0 turns -0.0 into 0.0
        weights = None if rows.weights is None else self._write("weights", rows.weights, "float64")
        self._write(_CHECKSUMS, row_checksums(Rows(features, labels, weights)), "uint64")
        self.rows += len(rows)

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
        if first_index and self._nonzeros:
            self._shift_indices(first_index)
        if description.label_names:
            if self._form[-1] != 1:
                raise InputError("labels of several columns cannot have names")
            labels, count = self._written("labels"), len(description.label_names)
            for start in range(0, self.rows, PIECE_BYTES):
                if not np.isin(labels[start : start + PIECE_BYTES], np.arange(count)).all():
                    raise InputError(f"with {count} label names, labels must be 0 to {count - 1}")
        dtypes = {name: each for name, each in self._dtypes.items() if name != _CHECKSUMS}
        digests = {name: self._hashes[name].hexdigest() for name in dtypes}
        info = {
            "format": FORMAT,
            "id": _content_id(description, self._nonzeros, dtypes, digests),
            "nonzeros": self._nonzeros,
            "label_columns": self._form[-1],
            "arrays": dtypes,
            "bytes": {name: (self._folder / name).stat().st_size for name in dtypes},
            "sha256": digests,
            "description": vars(description),
        }
        # Renamed into place, so that a reader never sees half of the file.
        (partial := self._folder / f".{INFO}").write_text(json.dumps(info))
        partial.replace(self._folder / INFO)
        return Dataset(self._folder)

    def _shift_indices(self, by: int) -> None:
        (indices := self._written("indices"))[:] -= by
        self._hashes["indices"] = hashlib.sha256(indices.data)
        indptr, checksums = self._written("indptr"), self._written(_CHECKSUMS)
        for start in range(0, self.rows, PIECE_BYTES):
            entries = np.diff(indptr[start : start + PIECE_BYTES + 1])
            checksums[start : start + PIECE_BYTES] -= (by * entries).astype(np.uint64)

    def _written(self, name: str) -> Array:
        return np.memmap(self._folder / name, self._dtypes[name], "r+")

    def _write(self, name: str, array: Array, dtype: str) -> Array:
        """Returns the array as it is stored."""
        if name not in self._files:
            self._files[name] = self.enter_context((self._folder / name).open("wb"))
            self._dtypes[name], self._hashes[name] = dtype, hashlib.sha256()
        stored = np.ascontiguousarray(array, dtype)
        self._files[name].write(data := stored.reshape(-1).data)
        self._hashes[name].update(data)
        return stored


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
