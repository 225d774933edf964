"""`croupier workers` lists a master's workers or events."""

import sys
from typing import TYPE_CHECKING, Any

import click

import croupier
from croupier.base.wording import duration, first_line, local_time, one_line
from croupier.cli.options import json_option, master_options
from croupier.cli.printing import note, print_messages, print_table
from croupier.rpc.descriptions import describe_event, describe_share

if TYPE_CHECKING:
    from croupier.v1.master_pb2 import Worker

_EVENTS, _EVENTS_UNDER_THE_TABLE = 500, 8


def _row(worker: "Worker") -> tuple[str, ...]:
    shards = "; ".join(f"{each.job}: {describe_share(each)}" for each in worker.holdings)
    answers = "; ".join(
        duration(each.answer_seconds) if each.answer_seconds else "-" for each in worker.holdings
    )
    cpu, device = (worker.environment.get(key, "") for key in ("cpu", "device"))
    classes = "; ".join(each.arithmetic or "-" for each in worker.holdings) or worker.arithmetic
    return worker.name, shards or "idle", answers or "-", classes or "-", device, cpu


@click.command("workers")
@click.option("--events", is_flag=True, help="List joins, losses and restarts instead.")
@master_options
@json_option
def command(events: bool, as_json: bool, **master: Any) -> None:
    """List the connected workers, with each one's shards, speed and arithmetic class."""
    with croupier.Client(**master) as client:
        workers = list(client.workers())
        timeline = [each for each in client.events(limit=_EVENTS) if each.worker or not each.job]
    if as_json:
        print_messages(timeline if events else workers)
    elif events:
        rows = [
            (local_time(each.time), each.kind, each.worker or "-", first_line(each.text))
            for each in timeline
        ]
        print_table(("time", "kind", "worker", "event"), rows)
    else:
        print_table(("name", "shards", "answers in", "class", "device", "cpu"), map(_row, workers))
        if not workers:
            note("No worker is connected. Start one with croupier-worker.")
        if sys.stdout.isatty():
            click.echo()
            for each in timeline[-_EVENTS_UNDER_THE_TABLE:]:
                click.echo(one_line(describe_event(each)))
