"""`croupier extend` trains a finished job for more epochs."""

from typing import Any

import click

import croupier
from croupier.base.stores import Location
from croupier.cli import locations
from croupier.cli import options as shared
from croupier.cli.printing import note, print_result


@click.command("extend", cls=shared.with_headings(workers="Where to run", out="Results"))
@click.argument("folder", type=locations.FOLDER)
@click.argument("data", required=False)
@click.option("--epochs", type=int, required=True, help="How many more.")
@click.option(
    "--lr", type=float, help="η, from which the schedule starts again.  [default: the job's]"
)
@click.option("--order", help="Needed if the job had an order of your own.")
@click.option("--patience", type=int, help="0 never stops early.  [default: the job's]")
@click.option(
    "--model-file",
    "model_files",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False),
    help="For a PyTorch model: its file, and that of a data set of your own.",
)
@shared.place_options
@click.option("--out", type=locations.FOLDER, required=True, help="Save the result here.")
@click.option("--overwrite", is_flag=True, help="Replace what --out holds.")
@click.option("--resume", is_flag=True, help="Continue the interrupted local run in --out.")
@shared.json_option
def command(folder: Location, out: Location, as_json: bool, **options: Any) -> None:
    """Train the finished job in FOLDER for more epochs, with its data and options.

    Give DATA if the training data has moved.
    """
    from croupier.client.display import display

    place = shared.take_place(options)
    with display() as observer:
        result = croupier.extend(folder, out=out, progress=observer, **place, **options)
    note(f"Saved in {out}")
    print_result(result.summary, as_json)
