"""Synthetic click rows with a known true model, as Parquet parts, CSV or Vowpal Wabbit text.

Identifiers are skewed as real ones are, and about 3% of rows are clicks. The true model is logistic
in the columns and the same for every seed, so another seed gives test rows.

    python benchmarks/click_rows.py FOLDER --rows 2000000 --seed 0 [--vw FILE]
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet

from croupier.base.arrays import Array

LABEL = "clicked"
# Name: (how many values it can take, the deviation of their true weights).
CATEGORIES = {
    "user": (50_000_000, 0.25),
    "device": (20_000_000, 0.15),
    "query": (10_000_000, 0.25),
    "page": (5_000_000, 0.2),
    "ad": (2_000_000, 0.35),
    "creative": (500_000, 0.2),
    "keyword": (200_000, 0.2),
    "campaign": (100_000, 0.3),
    "site": (50_000, 0.3),
    "advertiser": (20_000, 0.25),
    "city": (10_000, 0.1),
    "app": (5_000, 0.2),
    "model": (2_000, 0.1),
    "topic": (500, 0.2),
    "country": (200, 0.15),
    "language": (60, 0.1),
    "slot": (24, 0.3),
    "browser": (12, 0.1),
    "system": (6, 0.1),
    "network": (4, 0.1),
}
# Name: its true weight. Each is standard normal.
NUMBERS = {"relevance": 0.4, "recency": -0.2, "bid": 0.1}
INTERCEPT = -3.82

_PIECE_ROWS = 100_000
_PIECES_PER_PART = 10
_HEX_DIGITS = np.frombuffer(b"0123456789abcdef", np.uint8)


def _scrambled(ranks: Array, column: int) -> Array:
    """SplitMix64's output function: a value's name and weight, with no table of millions."""
    bits = (ranks + np.uint64(column << 40)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    scrambled: Array = bits ^ bits >> np.uint64(31)
    return scrambled


def _identifiers(bits: Array) -> Any:
    """`x` and nine hexadecimal digits."""
    text = np.full((len(bits), 10), ord("x"), np.uint8)
    for place in range(1, 10):
        text[:, place] = _HEX_DIGITS[bits >> np.uint64(4 * place - 4) & np.uint64(15)]
    offsets = np.arange(len(bits) + 1, dtype=np.int32) * 10
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(text)]
    return pa.Array.from_buffers(pa.string(), len(bits), buffers)


def pieces(rows: int, seed: int) -> Iterator[tuple[Any, float]]:
    """(an Arrow table of rows, the true model's log loss summed over them)."""
    for start in range(0, rows, _PIECE_ROWS):
        count = min(_PIECE_ROWS, rows - start)
        random = np.random.default_rng([seed, start])
        scores, columns = np.full(count, INTERCEPT), {}
        for name, weight in NUMBERS.items():
            columns[name] = random.standard_normal(count).round(3)
            scores += weight * columns[name]
        for column, (name, (values, deviation)) in enumerate(CATEGORIES.items()):
            # Zipf's law: rank r has a chance of about 1/r.
            ranks = ((values + 1.0) ** random.random(count)).astype(np.uint64)
            bits = _scrambled(ranks, column)
            scores += deviation * 12**0.5 * ((bits >> np.uint64(40)) * 2.0**-24 - 0.5)
            columns[name] = _identifiers(bits)
        clicked = random.random(count) < 1 / (1 + np.exp(-scores))
        loss = np.logaddexp(0, np.where(clicked, -scores, scores)).sum()
        yield pa.table({LABEL: clicked.astype(np.int8), **columns}), float(loss)


def write(folder: Path, rows: int, seed: int) -> float:
    """Writes Parquet parts of a million rows. Returns the true model's mean log loss on them."""
    folder.mkdir(parents=True, exist_ok=True)
    if any(folder.glob("*.parquet")):
        raise FileExistsError(f"{folder} has Parquet parts already, which would mix with these")
    loss, writer = 0.0, None
    for number, (table, piece_loss) in enumerate(pieces(rows, seed)):
        part, place = divmod(number, _PIECES_PER_PART)
        if writer is None or place == 0:
            if writer is not None:
                writer.close()
            writer = parquet.ParquetWriter(folder / f"part-{part:05}.parquet", table.schema)
        writer.write_table(table)
        loss += piece_loss
    if writer is not None:
        writer.close()
    return loss / rows


def write_csv(path: Path, rows: int, seed: int) -> None:
    """The same rows as CSV, with no quotes, as pandas writes them."""
    with path.open("wb") as file:
        for number, (table, _) in enumerate(pieces(rows, seed)):
            file.write(b"" if number else ",".join(table.column_names).encode() + b"\n")
            csv.write_csv(table, file, csv.WriteOptions(include_header=False, quoting_style="none"))


def write_vw(path: Path, rows: int, seed: int) -> float:
    """The same rows as Vowpal Wabbit text: labels ±1, numbers in `n` and categories in `c`."""
    loss = 0.0
    with path.open("w", encoding="ascii") as file:
        for table, piece_loss in pieces(rows, seed):
            words = [pc.if_else(pc.equal(table[LABEL], 1), "1 |n", "-1 |n")]
            for name in NUMBERS:
                words += [f" {name}:", table[name].cast(pa.string())]
            words.append(" |c")
            for name in CATEGORIES:
                words += [f" {name}=", table[name]]
            file.writelines(pc.binary_join_element_wise(*words, "\n", "").to_pylist())
            loss += piece_loss
    return loss / rows


def main() -> None:
    parser = argparse.ArgumentParser(description="Write synthetic click rows.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--vw", type=Path, help="also write Vowpal Wabbit text to this file")
    options = parser.parse_args()
    loss = write(options.folder, options.rows, options.seed)
    if options.vw:
        write_vw(options.vw, options.rows, options.seed)
    print(f"{options.rows:,} rows; the true model's log loss is {loss:.5f}")


if __name__ == "__main__":
    main()
