"""One or more parts read as one table, with their columns lined up by name."""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from croupier.base.threads import read_ahead
from croupier.base.wording import counted, listed
from croupier.data.readers.sources import Located
from croupier.data.readers.storing import no_rows
from croupier.data.readers.tables import names
from croupier.data.readers.tables.cells import Batch, joined
from croupier.data.readers.tables.delimited import DelimitedFile
from croupier.data.readers.tables.encoding import Encoding
from croupier.data.readers.tables.partitions import Partitioned, with_partitions
from croupier.data.readers.tables.spool import Spool
from croupier.data.readers.tables.typed import DeltaTable, Frame, ParquetFile
from croupier.data.reading import Notify
from croupier.errors import InputError

_NOTED_PARTS = 3
# A batch costs some calls for each column, so those of small parts and of wide tables are joined.
ENOUGH_BYTES, _COLUMNS_IN_THEM = 2 << 20, 1000
# A part's `columns` have "" for no name. Without a header, they are the positions: "0", "1", …
# Its `notes` are sentences for the user on how it was read.
Part = DelimitedFile | ParquetFile | DeltaTable | Frame | Partitioned


class Table:
    """Has the columns of its first part. Can be read any number of times."""

    def __init__(
        self, source: Located, like: Encoding | None = None, blank_rows: bool = False
    ) -> None:
        """`like` is the model's encoding, if there is a model. `blank_rows` keeps rows with no values."""
        if source.format in ("LIBSVM", "npz"):
            raise InputError(
                f"{source.name}: {source.format} data, but the training data was a table; "
                "give CSV, Parquet or a DataFrame with its columns"
            )
        self.name = source.name
        # The column that a pair's y became.
        self.paired_label: str | None = None
        parts: list[Part] = []
        if source.format == "Parquet":
            parts += with_partitions(source, list(map(ParquetFile, source.paths)), like)
        elif source.format == "Delta Lake":
            parts.append(DeltaTable(source.name, source.features))
        elif source.format == "CSV":
            known = None if like is None else like.columns if like.has_header else ()
            texts = []
            for file in source.text_files:
                texts.append(part := DelimitedFile(file, known, blank_rows))
                if known is None and part.columns:
                    known = part.columns if part.has_header else ()
            parts += with_partitions(source, texts, like)
        else:
            label = like.label if like else None
            parts.append(frame := Frame(source.name, source.features, source.labels, label))
            self.paired_label = frame.label
        self._parts = [part for part in parts if part.columns]
        if not self._parts:
            raise no_rows(self.name)
        first = self._parts[0]
        self.columns, self.has_header = first.columns, first.has_header
        # The last of `columns`, which are in the folders' names and not in the files.
        self.from_folders = list(first.cells) if isinstance(first, Partitioned) else []
        self.is_typed = source.format != "CSV"  # whether the format says which columns are text
        self._spool: Spool | None = None

    def later_columns(self) -> list[str]:
        """The columns that the first part lacks, and that are therefore not read."""
        named = [part for part in self._parts if part.has_header and self.has_header]
        wider = [part.columns for part in named if len(part.columns) > len(self.columns)]
        return [name for name in dict.fromkeys(chain(*wider)) if name and name not in self.columns]

    def keep(self, columns: Sequence[str], folder: Path) -> None:
        """The next whole reading keeps these columns for the one after it."""
        # A large table with types is read again as quickly as it would be written.
        self._spool = Spool(columns, None if self.is_typed else folder)

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        if not (spool := self._spool):
            return read_ahead(self._read(columns))
        places = {name: at for at, name in enumerate(spool.columns)}
        if spool.is_full:
            batches, self._spool = spool.drain(), None
        else:
            batches = spool.fill(read_ahead(self._read(spool.columns)))
        return (replace(x, columns=[x.columns[places[name]] for name in columns]) for x in batches)

    def _read(self, columns: Sequence[str]) -> Generator[Batch, None, None]:
        # All parts are checked first, so that a fault in the last does not wait for the others.
        plans = [part.batches(self._positions(part, columns)) for part in self._parts]
        yield from joined(
            chain.from_iterable(plans), ENOUGH_BYTES * max(1, len(columns) / _COLUMNS_IN_THEM)
        )

    def _positions(self, part: Part, columns: Sequence[str]) -> list[int]:
        offered = part.columns
        if not (part.has_header and self.has_header):
            if len(offered) != len(self.columns):
                raise InputError(
                    f"{part.name}: {counted(len(offered), 'column')}, "
                    f"where {self._parts[0].name} has {len(self.columns)}"
                )
            offered = self.columns
        found = names.positions(columns, offered, part.name)
        if absent := [name for name, at in zip(columns, found, strict=True) if at is None]:
            raise InputError(f"{part.name}: lacks {listed(absent)}, which the first part has")
        return [at for at in found if at is not None]

    def report(self, notify: Notify) -> None:
        noted = [part for part in self._parts if part.notes]
        for part in noted[:_NOTED_PARTS]:
            for note in part.notes:
                notify(note)
        if more := len(noted[_NOTED_PARTS:]):
            notify(f"{self.name}: there are such notes on {counted(more, 'more part')}.")
