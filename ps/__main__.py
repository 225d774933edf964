"""`croupier-ps`: the master's command line."""

import os
import shutil
import signal
import sys
import threading
from pathlib import Path
from typing import Any

import click

from croupier import limits
from croupier.base.process import LOG_FORMATS, start_logging, tune_service, when_closed
from croupier.errors import CroupierError, InputError
from ps.settings import Settings

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_FOLDER = click.Path(file_okay=False, path_type=Path)
_POSITIVE = click.FloatRange(0, min_open=True)


@click.command(context_settings={"auto_envvar_prefix": "CROUPIER", "show_default": True})
@click.version_option(package_name="croupier")
@click.option("--listen", default="127.0.0.1:50051", metavar="HOST:PORT", help="For gRPC.")
@click.option("--state-dir", required=True, type=_FOLDER, help="Holds jobs, data and credentials.")
@click.option(
    "--take-over-as",
    metavar="ID",
    help="Fence any master that uses the state folder, and take its place. ID is this one's own.",
)
@click.option("--http", metavar="HOST:PORT", help="Also serve the web page and /metrics.")
@click.option("--no-tls", is_flag=True, help="Send everything in the clear, the token too.")
@click.option("--tls-name", multiple=True, help="A further name for the self-made certificate.")
@click.option("--tls-cert", type=_FILE, help="Your own certificate chain, in PEM.")
@click.option("--tls-key", type=_FILE, help="Its private key.")
@click.option("--tls-ca", type=_FILE, help="The authority that signed it, for clients to trust.")
@click.option("--token-file", type=_FILE, help="Your own token.")
@click.option("--credentials-dir", type=_FOLDER, help="In place of STATE_DIR/credentials.")
@click.option("--no-shared-memory", is_flag=True, help="Send all tensors over gRPC.")
@click.option(
    "--max-dataset-gib",
    type=click.FloatRange(0, limits.DATASET_BYTES / limits.GIB, min_open=True),
    default=limits.DATASET_BYTES / limits.GIB,
    help="The largest upload.",
)
@click.option(
    "--keep-data-hours",
    type=_POSITIVE,
    default=24.0,
    help="How long data that no job needs is kept.",
)
@click.option("--log-format", type=click.Choice(LOG_FORMATS), default="text")
@click.option("--log-level", type=click.Choice(["info", "warning", "error"]), default="info")
# For a local cluster: stop when standard input closes, and then remove this folder.
@click.option("--scratch", type=_FOLDER, hidden=True, allow_from_autoenv=False)
def main(log_format: str, log_level: str, scratch: Path | None, **options: Any) -> None:
    """Run the master: it holds the weights, deals the data and averages the gradients.

    Each option can come from a variable: CROUPIER_STATE_DIR for --state-dir, and so on.
    """
    tune_service()
    start_logging(log_format, log_level)
    try:
        settings = Settings(
            tls=not options.pop("no_tls"),
            tls_names=options.pop("tls_name"),
            shared_memory=not options.pop("no_shared_memory"),
            max_dataset_bytes=int(options.pop("max_dataset_gib") * limits.GIB),
            local=scratch is not None,
            **options,
        )
    except InputError as error:
        raise click.UsageError(str(error)) from None
    # Until the server takes over, there is nothing to save.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    orphaned = threading.Event()

    def follow_parent() -> None:
        orphaned.set()
        os.kill(os.getpid(), signal.SIGTERM)

    if scratch:
        when_closed(sys.stdin.fileno(), follow_parent)
    status = 0
    try:
        import uvloop

        from ps.server import serve

        uvloop.new_event_loop().run_until_complete(serve(settings))
    except (CroupierError, OSError) as error:
        click.echo(f"croupier-ps: {error}", err=True)
        status = getattr(error, "exit_status", 1)
    finally:
        if scratch and orphaned.is_set():
            shutil.rmtree(scratch, ignore_errors=True)
    # A thread may still be reading some large data set, and nothing that it does is needed.
    os._exit(status)


if __name__ == "__main__":
    main()
