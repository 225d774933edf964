"""`croupier advise` says which order and step size suit the data."""

from typing import Any

import click

from croupier.base.wording import printable
from croupier.cli import locations
from croupier.cli import options as shared
from croupier.cli.printing import note, print_json


@click.command("advise")
@click.argument("data")
@shared.data_options
@shared.model_options
@shared.run_options
@click.option("--init", type=locations.FOLDER, help="Plan to go on from the result in this folder.")
@shared.place_options
@shared.json_option
def command(data: str, as_json: bool, **options: Any) -> None:
    """Say which order and step size suit DATA, without training.

    It takes the options of `train`. Those that say where to run are accepted and change nothing.
    """
    from croupier.studies import advice_text
    from croupier.studies.advice import advise

    shared.take_place(options)
    advice = advise(data, notify=note, **options)
    if as_json:
        print_json(advice_text.as_json(advice))
    else:
        click.echo(printable(advice_text.as_text(advice)))
