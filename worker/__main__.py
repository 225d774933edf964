"""`croupier-worker`: the worker's command line."""

import os
import secrets
import socket
import sys
from pathlib import Path
from typing import Any

import click
from click import option

from croupier.base.process import LOG_FORMATS, start_logging, tune_service
from croupier.errors import InputError
from worker.activity import Activity, Death
from worker.settings import Settings
from worker.supervisor import supervise

_FOLDER = click.Path(file_okay=False, path_type=Path)


@click.command(context_settings={"auto_envvar_prefix": "CROUPIER", "show_default": True})
@click.version_option(package_name="croupier")
@option("--address", default="127.0.0.1:50051", metavar="HOST:PORT", help="The master's.")
@option(
    "--credentials",
    required=True,
    type=_FOLDER,
    help="The master's credentials folder. The worker waits for it to appear.",
)
@option(
    "--name",
    envvar="CROUPIER_WORKER_NAME",
    allow_from_autoenv=False,
    help="For logs and lists.  [default: HOST-PID]",
)
@option("--no-shared-memory", is_flag=True, help="Send all tensors over gRPC.")
@option("--cache-dir", type=_FOLDER, help="Where rows are cached.  [default: the temporary folder]")
@option("--cache-mib", type=click.FloatRange(0, 1e9), default=8192.0, help="The cache's bound.")
@option(
    "--models",
    multiple=True,
    type=click.Path(exists=True, path_type=Path),
    help="A PyTorch model file that jobs may name, or a folder of them.",
)
@option("--device", default="cpu", help="For PyTorch models: cpu, cuda or cuda:N.")
@option("--log-format", type=click.Choice(LOG_FORMATS), default="text")
@option("--log-level", type=click.Choice(["info", "warning", "error"]), default="info")
# For a local cluster: stop when standard input closes.
@option("--tethered", is_flag=True, hidden=True, allow_from_autoenv=False)
def main(log_format: str, log_level: str, cache_dir: Path | None, **options: Any) -> None:
    """Run a worker: it computes whichever shards the master hands it.

    Each option can come from a variable: CROUPIER_CACHE_MIB for --cache-mib, and so on. The one for
    --name is CROUPIER_WORKER_NAME.
    """
    tune_service()
    start_logging(log_format, log_level)
    try:
        settings = Settings(
            name=options.pop("name") or f"{socket.gethostname()}-{os.getpid()}",
            shared_memory=not options.pop("no_shared_memory"),
            cache_bytes=int(options.pop("cache_mib") * (1 << 20)),
            instance=secrets.randbits(64),
            model_files=options.pop("models"),
            **options,
        )
    except InputError as error:
        raise click.UsageError(str(error)) from None

    def work(cache: Path, activity: Activity, death: Death | None, stop: int) -> int:
        from worker.connection import work_forever  # the supervisor itself stays small
        from worker.presence import exit_when_stopped

        exit_when_stopped(stop)
        return work_forever(settings, cache, activity, death)

    try:
        sys.exit(supervise(work, cache_dir, settings.tethered))
    except OSError as error:
        raise click.ClickException(str(error)) from None


if __name__ == "__main__":
    main()
