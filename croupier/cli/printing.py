"""What commands print: results on standard output, and notes and progress on standard error."""

import json
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import click

from croupier.base.wording import one_line, printable


def print_json(value: object) -> None:
    click.echo(json.dumps(value, allow_nan=False))


def print_messages(messages: Iterable[Any]) -> None:
    """A JSON list of the API's messages."""
    from google.protobuf.json_format import MessageToDict

    options = {"preserving_proto_field_name": True, "always_print_fields_with_no_presence": True}
    print_json([MessageToDict(message, **options) for message in messages])  # type: ignore[arg-type]


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Aligned on a terminal. Piped, a line for each row, with tabs between the cells."""
    lines = [[one_line(str(cell)) for cell in row] for row in rows]
    if not sys.stdout.isatty():
        for line in (header, *lines):
            click.echo("\t".join(line))
        return
    from rich.console import Console
    from rich.table import Column, Table

    table = Table(*(Column(name, overflow="fold") for name in header), box=None, pad_edge=False)
    for line in lines:
        table.add_row(*line)
    Console(markup=False, highlight=False, emoji=False).print(table)


def print_scores(scores: Mapping[str, Any], prefix: str) -> None:
    """`prefix` is "train", "validation" or "test"."""

    def show(name: str, form: str) -> str:
        value = scores.get(f"{prefix}_{name}")
        return "undefined" if value is None else format(value, form)

    from croupier.models.metrics import own_metrics

    names = own_metrics(scores, f"{prefix}_")
    if f"{prefix}_r2" in scores:
        click.echo(f"{prefix} RMSE {show('rmse', '.6g')}, R² {show('r2', '.4f')}")
        if f"{prefix}_deviance" in scores:
            names.insert(0, "deviance")
    elif f"{prefix}_auc" in scores:
        baseline = f"always guessing the commonest label: {show('baseline_accuracy', '.2%')}"
        click.echo(f"{prefix} accuracy {show('accuracy', '.2%')} ({baseline})")
        areas = f"AUC {show('auc', '.4f')}, average precision {show('average_precision', '.4f')}"
        click.echo(f"{prefix} log loss {show('log_loss', '.4f')}, {areas}")
    elif f"{prefix}_log_loss" in scores:
        accuracy, loss = show("accuracy", ".2%"), show("log_loss", ".4f")
        click.echo(f"{prefix} accuracy {accuracy}, log loss {loss}")
    else:
        names[:0] = (x for x in ("loss", "accuracy", "rmse") if f"{prefix}_{x}" in scores)
    if names:
        shown = (f"{name} {show(name, '.2%' if name == 'accuracy' else '.6g')}" for name in names)
        click.echo(f"{prefix} {', '.join(shown)}")


def print_result(summary: Mapping[str, Any], as_json: bool) -> None:
    """Any warnings come last."""
    (print_json if as_json else _print_summary)(summary)
    for each in summary.get("warnings", ()):
        click.echo(one_line(each), err=as_json)


def _print_summary(summary: Mapping[str, Any]) -> None:
    click.echo(
        f"{summary['steps']:,} steps on {summary['rows']:,} rows in {summary['train_seconds']:.2f} s"
    )
    click.echo(f"weights sha256 {summary['weights_sha256']}")
    scored = {name.partition("_")[0] for name in summary} & {"validation", "test"}
    for prefix in sorted(scored, reverse=True) or ["train"]:
        if "class_weight" in summary and prefix != "test":
            click.echo(f"{prefix} scores, with the rows weighted as if all classes were as common:")
        print_scores(summary, prefix)


def note(text: str) -> None:
    click.echo(printable(text), err=True)


@contextmanager
def study_display() -> Iterator[Any]:
    """Gives a StudyObserver that prints. After Ctrl-C, it says how to resume."""
    from croupier.client.display import open_screen
    from croupier.studies.progress import StudyDisplay

    try:
        with open_screen(sys.stderr, time_left=True) as screen:
            yield StudyDisplay(screen)
    except KeyboardInterrupt:
        note("Repeat the command to go on from here.")
        raise
