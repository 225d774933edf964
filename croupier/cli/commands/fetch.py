"""`croupier fetch` saves a job's result from a master."""

from typing import Any

import click

import croupier
from croupier.base.stores import Location
from croupier.cli import locations
from croupier.cli.options import json_option, master_options
from croupier.cli.printing import note, print_json, print_result
from croupier.rpc.descriptions import state_of


@click.command("fetch")
@click.argument("name")
@click.option("--out", type=locations.FOLDER, required=True, help="The folder to save in.")
@click.option("--overwrite", is_flag=True, help="Replace what it holds.")
@master_options
@json_option
def command(name: str, out: Location, overwrite: bool, as_json: bool, **master: Any) -> None:
    """Save the result of the job NAME. Of a running, failed or cancelled job, save its last good model."""
    from croupier.base.tensorfile import read_bundle
    from croupier.client.out_folder import check_out_folder, replacing_result
    from croupier.inference.modelfile import KIND, MODEL, describe_unfinished

    with croupier.Client(**master) as client:
        job = client.job(name)
        check_out_folder(out, overwrite, job.spec.record_order)
        if job.state != job.SUCCEEDED:
            with replacing_result(out) as staged:
                client.fetch_file(name, MODEL, staged / MODEL)
                mark = read_bundle(staged / MODEL, KIND).facts.get("unfinished")
            if mark:
                note(f"{describe_unfinished(mark)} Saved in {out}")
                if as_json:
                    print_json({"state": state_of(job), "steps": mark["step"]})
                return
            overwrite = True  # it has just succeeded
        result = client.fetch(name)
    result.save(out, overwrite)
    note(f"Saved in {out}")
    print_result(result.summary, as_json)
