"""`croupier`: the command line. Each module in `commands` is one command, loaded when it is run."""

import os
import pkgutil
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from math import inf
from time import monotonic
from typing import Any

import click

from croupier.base.process import tune_process
from croupier.base.stores import hide_credentials
from croupier.base.wording import printable
from croupier.cli import commands
from croupier.errors import CroupierError

_INTERRUPTED = 130
_ONE_SIGNAL_S = 0.2


@contextmanager
def _printing_notes() -> Iterator[None]:
    """An error's notes say what is kept, and how to go on."""
    try:
        yield
    except BaseException as error:
        for each in getattr(error, "__notes__", ()):
            click.echo(printable(each), err=True)
        raise


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name for module in pkgutil.iter_modules(commands.__path__))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = import_module(f"{commands.__name__}.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with _printing_notes():
                return super().invoke(ctx)
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            sys.exit(_INTERRUPTED)
        except BrokenPipeError:  # as in `croupier predict … | head`
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(0)
        except click.ClickException as error:  # which may repeat an argument
            error.message = hide_credentials(error.message)  # type: ignore[misc]
            raise
        except (CroupierError, OSError, MemoryError) as error:
            message = hide_credentials(str(error)) or "not enough memory"
            click.echo(f"Error: {printable(message)}", err=True)
            sys.exit(getattr(error, "exit_status", 1))


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="croupier")
def _group() -> None:
    """Train with synchronous SGD, on this machine or on a cluster, to the same bits."""


class _Interrupter:
    """Takes signals that come together as one. `timeout` sends two, and the second would break into
    the clean-up of the first."""

    def __init__(self) -> None:
        self._last = -inf

    def handle(self, number: int, _: object) -> None:
        if (now := monotonic()) - self._last > _ONE_SIGNAL_S:
            self._last = now
            raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)


def main() -> None:
    tune_process()
    interrupter = _Interrupter()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
            signal.signal(number, interrupter.handle)
    _group(prog_name="croupier")
