"""What every kind of table file gives the rest of the reader."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

Column = Any  # a pyarrow.Array
# What a file's text uses as its decimal mark. "" where nothing in it tells.
DecimalMark = Literal[".", ",", ""]


@dataclass(frozen=True)
class Cell:
    text: str
    where: str


@dataclass(frozen=True)
class Batch:
    columns: Sequence[Column]
    # A row's place as a message gives it. May be slow.
    where: Callable[[int], str]
    decimal_mark: DecimalMark = "."

    def __len__(self) -> int:
        return len(self.columns[0])

    def cell(self, column: Column, row: int) -> Cell:
        value = column[row].as_py()
        return Cell("" if value is None else str(value).strip(), self.where(row))


class Part(Protocol):
    name: str
    # "" for a column with no name. Without a header, the positions: "0", "1", …
    columns: list[str]
    has_header: bool
    # Whether the format says which columns are text, as CSV does not.
    is_typed: bool
    # Sentences for the user on how the part was read.
    notes: list[str]

    def batches(self, positions: Sequence[int]) -> Iterator[Batch]: ...
