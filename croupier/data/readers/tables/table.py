"""One or more parts read as one table, with their columns lined up by name."""

from collections.abc import Iterator, Sequence
from itertools import chain

from croupier.base.wording import counted, listed
from croupier.data.readers.sources import Located
from croupier.data.readers.storing import no_rows
from croupier.data.readers.tables import names
from croupier.data.readers.tables.cells import Batch
from croupier.data.readers.tables.delimited import DelimitedFile
from croupier.data.readers.tables.encoding import Encoding
from croupier.data.readers.tables.partitions import Partitioned, with_partitions
from croupier.data.readers.tables.typed import DeltaTable, Frame, ParquetFile
from croupier.data.reading import Notify
from croupier.errors import InputError

_NOTED_PARTS = 3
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

    def later_columns(self) -> list[str]:
        """The columns that the first part lacks, and that are therefore not read."""
        named = [part for part in self._parts if part.has_header and self.has_header]
        wider = [part.columns for part in named if len(part.columns) > len(self.columns)]
        return [name for name in dict.fromkeys(chain(*wider)) if name and name not in self.columns]

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        # All parts are checked first, so that a fault in the last does not wait for the others.
        plans = [self._positions(part, columns) for part in self._parts]
        for part, positions in zip(self._parts, plans, strict=True):
            yield from part.batches(positions)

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
