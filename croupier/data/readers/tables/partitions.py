"""Folders such as day=7, as Spark and Hive write them, read as columns after the files' own."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from croupier.data.readers.files import File
from croupier.data.readers.sources import Located
from croupier.data.readers.tables import names
from croupier.data.readers.tables.cells import Batch
from croupier.data.readers.tables.delimited import DelimitedFile
from croupier.data.readers.tables.encoding import Encoding
from croupier.data.readers.tables.typed import ParquetFile

TableFile = DelimitedFile | ParquetFile

_MISSING = "__HIVE_DEFAULT_PARTITION__"
# Only what is written back the same, so that 007 stays a code.
_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,17}")


class Partitioned:
    """A file, and the cells that its folders give every row."""

    has_header = True

    def __init__(self, file: TableFile, cells: dict[str, Any]) -> None:
        self._file, self.cells = file, cells
        self.name, self.columns = file.name, [*file.columns, *cells]

    @property
    def notes(self) -> Sequence[str]:
        return self._file.notes

    def batches(self, positions: Sequence[int]) -> Iterator[Batch]:
        # One column is read in any case, to count the rows by.
        own = [at for at in positions if at < len(self._file.columns)] or [0]
        for batch in self._file.batches(own):
            read = dict(zip(own, batch.columns, strict=True))
            columns = [
                read[at] if at in read else pa.repeat(self.cells[self.columns[at]], len(batch))
                for at in positions
            ]
            yield replace(batch, columns=columns)


def with_partitions(
    source: Located, files: Sequence[TableFile], like: Encoding | None
) -> Sequence[TableFile | Partitioned]:
    """A key becomes a column if every part has it. A file's own column of that name wins.

    Without a header, columns go by position, and one more would shift them.
    """
    filled = [(x, path) for x, path in zip(files, source.paths, strict=True) if x.columns]
    named = all(file.has_header for file, _ in filled) and (like is None or like.has_header)
    if source.depth is None or not (filled and named):
        return files
    found = [_folder_cells(path, source.depth, like) for _, path in filled]
    keys = [key for key in found[0] if all(key in each for each in found)]
    if not keys:
        return files
    typed = source.format != "CSV"
    columns = {key: _column([each[key] for each in found], typed) for key in keys}
    parts = []
    for at, (file, _) in enumerate(filled):
        own = set(map(names.loose, file.columns))
        cells = {key: columns[key][at] for key in keys if names.loose(key) not in own}
        parts.append(Partitioned(file, cells))
    return parts


def _folder_cells(path: File, depth: int, like: Encoding | None) -> dict[str, str]:
    """Folders that the user typed count only if the model has that column, as to predict for one day."""
    typed_too = _pairs((path.absolute() if isinstance(path, Path) else path).parts[:-1])
    known = set(map(names.loose, like.columns)) if like else set()
    cells = {key: text for key, text in typed_too.items() if names.loose(key) in known}
    return cells | _pairs(path.parts[depth:-1])


def _pairs(folders: Sequence[str]) -> dict[str, str]:
    split = (folder.partition("=") for folder in folders)
    return {
        names.tidy(_decoded(key)): "" if text == _MISSING else _decoded(text)
        for key, equals, text in split
        if equals and key.strip()
    }


def _decoded(text: str) -> str:
    """A folder's name may have bytes that are not UTF-8, which Arrow would refuse."""
    return unquote(text.encode(errors="replace").decode())


def _column(texts: list[str], typed: bool) -> Any:
    """As the column would have been in a file of that format."""
    if not typed:
        return pa.array(texts, pa.string())
    if all(map(_WHOLE.fullmatch, filter(None, texts))):
        return pa.array([int(text) if text else None for text in texts], pa.int64())
    return pa.array([text or None for text in texts], pa.string())
