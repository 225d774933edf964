"""`croupier tune` searches options for the best validation score."""

from importlib.util import find_spec
from typing import Any

import click

from croupier.base.stores import Location
from croupier.base.wording import one_line
from croupier.cli import locations
from croupier.cli import options as shared
from croupier.cli.printing import note, print_result, print_table, study_display
from croupier.errors import InputError

_TRIALS_SHOWN = 10


@click.command(
    "tune",
    cls=shared.with_headings(
        search="What to search",
        test="Data",
        model="Model and training",
        compress="For slow links",
        workers="Where to run",
        out="Results",
    ),
)
@click.argument("data")
@click.option(
    "--search",
    multiple=True,
    metavar="NAME=VALUES",
    help="An option or set.ARGUMENT, and LOW:HIGH or A,B,C. Repeatable.  [default: lr and l2]",
)
@click.option("--trials", default=32, show_default=True)
@shared.validation_options
@shared.data_options
@shared.model_options
@shared.run_options
@shared.exchange_options
@shared.outer_options
@shared.place_options
@click.option(
    "--out",
    type=locations.FOLDER,
    default="tuning",
    show_default=True,
    help="For the best model and the report. Trials that it holds already are not trained again.",
)
@click.option("--overwrite", is_flag=True, help="Replace a model of other rows in --out.")
@shared.json_option
def command(data: str, out: Location, as_json: bool, **options: Any) -> None:
    """Search options for the best validation score on DATA, and save the best model.

    Without --validation, a fifth of DATA is kept for that.
    """
    if not find_spec("optuna"):
        raise InputError(
            "tune needs Optuna, which is not installed. Install Croupier's extra `tune`"
        )
    from croupier.launch.engines import Place
    from croupier.studies.report import REPORT
    from croupier.studies.tune import tune

    place = Place(**shared.take_place(options))
    with study_display() as observer:
        tuning = tune(data, out=out, place=place, observer=observer, **options)
    note(f"The model is in {out}, and the report is {out / REPORT}")
    if not as_json:
        table = tuning.table()
        print_table(table.header, table.rows[:_TRIALS_SHOWN])
        click.echo(one_line(tuning.verdict))
    print_result(tuning.summary, as_json)
