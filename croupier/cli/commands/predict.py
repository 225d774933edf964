import csv
import sys
from pathlib import Path

import click

from croupier.cli.printing import note

model_file_option = click.option(
    "--model-file",
    type=click.Path(exists=True, path_type=Path),
    help="For a PyTorch model: the Python file that it was trained with.",
)


@click.command("predict")
@click.argument("model", type=click.Path(path_type=Path))
@click.argument("data")
@model_file_option
def command(model: Path, data: str, model_file: Path | None) -> None:
    """Print MODEL's prediction for each row of DATA as CSV, with each class's probability."""
    from croupier.data.readers.spreadsheet import cell
    from croupier.predictor import load

    predictor = load(model, model_file, note)
    writer = csv.writer(sys.stdout, lineterminator="\n")
    header = [["prediction", *(f"probability_{label}" for label in predictor.labels)]]
    cells = {label: cell(label) for label in predictor.labels}
    for predictions, probabilities in predictor.stream(data):
        # Only now, so that data that is refused prints nothing.
        writer.writerows(header)
        header = []
        rows = zip(predictions.tolist(), probabilities.tolist(), strict=True)
        writer.writerows([cells.get(prediction, prediction), *each] for prediction, each in rows)
