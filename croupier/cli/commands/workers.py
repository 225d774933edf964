from typing import Any

import click

from croupier.cli.options import connect, json_option, master_options
from croupier.cli.printing import print_messages, print_table


@click.command("workers")
@master_options
@json_option
def command(as_json: bool, **master: Any) -> None:
    """List the connected workers, and the shards that each holds."""
    with connect(master) as client:
        workers = list(client.workers())
    if as_json:
        print_messages(workers)
        return
    rows = []
    for worker in workers:
        holdings = [
            f"{each.job}: {each.reason or ','.join(map(str, each.shards))}"
            for each in worker.holdings
        ]
        environment = worker.environment
        rows.append(
            (worker.name, environment["cpu"], environment["device"], "; ".join(holdings) or "idle")
        )
    print_table(("name", "cpu", "device", "shards"), rows)
