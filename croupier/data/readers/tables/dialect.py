"""Works out from a CSV file's first lines where its table starts and how it is written."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice, pairwise

import numpy as np

from croupier.data.readers import files
from croupier.data.readers.tables import cells, names
from croupier.data.readers.tables.cells import DecimalMark
from croupier.errors import InputError

# In order of preference: commas also turn up in numbers and in prose.
_DELIMITERS = "\t;|,"
_HEAD_CHARACTERS, _HEAD_ROWS = 1 << 20, 200
_MARK_ROWS = 2000

_UNIT, _AMBIGUOUS = re.compile(cells.UNIT), re.compile(cells.AMBIGUOUS_NUMBER)
_POINT = re.compile(f"{cells.PLAIN_NUMBER}|{cells.grouped_number(',', '.')}")
_COMMA = re.compile(f"{cells.COMMA_NUMBER}|{cells.grouped_number('. ', ',')}")


@dataclass(frozen=True)
class Record:
    line: int
    last_line: int
    cells: list[str]


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    decimal_mark: DecimalMark
    header: list[str] | None
    width: int
    first_data_line: int
    title: str  # the first text that is skipped above the table, comments aside
    # The header's cells, where a row that repeats them cannot be data. Joined files have such rows.
    repeatable: list[str] | None = None


def records(
    lines: Iterable[str], delimiter: str, first_line: int = 1, blank_rows: bool = False
) -> Iterator[Record]:
    """The rows, but for blank ones. Slow: for a file's head, and to find a bad row's line."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    line = first_line
    try:
        for row in reader:
            last_line = first_line + reader.line_num - 1
            if any(texts := [cell.strip() for cell in row]) or (blank_rows and texts):
                yield Record(line, last_line, texts)
            line = last_line + 1
    except csv.Error:  # a cell past the module's size limit; what came before it must do
        return


def is_quoted_plainly(text: bytes, delimiter: str) -> bool:
    """Whether the quotes in these lines are all as RFC 4180 has them. It is far quicker than a regex."""
    data = np.frombuffer(text, np.uint8)
    quotes, may_adjoin = np.flatnonzero(data == ord('"')), np.zeros(256, bool)
    may_adjoin[list(f'{delimiter}\n"'.encode())] = True
    # What lies before the text is taken from its end, which is a line feed too.
    before, after = data.take(quotes[0::2] - 1), data.take(quotes[1::2] + 1)
    return len(before) == len(after) and bool(
        (may_adjoin.take(before) & may_adjoin.take(after)).all()
    )


def escape_bare_quotes(text: bytes, tabs: int, whole: bool = True) -> bytes:
    """For tab-separated text with so many tabs a row: quotes the cells that only start with a quote.

    Such text is mostly written with no quoting at all. A cell counts as quoted if it is well formed
    and, where it holds a tab, its line has a tab too many. Unless `whole`, more text is to come.
    """

    def escaped(match: re.Match[bytes]) -> bytes:
        if not (cell := match[2]):
            return match[0]
        start, quoted = match.start(2), match[3]
        line = text.rfind(b"\n", 0, start) + 1, text.find(b"\n", start)
        if quoted and text.count(b"\t", *line) > tabs:
            return match[0]
        cells = (_in_quotes(x) if x.lstrip()[:1] == b'"' else x for x in cell.split(b"\t"))
        return match[1] + b"\t".join(cells)

    if not tabs or b'"' not in text:
        return text
    unfinished = b"" if whole else rb'| *+"(?:[^"\t]++|"")*+\Z'
    sound = rb'(?:(?: *+"(?:[^"\t]++|"")*+" *+|(?! *")[^\t\n]*+)[\t\n]%b)*+' % unfinished
    return re.sub(rb'(%b)(( *+"(?:[^"\n]++|"")*+" *+(?=[\t\n]))|[^\t\n]*+)' % sound, escaped, text)


def escape_lines(text: bytes) -> bytes:
    """For tab-separated text of one column, where no tab can show that a quote is bare: a line is a cell."""
    bare = rb'(?m)^(?! *"(?:[^"\n]|"")*+" *$) *".*(?=\n)'
    return re.sub(bare, lambda line: _in_quotes(line[0]), text)


def _in_quotes(cell: bytes) -> bytes:
    return b'"%b"' % cell.replace(b'"', b'""')


def is_named_tsv(path: files.TextFile) -> bool:
    return ".tsv" in map(str.lower, path.path.suffixes)


