"""Keeps a table's batches from its survey for its encoder, so that it is parsed once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa

from croupier.data.readers.tables.cells import Batch

_BYTES_IN_MEMORY = 64 << 20


@dataclass(frozen=True)
class _Kept:
    batch: Batch
    file: Path | None  # which then holds its columns


class Spool:
    def __init__(self, columns: Sequence[str], folder: Path | None) -> None:
        """What outgrows memory goes to `folder`. Without one, such a table is not kept."""
        self.columns, self._folder = columns, folder
        self.is_full = False  # whether it holds the whole table
        self._kept: list[_Kept] = []

    def fill(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        self._kept, size = [], 0
        for batch in batches:
            size += batch.nbytes
            if size <= _BYTES_IN_MEMORY:
                self._kept.append(_Kept(batch, None))
            elif self._folder:
                self._folder.mkdir(parents=True, exist_ok=True)
                _write(batch, file := self._folder / f"{len(self._kept)}.arrow")
                self._kept.append(_Kept(replace(batch, columns=()), file))
            else:
                self._kept.clear()
            yield batch
        self.is_full = size <= _BYTES_IN_MEMORY or self._folder is not None

    def drain(self) -> Iterator[Batch]:
        """Each file goes as it is read, so that the rows made of it can take its place on the disk."""
        self.is_full = False
        while self._kept:
            kept = self._kept.pop(0)
            yield replace(kept.batch, columns=_take(kept.file)) if kept.file else kept.batch


def _write(batch: Batch, file: Path) -> None:
    table = pa.record_batch(list(batch.columns), [""] * len(batch.columns))
    with pa.OSFile(bytes(file), "wb") as sink, pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_batch(table)


def _take(file: Path) -> list[pa.Array]:
    with pa.memory_map(bytes(file)) as source:
        columns: list[pa.Array] = pa.ipc.open_stream(source).read_next_batch().columns
    file.unlink()
    return columns
