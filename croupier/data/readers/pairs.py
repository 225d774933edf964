"""A pair (X, y), in memory or in an `.npz` file, checked and handed out in pieces."""

import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from math import prod
from typing import Any

import numpy as np
from numpy.lib import format as npy

from croupier import limits
from croupier.base.arrays import Array
from croupier.base.wording import listed
from croupier.data.readers import files
from croupier.data.readers.labels import LabelCoder, check_label_shape
from croupier.data.readers.sources import Located
from croupier.data.rows import DENSE_DTYPES, Csr, Features, Rows
from croupier.data.splits import Holdout
from croupier.errors import InputError

PIECE_BYTES = 8 << 20
_LABEL_BYTES = 4096


class Pair:
    def __init__(self, source: Located, *, labelled: bool) -> None:
        self._name = name = source.name
        self.is_sparse = hasattr(source.features, "tocsr")
        self._x: Any = source.features
        self._y: Any = None
        if source.format == "npz":
            self._x, labels = _open_npz(source.paths[0])
            self._y = labels if labelled else None
        elif not self.is_sparse:
            self._x = self._as_array(source.features, "X")
        if labelled and source.labels is not None:
            self._y = self._as_array(source.labels, "y")
        shape, dtype = tuple(self._x.shape), self._x.dtype
        if len(shape) < 2 or (self.is_sparse and len(shape) > 2):
            raise InputError(f"{name}: X must be rows × features, but its shape is {shape}")
        if dtype.kind not in "biuf":
            raise InputError(f"{name}: X must hold real numbers; give text as a DataFrame or CSV")
        if 0 in shape:
            raise InputError(f"{name}: X is empty: its shape is {shape}")
        self.count = shape[0]
        self.row_shape: tuple[int, ...] = tuple(map(int, shape[1:]))
        limits.check(f"{name}: rows", self.count, limits.ROWS)
        limits.check(f"{name}: features", prod(self.row_shape), limits.FEATURES)
        if self.is_sparse:
            self._x = self._x.tocsr()
        row_bytes = 8 * (self._x.nnz // self.count + 1 if self.is_sparse else prod(self.row_shape))
        if labelled:
            self._check_labels()
            row_bytes += self._y.dtype.itemsize * self.label_columns
        self._piece_rows = max(1, PIECE_BYTES // row_bytes)

    def _as_array(self, values: Any, letter: str) -> Array:
        if np.ma.is_masked(values):  # NumPy would hand over whatever lies under the mask
            row = int(np.argwhere(np.atleast_1d(values.mask))[0, 0])
            raise self._row_error(row, f"of {letter} has a masked value; fill it or drop the row")
        try:
            array = np.asarray(values)
            if array.dtype.kind not in "OT":
                return array
            cells = array.ravel().tolist()
            texts = [isinstance(cell, str) for cell in cells]
            if not any(texts):
                return array.astype(np.float64)
        except (TypeError, ValueError) as error:
            fault = f"{letter} is not an array of numbers: {error}"
            raise InputError(f"{self._name}: {fault}") from None
        if letter == "y" and not all(texts):
            raise self._row_error(texts.index(False), "has a label that is missing or not text")
        return np.array(cells, str).reshape(array.shape)

    @property
    def label_columns(self) -> int:
        return int(self._y.shape[1]) if self._y is not None and len(self._y.shape) == 2 else 1

    @property
    def has_integer_labels(self) -> bool:
        return self._y.dtype.kind in "iu"

    def _check_labels(self) -> None:
        if self._y is None:
            raise InputError(f"{self._name}: there are no labels; give X and y as a pair, (X, y)")
        several = self.label_columns > 1 and self._y.dtype.kind in "biuf"
        check_label_shape(self._y.shape[: 1 if several else None], self.count, self._name)
        if self._y.dtype.kind not in "biufUS":
            raise InputError(f"{self._name}: y must hold numbers or text, not {self._y.dtype}")
        limits.check(f"{self._name}: bytes in a label", self._y.dtype.itemsize, _LABEL_BYTES)

    def label_names(self, holdout: Holdout) -> tuple[str, ...]:
        """The text labels of the training rows. Empty where labels are numbers."""
        names: set[str] = set()
        if self._y.dtype.kind in "US":
            for start, labels in self._labels():
                kept = labels[~holdout.held(start, len(labels))]
                names.update(np.unique(kept).tolist())
                limits.check(f"{self._name}: different text labels", len(names), limits.CLASSES)
        return tuple(sorted(names))

    def pieces(self, coder: LabelCoder) -> Iterator[Rows]:
        for (start, labels), run in zip(self._labels(), self._runs(self._x), strict=True):
            features: Features
            if self.is_sparse:
                features = Csr.from_scipy(run)
                faulty = features.row_of_each_entry()[~np.isfinite(features.values)]
            else:
                exact = (name for name in DENSE_DTYPES if np.can_cast(run.dtype, name))
                features = run.reshape(len(run), -1).astype(next(exact, "float64"), copy=False)
                faulty = np.flatnonzero(~np.isfinite(features).all(axis=1))
            if len(faulty):
                raise self._row_error(start + int(faulty[0]), "of X holds NaN or infinity")
            yield Rows(features, labels if self._y is None else coder.encode(labels))

    def _runs(self, array: Any) -> Iterator[Any]:
        if isinstance(array, _NpzArray):
            return array.runs(self._piece_rows)
        starts = range(0, self.count, self._piece_rows)
        return (array[start : start + self._piece_rows] for start in starts)

    def _labels(self) -> Iterator[tuple[int, Array]]:
        source = np.broadcast_to(0.0, self.count) if self._y is None else self._y
        for piece, run in enumerate(self._runs(source)):
            start, labels = piece * self._piece_rows, run.reshape(len(run), -1)
            labels = labels if self.label_columns > 1 else labels.flatten()
            if labels.dtype.kind == "S":
                labels = np.strings.decode(labels, "utf-8", "backslashreplace")
            if labels.dtype.kind == "f" and len(faulty := np.nonzero(~np.isfinite(labels))[0]):
                raise self._row_error(start + int(faulty[0]), "of y is NaN or infinite")
            yield start, labels

    def _row_error(self, row: int, fault: str) -> InputError:
        return InputError(f"{self._name}: row {row} (counted from 0) {fault}")


@contextmanager
def _archive(path: files.File) -> Iterator[zipfile.ZipFile]:
    try:
        with files.errors_about(path), zipfile.ZipFile(path) as archive:
            yield archive
    except (zipfile.BadZipFile, RuntimeError) as error:  # the latter: encrypted, or an odd codec
        raise InputError(f"{path}: cut short, or not an .npz file ({error})") from None


class _NpzArray:
    """An array in an `.npz` file, read some rows at a time. Nothing is ever unpickled."""

    def __init__(self, path: files.File, name: str) -> None:
        self._path, self._member = path, name + ".npy"
        with _archive(path) as archive, archive.open(self._member) as file:
            try:
                is_first_version = npy.read_magic(file) == (1, 0)
                read = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
                self.shape, self._by_column, self.dtype = read(file)
            except ValueError as error:
                raise InputError(f"{path}: {self._member} is damaged ({error})") from None
            self._header_bytes = file.tell()
            stored_bytes = archive.getinfo(self._member).file_size - self._header_bytes
        if self.dtype.hasobject:
            raise InputError(
                f"{path}: {name} holds pickled Python objects, which are never loaded; "
                "save it as numbers or text, with astype(float) or astype(str)"
            )
        stated_bytes = prod(self.shape) * self.dtype.itemsize
        limits.check(f"{path}: bytes of {name} once unpacked", stated_bytes, limits.DATASET_BYTES)
        if stated_bytes != stored_bytes or min(self.shape, default=0) < 0:
            raise InputError(f"{path}: {name} is damaged: its size does not match its shape")

    def runs(self, rows: int) -> Iterator[Array]:
        count, row_shape = self.shape[0], self.shape[1:]
        with _archive(self._path) as archive, archive.open(self._member) as file:
            file.read(self._header_bytes)
            if self._by_column:  # no row is whole until the end, so the array goes to disk first
                with tempfile.TemporaryFile() as copy:
                    shutil.copyfileobj(file, copy)
                    copy.flush()
                    whole = np.memmap(copy, self.dtype, "r", shape=self.shape, order="F")
                    yield from (np.array(whole[at : at + rows]) for at in range(0, count, rows))
                return
            for start in range(0, count, rows):
                shape = (min(rows, count - start), *row_shape)
                data = file.read(size := prod(shape) * self.dtype.itemsize)
                if len(data) < size:
                    raise EOFError
                yield np.frombuffer(data, self.dtype).reshape(shape)


def _open_npz(path: files.File) -> tuple[_NpzArray, _NpzArray | None]:
    """X, and y if it is there."""
    with _archive(path) as archive:
        names = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
    if not names:
        raise InputError(f"{path}: a zip archive or workbook; unpack it, or save the sheet as CSV")
    if "X" not in names:
        raise InputError(f"{path}: needs arrays named X and y, but holds {listed(names)}")
    return _NpzArray(path, "X"), _NpzArray(path, "y") if "y" in names else None