def detect(path: files.TextFile, known: Collection[str] | None) -> Dialect:
    """`known` are the column names that a header would have. An empty file has no columns."""
    lines = [line + "\n" for line in files.head(path, _HEAD_CHARACTERS)]
    delimiters = _DELIMITERS
    if stated := re.fullmatch(r"sep=([\t;|,:])\n", lines[0]):
        delimiters, lines[0] = stated[1], "\n"
    tabs = Counter(line.count("\t") for line in lines[:_HEAD_ROWS]).most_common(1)[0][0]
    text = "".join(lines).encode()
    text = escape_lines(text) if not tabs and is_named_tsv(path) else escape_bare_quotes(text, tabs)
    tabbed = [f"{x}\n" for x in text.decode().split("\n")]
    trials = {
        each: list(islice(records(tabbed if each == "\t" else lines, each), _HEAD_ROWS))
        for each in delimiters
        if each == delimiters[0] or any(each in line for line in lines)
    }
    delimiter = max(trials, key=lambda each: _fit(trials[each], each))
    if not (rows := trials[delimiter]):
        return Dialect(",", ".", [], 0, 1, "")
    width = _usual_width(rows)[1]
    full = [row for row in rows if len(row.cells) == width]
    header = _header(full, known)
    first = header or full[0]
    above = [row for row in rows if row.line < first.line and not row.cells[0].startswith("#")]
    if above and header is None and len(above[-1].cells) > 1:
        raise InputError(
            f"{path}, line {above[-1].line}: {len(above[-1].cells)} cells, "
            f"where the rows below have {width}"
        )
    start = header.last_line + 1 if header else first.line
    while (
        not header and start > 1 and lines[start - 2].strip(" ") == delimiter * (width - 1) + "\n"
    ):
        start -= 1  # a row of missing cells
    lines = tabbed if delimiter == "\t" else lines
    mark = _decimal_mark(islice(records(lines[start - 1 :], delimiter), _MARK_ROWS), delimiter)
    title = next(filter(None, above[0].cells)) if above else ""
    if header is None:
        return Dialect(delimiter, mark, None, width, start, title)
    columns = [names.tidy(cell.removeprefix("# ")) for cell in header.cells]
    worded = width > 1 and not all(map(_is_number, filter(None, header.cells)))
    return Dialect(delimiter, mark, columns, width, start, title, header.cells if worded else None)


def _usual_width(rows: list[Record]) -> tuple[int, int]:
    """(how many rows have it, the width)."""
    uncommented = [row for row in rows if not row.cells[0].startswith("#")]
    widths = Counter(len(row.cells) for row in uncommented or rows)
    return max(((count, width) for width, count in widths.items()), default=(0, 1))


def _fit(rows: list[Record], delimiter: str) -> int:
    count, width = _usual_width(rows)
    if width == 1:
        return 0
    # Decimal commas split the rows of a lone column evenly, but not its name.
    split_fractions = delimiter == "," and width == 2 and len(rows[0].cells) == 1
    if split_fractions and all(_COMMA.match(",".join(row.cells)) for row in rows[1:]):
        return -1
    return count


def _is_number(cell: str) -> bool:
    bare = _UNIT.sub("", cell)
    return bool(_POINT.match(bare) or _COMMA.match(bare))


def _header(rows: list[Record], known: Collection[str] | None) -> Record | None:
    expected = {names.loose(name) for name in known or ()}
    most_filled = max(sum(map(bool, row.cells)) for row in rows)
    for place, row in enumerate(rows[:20]):
        words = [cell for cell in row.cells if cell and not _is_number(cell)]
        if 2 * len(expected & set(map(names.loose, words))) > min(len(expected), len(row.cells)):
            return row
        # A spreadsheet pads a title with empty cells, up to the table's width.
        if 2 * sum(map(bool, row.cells)) <= most_filled and (row.cells[0] or most_filled > 2):
            continue
        surely_none = known is not None and not known
        return row if _names_columns(row.cells, rows[place + 1 :], not surely_none) else None
    return None


def _names_columns(top: list[str], below: list[Record], by_default: bool) -> bool:
    """Whether the row `top` differs from those below it as a header does."""
    numbers = [cell for cell in top if _is_number(cell)]
    if len(numbers) > 2 and numbers == [str(position) for position in range(len(numbers))]:
        return True  # pandas names columns so
    words_over_numbers, recurs = 0, False
    for position, cell in enumerate(top):
        if cell not in cells.NO_NUMBER and not _is_number(cell):
            column = [row.cells[position] for row in below]
            filled = [each for each in column if each not in cells.NO_NUMBER]
            words_over_numbers += 2 * sum(map(_is_number, filled)) > len(filled)
            recurs = recurs or cell in column
    if words_over_numbers:
        # Years can name columns too.
        ascending = all((len(a), a) < (len(b), b) for a, b in pairwise(numbers))
        rising = ascending and all(map(str.isdecimal, numbers))
        return words_over_numbers > len(numbers) or (rising and not recurs)
    return by_default and not numbers and not recurs


def _decimal_mark(rows: Iterable[Record], delimiter: str) -> DecimalMark:
    marked: list[str] = []
    for cell in (cell for row in rows for cell in row.cells if "." in cell or "," in cell):
        marked.append(text := _UNIT.sub("", cell))
        if "." in text and _POINT.match(text) and not _AMBIGUOUS.match(text):
            return "."
    if any("," in x and _COMMA.match(x) and not _AMBIGUOUS.match(x) for x in marked):
        return ","
    # Semicolons are what spreadsheets write where the comma is the decimal mark.
    doubtful = delimiter == ";" or (delimiter != "," and any(map(_COMMA.match, marked)))
    return "" if doubtful else "."
