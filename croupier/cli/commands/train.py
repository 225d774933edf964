"""`croupier train` trains a model, here or on a master."""

from typing import Any

import click

import croupier
from croupier.base.stores import Location
from croupier.cli import locations
from croupier.cli import options as shared
from croupier.cli.printing import note, print_json, print_result
from croupier.cli.startup import shorten_start_and_exit
from croupier.errors import InputError, JobFailedError
from croupier.rpc.descriptions import state_of


@click.command(
    "train",
    cls=shared.with_headings(
        test="Data",
        model="Model and training",
        compress="For slow links",
        validation="Stopping at the best model",
        workers="Where to run",
        out="Results",
    ),
)
@click.argument("data")
@shared.data_options
@shared.model_options
@shared.run_options
@click.option(
    "--init", type=locations.FOLDER, help="Go on from the result in this folder, on new data."
)
@shared.validation_options
@click.option("--keep-best", is_flag=True, default=None, help="Deliver the best score's weights.")
@shared.exchange_options
@shared.outer_options
@shared.place_options
@click.option("--name", help="On a cluster: submitting a name again attaches to that job.")
@click.option("--detach", is_flag=True, help="On a cluster: print the job's name and return.")
@click.option("--out", type=locations.FOLDER, help="Save the model, the metrics and the spec here.")
@click.option("--overwrite", is_flag=True, help="Replace what --out holds.")
@click.option("--resume", is_flag=True, help="Continue the interrupted local run in --out.")
@click.option("--record-order", is_flag=True, default=None, help="Also save each step's rows.")
@shared.json_option
def command(data: str, detach: bool, as_json: bool, out: Location | None, **options: Any) -> None:
    """Train a model on DATA: a LIBSVM, .npz, CSV or Parquet file, a folder of parts, or sample:digits.

    DATA, --init and --out may be s3:// or gs:// addresses. DATA may also be FILE.py:NAME,
    a function that returns a PyTorch Dataset.
    """
    from croupier.client.display import display

    place = shared.take_place(options)
    if options["record_order"] and not (out or detach):
        raise InputError("--record-order needs --out")
    if detach:
        _detach(data, place, out, as_json, options)
        return
    if not any(".py:" in str(each) for each in (data, *options.values())):
        shorten_start_and_exit()
    try:
        with display() as observer:
            result = croupier.train(data, out=out, progress=observer, **place, **options)
    except JobFailedError as error:
        if as_json:
            print_json({"state": "failed", "reason": str(error)})
        raise
    if out:
        note(f"Saved in {out}")
    print_result(result.summary, as_json)


def _detach(
    data: str, place: dict[str, Any], out: Location | None, as_json: bool, options: dict[str, Any]
) -> None:
    from croupier.client.client import refuse_dead
    from croupier.client.display import display
    from croupier.launch.engines import Place

    if not place["address"]:
        raise InputError("--detach needs --address, since a local cluster ends with this command")
    if any([out, options.pop("overwrite"), options.pop("resume")]):
        raise InputError("--detach saves nothing. Later, run: croupier fetch NAME --out DIR")
    with display() as observer, Place(**place).client(observer) as client:
        job = refuse_dead(client.submit(data, **options))
        for each in job.notes:
            observer.note(each)
    if as_json:
        print_json({"state": state_of(job), "name": job.name})
    else:
        click.echo(job.name)
