"""The user's own order. It runs in the client, which uploads the sequences that it gives."""

import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from croupier import limits
from croupier.arrays import Array
from croupier.errors import InputError
from croupier.randomness import Purpose, stream
from croupier.userfiles import function_in, run_file

# Takes the number of rows, the epoch and a seeded generator. Gives every row number once.
OrderFunction = Callable[[int, int, np.random.Generator], Any]


def load_order(path: Path, name: str) -> OrderFunction:
    try:
        module, _ = run_file(path)
    except Exception as error:
        raise InputError(
            f"--order: {path.name} raised an error:\n{traceback.format_exc(-1)}"
        ) from error
    return function_in(module, name)


def draw_sequences(function: OrderFunction, rows: int, epochs: int, seed: int) -> Array:
    limits.check("bytes in the order's sequences", 4 * rows * epochs, limits.ATTACHMENT_BYTES)
    sequences = np.empty((epochs, rows), np.uint32)
    for epoch in range(epochs):
        generator = np.random.Generator(stream(seed, Purpose.ORDER, epoch))
        try:
            sequence = np.asarray(function(rows, epoch, generator))
        except Exception as error:
            where = f"--order raised an error at epoch {epoch}"
            raise InputError(f"{where}:\n{traceback.format_exc(-1)}") from error
        check_sequence(sequence, rows, epoch)
        sequences[epoch] = sequence
    return sequences


def check_sequence(sequence: Array, rows: int, epoch: int) -> None:
    wanted = f"--order must give each row number from 0 to {rows - 1} once, but at epoch {epoch}"
    if sequence.shape != (rows,) or sequence.dtype.kind not in "iu":
        raise InputError(f"{wanted} it gave {sequence.dtype} values of shape {sequence.shape}")
    seen = np.zeros(rows, bool)
    seen[sequence[(sequence >= 0) & (sequence < rows)]] = True
    if not seen.all():
        raise InputError(f"{wanted} it left out row {seen.argmin()}")
