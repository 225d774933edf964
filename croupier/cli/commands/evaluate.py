"""`croupier evaluate` scores a saved model."""

from pathlib import Path

import click

from croupier.base.stores import Location
from croupier.cli import locations
from croupier.cli.options import encoding_option, json_option, model_file_option
from croupier.cli.printing import note, print_json, print_scores, print_table


@click.command("evaluate")
@click.argument("model", type=locations.FILE_OR_FOLDER)
@click.argument("data")
@encoding_option
@model_file_option
@json_option
def command(
    model: Location, data: str, encoding: str | None, model_file: Path | None, as_json: bool
) -> None:
    """Score MODEL on the labelled rows of DATA."""
    from croupier.client.result import plain_metrics
    from croupier.inference.loading import load
    from croupier.models.metrics import describe_unseen

    predictor = load(model, model_file, note)
    scores = plain_metrics(predictor.evaluate(data, encoding))
    if unseen := scores.get("test_unseen_labels"):
        note(describe_unseen(int(unseen)))
    if as_json:
        print_json(scores)
    else:
        print_scores(scores, "test")
        if labels := [label for label in predictor.labels if f"rows_{label}" in scores]:
            header = "class", "rows", "precision", "recall", "average precision"
            print_table(header, [_class_row(scores, label) for label in labels])


def _class_row(scores: dict[str, float | None], label: object) -> list[object]:
    shares = (scores[f"{name}_{label}"] for name in ("precision", "recall", "average_precision"))
    return [
        label,
        f"{scores[f'rows_{label}']:,}",
        *("–" if x is None else f"{x:.2%}" for x in shares),
    ]
