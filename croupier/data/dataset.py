"""A data set on disk: a folder of flat little-endian arrays, named by the hash of its content.

The client, the master and a worker's cache all use this one form. The hash is of the whole
values, though they are stored trimmed, so that rows have one id in every format.
"""

import hashlib
import json
import mmap
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from croupier.base.arrays import Array
from croupier.base.formats import check_format
from croupier.base.kernels import has_compiler
from croupier.data.gathering import gather
from croupier.data.rows import Csr, Features, Rows, as_sparse, offsets_of, row_checksums
from croupier.data.trimming import TrimmedCsr
from croupier.errors import DamagedUploadError

FORMAT = 3
INFO, CHECKSUMS, VALPTR = "info.json", "checksums", "valptr"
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

    @property
    def stored_bytes(self) -> int:
        features = self.rows.features
        saved = features.saved_bytes if isinstance(features, TrimmedCsr) else 0
        return self.rows.nbytes + self.checksums.nbytes - saved

    def take(self, rows: slice | Array) -> Rows:
        """These rows, if they match their checksums."""
        if isinstance(features := self.rows.features, TrimmedCsr):
            if isinstance(rows, np.ndarray) and rows.dtype == np.uint32 and self._has_kernel():
                return self._gather(features, rows)
            self._require(features.has_sound_offsets(rows))
        taken = self.rows[rows]
        self._require(row_checksums(taken).tobytes() == self.checksums[rows].tobytes())
        return taken

    def _has_kernel(self) -> bool:
        return has_compiler() and self.rows.labels.ndim == 1

    def _gather(self, features: TrimmedCsr, numbers: Array) -> Rows:
        labels, weights = self.rows.labels, self.rows.weights
        is_sound, indptr, indices, values, labels, own_weights = gather(
            features.indptr, features.indices, features.valptr, features.kept, labels,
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
            indptr, indices, kept = arrays["indptr"], arrays["indices"], arrays["values"]
            valptr = self._map(VALPTR, "int64") if len(kept) < len(indices) else indptr
            self._require(len(valptr) == len(indptr))
            features: Features = TrimmedCsr(indptr, indices, valptr, kept, width)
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
        self.checksums = self._map(CHECKSUMS, "uint64")
        sizes = {name: array.nbytes for name, array in arrays.items()}
        self._require(sizes == info["bytes"] and len(self.checksums) == len(self))
        self._check_id(info["sha256"])

    def _map(self, name: str, dtype: str) -> Array:
        with (self.folder / name).open("rb") as file:
            if not file.seek(0, os.SEEK_END):  # an empty file cannot be mapped
                return np.empty(0, dtype)
            self._maps.append(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        return np.frombuffer(self._maps[-1], dtype)

    def check_sizes(self) -> None:
        """Reading past the end of a file that was cut short after it was mapped kills the process."""
        self._require(all(each.size() >= len(each) for each in self._maps))

    def check_rows(self) -> None:
        for _ in self.pieces():
            pass

    def check_hash(self) -> None:
        self._check_id({name: self._digest(name) for name in self._dtypes})

    def _digest(self, name: str) -> str:
        features = self.rows.features
        is_trimmed = isinstance(features, TrimmedCsr) and features.valptr is not features.indptr
        if name != "values" or not is_trimmed:
            return file_id(self.folder / name)
        digest = hashlib.sha256()
        for piece in self.pieces():
            digest.update(as_sparse(piece.features).values.data)
        return digest.hexdigest()

    def _check_id(self, digests: dict[str, str]) -> None:
        found = content_id(self.description, self.nonzeros, self._dtypes, digests)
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
                offsets = offsets_of(offsets[1:][numbers] - offsets[numbers])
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


def content_id(
    description: Description, nonzeros: int, dtypes: dict[str, str], digests: dict[str, str]
) -> str:
    digest = hashlib.sha256(f"{description.to_json()}:{nonzeros}:".encode())
    for name, dtype in sorted(dtypes.items()):
        digest.update(f"{name}:{dtype}:".encode() + bytes.fromhex(digests[name]))
    return digest.hexdigest()
