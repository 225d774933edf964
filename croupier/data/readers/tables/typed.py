"""Parquet files, Delta Lake tables and in-memory frames, as batches of plain numbers or text."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import count
from typing import Any

import numpy as np
import pyarrow as pa

from croupier.base.wording import quoted
from croupier.data.readers import files
from croupier.data.readers.hashing import text_buffers
from croupier.data.readers.labels import check_label_shape
from croupier.data.readers.lakehouse import Snapshot
from croupier.data.readers.tables import names
from croupier.data.readers.tables.cells import Batch, Column
from croupier.errors import InputError

BATCH_ROWS = 1 << 16
_BATCH_CELLS = 1 << 21


def _batch_rows(columns: int) -> int:
    return min(BATCH_ROWS, max(64, _BATCH_CELLS // columns))


def _where(source: str, first_row: int, row: int) -> str:
    return f"{source}, row {first_row + row} (counted from 0)"


def _plain(column: Column, name: str, source: str) -> Column:
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    kind, types = column.type, pa.types
    try:
        if types.is_dictionary(kind):
            return _plain(column.dictionary, name, source).take(column.indices)
        if types.is_integer(kind) or types.is_boolean(kind):
            return column
        if types.is_floating(kind) or types.is_null(kind):
            return column.cast(pa.float64())
        if types.is_duration(kind):
            return column.cast(pa.int64())
        text = column.cast(pa.string())
        if text_buffers(text)[1].max(initial=0) >= 0x80:
            text.validate(full=True)  # Parquet's reader does not check that text is UTF-8
        return text.cast(pa.float64()) if types.is_decimal(kind) else text
    except pa.ArrowException:
        raise InputError(
            f"{source}: the column {quoted(name)} holds {kind}, which is neither numbers nor "
            "UTF-8 text; leave it out with --ignore"
        ) from None


class _ArrowPart(ABC):
    has_header = True
    notes = ()

    def __init__(self, name: str, fields: list[str]) -> None:
        self.name, self._fields = name, fields
        self.columns = [names.tidy(field) for field in fields]

    @abstractmethod
    def _read(self, fields: list[str], size: int) -> Iterator[Any]: ...

    def batches(self, positions: Sequence[int]) -> Iterator[Batch]:
        fields, first_row = [self._fields[position] for position in positions], 0
        for batch in filter(len, self._read(fields, _batch_rows(len(fields)))):
            columns = [_plain(batch.column(field), field, self.name) for field in fields]
            yield Batch(columns, partial(_where, self.name, first_row))
            first_row += len(batch)


class ParquetFile(_ArrowPart):
    def __init__(self, path: files.File) -> None:
        self._path = path
        with self._opened() as file:
            super().__init__(str(path), file.schema_arrow.names)
        # pandas stores a frame's index as a column.
        self.columns = [re.sub(r"^__index_level_\d+__$", "", name) for name in self.columns]

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        from pyarrow import parquet

        try:
            # Without a buffer size, Arrow reads a row group's columns whole.
            with (
                files.errors_about(self._path),
                pa.OSFile(os.fsencode(self._path)) as raw,  # which Arrow reads without the GIL
                parquet.ParquetFile(raw, buffer_size=1 << 18, pre_buffer=False) as file,
            ):
                yield file
        except (pa.ArrowException, UnicodeDecodeError) as error:
            raise InputError(f"{self._path}: cut short, or not Parquet ({error})") from None

    def _read(self, fields: list[str], size: int) -> Iterator[Any]:
        with self._opened() as file:
            for group in range(file.num_row_groups):
                yield from file.iter_batches(size, [group], fields)


class DeltaTable(_ArrowPart):
    """Its live rows, with its partition columns, and its files in name order."""

    def __init__(self, name: str, snapshot: Snapshot) -> None:
        self._snapshot, self._schema = snapshot, snapshot.rows.schema
        super().__init__(name, self._schema.names)
        self._files = sorted(snapshot.rows.get_fragments(), key=lambda file: file.path)

    def _read(self, fields: list[str], size: int) -> Iterator[Any]:
        for file in self._files:
            try:
                yield from file.to_batches(self._schema, fields, batch_size=size, use_threads=False)
            except (OSError, pa.ArrowException) as error:
                fault = f"its file {file.path} is unreadable ({error})"
                raise InputError(f"{self.name}: {fault}") from None


class Frame:
    """A pandas frame, anything with Arrow's stream interface, or a bare 2-D array."""

    notes = ()

    def __init__(self, name: str, frame: Any, labels: Any, label_name: str | None) -> None:
        self.name = name
        self.has_header = hasattr(frame, "iloc") or hasattr(frame, "__arrow_c_stream__")
        try:
            headings, self._values = self._split(frame)
        except (TypeError, ValueError) as error:
            raise InputError(f"{name}: not a table of rows and columns ({error})") from None
        self.columns = [names.tidy(heading) for heading in headings]
        self._count = len(self._values[0]) if self._values else 0
        self.label: str | None = None
        if labels is not None:
            values = np.asarray(labels)
            check_label_shape(values.shape, self._count, name)
            unused = next(x for n in count() if (x := "label" + "_" * n) not in self.columns)
            self.label = label_name or names.tidy(getattr(labels, "name", None) or unused)
            if self.label in self.columns:
                raise InputError(f"{name}: X holds the label {quoted(self.label)} too; drop it")
            self.columns.append(self.label)
            self._values.append(labels if getattr(labels, "ndim", 0) == 1 else values.ravel())

    def _split(self, frame: Any) -> tuple[Sequence[object], list[Any]]:
        if not self.has_header:
            array = frame if isinstance(frame, np.ndarray) else np.array(frame, object)
            _, width = array.shape
            return range(width), list(array.T)
        if hasattr(frame, "iloc"):
            _, width = frame.shape
            return frame.columns, [frame.iloc[:, position] for position in range(width)]
        table = pa.table(frame)
        return table.column_names, table.columns

    def batches(self, positions: Sequence[int]) -> Iterator[Batch]:
        whole = [(_as_arrow(self._values[at]), self.columns[at]) for at in positions]
        size = _batch_rows(len(positions))
        for start in range(0, self._count, size):
            columns = [_plain(each[start : start + size], name, self.name) for each, name in whole]
            yield Batch(columns, partial(_where, self.name, start))


def _as_arrow(values: Any) -> Column:
    if isinstance(values, pa.ChunkedArray):
        return values
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, TypeError, OverflowError):  # numbers and text in one column
        return pa.array([None if each is None else str(each) for each in values], pa.string())
