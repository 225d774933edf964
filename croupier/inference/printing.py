"""Predictions as CSV. Arrow writes the numbers, ten times as fast as Python would."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.compute as pc

from croupier.base.arrays import Array
from croupier.data.spreadsheet import cell
from croupier.errors import InputError

# It returns what its file's `write` does, and so here the line.
_line = csv.writer(SimpleNamespace(write=str), lineterminator="\n").writerow


def csv_blocks(
    blocks: Iterable[tuple[Array, Array]],
    labels: Sequence[str | int | float],
    kept: Iterator[Sequence[str]] | None,
) -> Iterator[str]:
    """`blocks` are those of `Predictor.stream_numbers`. `kept` gives some columns' names, then their rows."""
    label_cells = pa.array([_line([cell(each)])[:-1] for each in labels], pa.string())
    for number, (predictions, probabilities) in enumerate(blocks):
        if not number:  # only now, so that data that is refused prints nothing
            yield _header(predictions, probabilities, labels, next(kept) if kept else ())
        numbers = [*predictions.reshape(len(predictions), -1).T, *probabilities.T]
        columns = [pa.array(each) for each in numbers]
        if labels:
            columns[0] = label_cells.take(columns[0])
        if kept:  # with one more cell, since a lone empty one would be quoted
            columns.insert(
                0, pa.array([_line([*x, ""])[:-2] for x in islice(kept, len(predictions))])
            )
        lines = pc.binary_join_element_wise(*(each.cast(pa.string()) for each in columns), ",")
        yield (
            pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0].as_py() + "\n"
        )


def _header(
    predictions: Array, probabilities: Array, labels: Sequence[object], copied: Sequence[str]
) -> str:
    columns = range(predictions.shape[1]) if predictions.ndim > 1 else ()
    header = [f"prediction_{each}" for each in columns] or ["prediction"]
    header += (f"probability_{name}" for name in labels or range(probabilities.shape[1]))
    if taken := set(copied) & set(header):
        raise InputError(f"--keep {min(taken)}: the predictions have a column of that name")
    return str(_line([*copied, *header]))
