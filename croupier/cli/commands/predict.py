"""`croupier predict` prints a saved model's predictions."""

import sys
from pathlib import Path

import click

from croupier.base.stores import Location
from croupier.cli import locations
from croupier.cli.options import columns_option, encoding_option, model_file_option
from croupier.cli.printing import note
from croupier.cli.startup import shorten_start_and_exit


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
    if not model_file:
        shorten_start_and_exit()
    from croupier.data.readers import read_cells
    from croupier.inference.loading import load
    from croupier.inference.printing import csv_blocks

    predictor = load(model, model_file, note)
    description = predictor.signature.description
    kept = read_cells(data, description, keep, encoding) if keep else None
    blocks = predictor.stream_numbers(data, encoding)
    sys.stdout.writelines(csv_blocks(blocks, predictor.labels, kept))
