"""`croupier explain` lists what matters most to a linear model."""

import json
from contextlib import suppress
from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from croupier.base.stores import Location, recorded_source, writing
from croupier.base.wording import one_line
from croupier.cli import locations
from croupier.cli.options import encoding_option, json_option
from croupier.cli.printing import note, print_json, print_table
from croupier.errors import InputError, StorageError

if TYPE_CHECKING:
    from croupier.inference.predictor import Predictor
    from croupier.studies.explain import Explanation


@click.command("explain")
@click.argument("model", type=locations.FILE_OR_FOLDER)
@click.argument("data", required=False)
@click.option(
    "--top", type=click.IntRange(1, 200), default=15, show_default=True, help="Columns to show."
)
@click.option(
    "--out",
    type=locations.FILE,
    help="The picture: .png, .svg or .pdf.  [default: explanation.png, beside the model]",
)
@encoding_option
@json_option
def command(
    model: Location,
    data: str | None,
    top: int,
    encoding: str | None,
    out: Location | None,
    as_json: bool,
) -> None:
    """List the columns and values that matter most to MODEL, a linear or factorization model.

    DATA shows how much each column varies. By default it is the training data, if that is still there.
    """
    from croupier.client.out_folder import EXPLANATION
    from croupier.inference.loading import load
    from croupier.studies.explain import draw_explanation, explain

    predictor, folder = load(model, notify=note), model if model.is_dir() else model.parent
    out = out or folder / EXPLANATION
    if out.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"--out must end in .png, .svg or .pdf, not {out.name}")
    found = _explain_by_training_data(predictor, model, top) if data is None else None
    found = found or explain(predictor, data, top, note, encoding)
    if as_json:
        print_json(asdict(found))
    else:
        _print(found, by_class=len(predictor.labels) > 2)
    for each in found.notes:
        note(each)
    with writing(out) as picture:
        draw_explanation(found, picture)
    note(f"The picture is {out}")


def _explain_by_training_data(
    predictor: "Predictor", model: Location, top: int
) -> "Explanation | None":
    """None unless the model's folder names that data, and it can still be read."""
    from croupier.client.out_folder import JOB
    from croupier.studies.explain import explain

    if model.is_dir():
        with suppress(OSError, StorageError, ValueError, KeyError, TypeError):
            sources = json.loads((model / JOB).read_bytes())["sources"]
            data = recorded_source(sources["data"], model)
            return explain(predictor, data, top, lambda _: None, sources.get("encoding"))
    return None


def _print(found: "Explanation", by_class: bool) -> None:
    rows = []
    for column in found.columns:
        heading = [column.name, f"{column.importance:.3g}"]
        for each in column.effects:
            rows.append([*heading, each.value, f"{each.effect:+.4g}", *filter(None, [each.label])])
            heading = ["", ""]
    print_table(["column", "importance", "value", "effect", *(["class"] if by_class else [])], rows)
    meaning = (
        f"An effect is the change in {found.unit}: for one more of a number, or from the column's "
        "mean to a category. Importance is how far the column typically moves it."
    )
    click.echo(one_line(meaning))
