"""`croupier reproduce` repeats a paper's experiments."""

from pathlib import Path
from typing import Any

import click

from croupier.base.stores import Location
from croupier.cli import locations
from croupier.cli import options as shared
from croupier.cli.printing import note, study_display


@click.command("reproduce")
@click.argument("name", type=click.Choice(["meng", "mishchenko"]))
@click.option(
    "--data",
    "folder",
    required=True,
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A folder of LIBSVM or .npz files: rcv1*train* and cifar*train* for meng, w8a for mishchenko.",
)
@click.option("--quick", is_flag=True, help="A few rows and epochs, to see that the recipe runs.")
@click.option(
    "--out",
    type=locations.FOLDER,
    help="For the report. Runs that it holds already are not trained again.  [default: NAME]",
)
@shared.place_options
def command(name: str, folder: Path, quick: bool, out: Location | None, **options: Any) -> None:
    """Redraw a paper's experiments. Unless told where else, they run in this process."""
    from croupier.launch.engines import Place
    from croupier.studies import meng, mishchenko, report
    from croupier.studies.out import study_folder
    from croupier.studies.trials import open_trials

    place, out = shared.take_place(options), out or Path(name)
    if place["workers"] is None and not place["address"]:
        place["workers"] = 0  # the bits are the same, and no figure has a time axis
    recipe = meng.reproduce if name == "meng" else mishchenko.reproduce
    with (
        study_display() as observer,
        study_folder(out) as here,
        open_trials(here, Place(**place), observer) as trials,
    ):
        verdicts = recipe(trials, folder, quick)
    click.echo("\n".join(verdicts))
    note(f"The report is {out / report.REPORT}")
