"""A CSV or TSV file as batches of text cells. Arrow parses it, a block of whole rows at a time."""

import io
import re
from codecs import BOM_UTF8
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from croupier.base.threads import parallel_map
from croupier.base.wording import counted, quoted
from croupier.data.readers import files
from croupier.data.readers.tables import dialect
from croupier.data.readers.tables.cells import Batch
from croupier.errors import InputError

# Each column of a batch costs some calls, so wide tables need large batches.
BATCH_BYTES = 8 << 20
_RUN_BYTES, _RUN_BYTES_A_COLUMN = 1 << 18, 1 << 12
_TOTALS = pa.array(
    [f"{kind}total{s}" for kind in ("", "grand ", "sub") for s in ("", "s")]
    + ["sum", "summe", "gesamt", "totale", "totaal"]
)
_FIGURE_OR_BLANK = re.compile(r"[-+\d.,eE\s]*")


@dataclass(frozen=True)
class _Block:
    lines: range
    rows: Any  # a pyarrow.Table, in one chunk
    # The rows that were skipped.
    blank_rows: int
    headers: int
    totals: list[int]


class DelimitedFile:
    def __init__(
        self, path: files.TextFile, known: Collection[str] | None, blank_rows: bool
    ) -> None:
        self._path, self.name, self._keeps_blank_rows = path, str(path), blank_rows
        self._dialect = found = dialect.detect(path, known)
        self._positions = [str(position) for position in range(found.width)]
        self.has_header = found.header is not None
        self.columns = self._positions if found.header is None else found.header
        self.notes = []
        if found.title:
            self.notes.append(f"{path}: skipped the text above the table, {quoted(found.title)}.")
        if found.decimal_mark == ",":
            self.notes.append(f"{path}: numbers are read with a decimal comma.")
        self._own_notes = len(self.notes)
        delimiter = re.escape(found.delimiter).encode()
        at_start = rb"(?<![^%b\n])" % delimiter
        in_quotes = rb'"(?:[^"]++|"")*+"'
        # A quote opens a cell only at the cell's start. One that spans lines must close at the
        # cell's end, or a stray quote would silently merge rows.
        cell = rb'(?: *+(?:%b *+(?=[%b\n])|"[^"\n]*+"[^%b\n]*+)|(?! *")[^%b\n]*+)'
        cell %= (in_quotes, delimiter, delimiter, delimiter)
        self._whole_rows = re.compile(rb"(?:%b(?:%b%b)*+\n)*+" % (cell, delimiter, cell))
        self._spaced_quotes = re.compile(rb"%b *+(%b)" % (at_start, in_quotes))

    def batches(self, positions: Sequence[int]) -> Iterator[Batch]:
        blank_rows = headers = totals = data_rows = 0
        last_total = None
        for block in parallel_map(self._parse_block, self._blocks()):
            blank_rows, headers = blank_rows + block.blank_rows, headers + block.headers
            if len(rows := block.rows):
                data_rows += len(rows)
                totals += len(block.totals)
                where = partial(self._where, block.lines, len(rows))
                is_total = len(rows) - 1 in block.totals and _ends_in_figures(rows)
                last_total = partial(where, len(rows) - 1) if is_total else None
                columns = [rows.column(position).chunk(0) for position in positions]
                yield Batch(columns, where, self._dialect.decimal_mark)
        # On several rows the word is a category, and a total needs two rows to add up.
        if last_total and totals == 1 and data_rows > 2:
            raise InputError(
                f"{last_total()}: the last row looks like a row of totals. Delete it or, if it is "
                "data, move it up"
            )
        self.notes[self._own_notes :] = [
            f"{self._path}: skipped {counted(count, 'row')} {kind}."
            for count, kind in ((blank_rows, "with no values"), (headers, "repeating the header"))
            if count
        ]

    def _blocks(self) -> Iterator[tuple[range, bytes]]:
        """(lines, whole rows), from the first data row on."""
        line, pending = self._dialect.first_data_line, b""
        for first_line, block in files.blocks(self._path, BATCH_BYTES):
            if first_line < line:
                block = block.split(b"\n", line - first_line)[-1]
            pending += block
            if 2 * len(pending) >= BATCH_BYTES:
                end = self._end_of_whole_rows(pending := self._escaped(pending, whole=False))
                if end == 0 and len(pending) > files.LINE_CHARACTERS:
                    break
                if end:
                    rows, pending = pending[:end], pending[end:]
                    yield range(line, line := line + files.count_lines(rows)), rows
        pending = self._escaped(pending, whole=True)
        if (end := self._end_of_whole_rows(pending)) < len(pending):
            line += pending.count(b"\n", 0, end)
            raise InputError(f"{self._path}, line {line}: a quote opens a cell and is not closed")
        if pending:
            yield range(line, line + files.count_lines(pending)), pending

    def _escaped(self, text: bytes, whole: bool) -> bytes:
        if self._dialect.width == 1 and dialect.is_named_tsv(self._path):
            return dialect.escape_lines(text)
        tabs = self._dialect.width - 1 if self._dialect.delimiter == "\t" else 0
        return dialect.escape_bare_quotes(text, tabs, whole)

    def _end_of_whole_rows(self, text: bytes) -> int:
        if b'"' not in text or dialect.is_quoted_plainly(text, self._dialect.delimiter):
            return len(text)
        whole = self._whole_rows.match(text)
        return whole.end() if whole else 0

    def _parse_block(self, block: tuple[range, bytes]) -> _Block:
        lines, text = block[0], _without_boms(block[1])
        # `""` is how a lone column's missing cell is written.
        skips_blank = self._dialect.width > 1 and not self._keeps_blank_rows
        table = self._parse(text, lines.start).combine_chunks()
        filled = _without(table, [""] * self._dialect.width if skips_blank else None)
        rows = _without(filled, self._dialect.repeatable)
        skipped = len(table) - len(filled), len(filled) - len(rows)
        return _Block(lines, rows, *skipped, _totals(rows))

    def _parse(self, text: bytes, first_line: int) -> Any:
        delimiter, faulty = self._dialect.delimiter, []

        def on_wrong_width(row: Any) -> str:
            if row.text.strip(delimiter + ' \t"') and not row.text.lstrip().startswith("#"):
                faulty.append(row.actual_columns)
                return "error"
            return "skip"

        has_quotes = b'"' in text
        tight = self._spaced_quotes.sub(rb"\1", text) if has_quotes and b' "' in text else text
        parse = arrow_csv.ParseOptions(
            delimiter=delimiter, newlines_in_values=has_quotes, invalid_row_handler=on_wrong_width
        )
        # In a file of one column, an empty line is a missing cell.
        parse.ignore_empty_lines = self._dialect.width > 1 or not self._keeps_blank_rows
        as_text = dict.fromkeys(self._positions, pa.string())
        convert = arrow_csv.ConvertOptions(column_types=as_text, check_utf8=False)
        # Short runs stay in the processor's cache, and halve the time. Arrow refuses a row that is longer.
        for run_bytes in max(_RUN_BYTES, _RUN_BYTES_A_COLUMN * self._dialect.width), len(tight) + 1:
            read = arrow_csv.ReadOptions(
                use_threads=False, block_size=run_bytes, column_names=self._positions
            )
            try:
                return arrow_csv.read_csv(pa.BufferReader(tight), read, parse, convert)
            except pa.ArrowInvalid as error:
                fault = error
        if not faulty:
            raise InputError(f"{self._path}, from line {first_line}: {fault}")
        rows = (row for row in self._records(text, first_line) if len(row.cells) == faulty[0])
        lines = (row.line for row in rows if not row.cells[0].startswith("#"))
        raise InputError(
            f"{self._path}, line {next(lines, first_line)}: {counted(faulty[0], 'cell')}, "
            f"where the other rows have {self._dialect.width}"
        )

    def _records(self, text: bytes, first_line: int) -> Iterator[dialect.Record]:
        lines = map(bytes.decode, io.BytesIO(text))
        return dialect.records(lines, self._dialect.delimiter, first_line, self._keeps_blank_rows)

    def _where(self, own_lines: range, rows: int, row: int) -> str:
        """For a block with so many rows. It may read the file again, so that no batch need keep its text."""
        if rows == len(own_lines):
            return f"{self._path}, line {own_lines[row]}"
        text = _without_boms(next(each for lines, each in self._blocks() if lines == own_lines))
        first_line = own_lines.start
        width, header = self._dialect.width, self._dialect.repeatable
        records = self._records(text, first_line)
        lines = (each.line for each in records if len(each.cells) == width and each.cells != header)
        return f"{self._path}, line {next(islice(lines, row, None), first_line)}"


