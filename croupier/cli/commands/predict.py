"""`croupier predict` prints a saved model's predictions."""

import csv
import sys
from itertools import repeat
from pathlib import Path

import click

from croupier.base.stores import Location
from croupier.cli import locations
from croupier.cli.options import columns_option, encoding_option, model_file_option
from croupier.cli.printing import note
from croupier.errors import InputError


@click.command("predict")
@click.argument("model", type=locations.FILE_OR_FOLDER)
@click.argument("data")
@columns_option("--keep", "Columns of DATA to copy beside the predictions, with commas between.")
@encoding_option
@model_file_option
def command(
    model: Location, data: str, keep: tuple[str, ...], encoding: str | None, model_file: Path | None
) -> None:
    """Print MODEL's prediction for each row of DATA as CSV, with each class's probability."""
    from croupier.data.readers import read_cells
    from croupier.data.spreadsheet import cell
    from croupier.inference.loading import load

    predictor = load(model, model_file, note)
    writer = csv.writer(sys.stdout, lineterminator="\n")
    cells = {label: cell(label) for label in predictor.labels}
    description = predictor.signature.description
    kept = read_cells(data, description, keep, encoding) if keep else repeat(())
    for block, (predictions, probabilities) in enumerate(predictor.stream(data, encoding)):
        if not block:  # only now, so that data that is refused prints nothing
            columns = range(predictions.shape[1]) if predictions.ndim > 1 else ()
            names = predictor.labels or range(probabilities.shape[1])
            header = [f"prediction_{each}" for each in columns] or ["prediction"]
            header += (f"probability_{name}" for name in names)
            if taken := set(copied := next(kept)) & set(header):
                raise InputError(f"--keep {min(taken)}: the predictions have a column of that name")
            writer.writerow([*copied, *header])
        rows = zip(predictions.tolist(), probabilities.tolist(), strict=True)
        if predictions.ndim > 1:
            writer.writerows([*next(kept), *several, *each] for several, each in rows)
        else:
            writer.writerows([*next(kept), cells.get(one, one), *each] for one, each in rows)
