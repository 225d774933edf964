from typing import Any

import click

from croupier.cli.options import connect, master_options
from croupier.cli.printing import print_summary


@click.command("watch")
@click.argument("name")
@master_options
def command(name: str, **master: Any) -> None:
    """Follow the job NAME to its end. Stopping this command leaves the job running."""
    from croupier.display import display
    from croupier.result import plain_metrics

    with display(every_evaluation=True) as observer, connect(master, observer) as client:
        job = client.wait(name)
    facts = {"steps": job.steps, "rows": job.rows, "weights_sha256": job.weights_sha256}
    print_summary(plain_metrics(dict(job.metrics.values)) | facts)