def _without_boms(text: bytes) -> bytes:
    """Files that were joined end to end keep theirs."""
    if BOM_UTF8[:1] not in text:  # one byte is found far sooner than four
        return text
    return text.removeprefix(BOM_UTF8).replace(b"\n" + BOM_UTF8, b"\n")


def _totals(rows: Any) -> list[int]:
    """The rows whose first cell is a word such as Total."""
    bare = pc.ascii_lower(pc.utf8_trim(rows.column(0), " \t\r\n\f:"))
    return list(np.flatnonzero(pc.is_in(bare, _TOTALS).to_numpy()))


def _ends_in_figures(table: Any) -> bool:
    """Whether the last row, past its first cell, holds numbers and nothing else."""
    cells = [column[-1].as_py() for column in table.columns[1:]]
    return any(map(str.strip, cells)) and all(map(_FIGURE_OR_BLANK.fullmatch, cells))


def _without(table: Any, cells: Sequence[str] | None) -> Any:
    """Drops the rows that hold just these cells."""
    if cells is None:
        return table
    same = pa.scalar(True)
    for position, cell in enumerate(cells):
        same = pc.and_(same, pc.equal(pc.utf8_trim_whitespace(table.column(position)), cell))
        if not pc.any(same).as_py():
            return table
    return table.filter(pc.invert(same))
