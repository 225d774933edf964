"""Options that several commands share. An option that is left out arrives as None."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import click
from click import option

F = TypeVar("F", bound=Callable[..., Any])
FOLDER = click.Path(file_okay=False, path_type=Path)


def _option_group(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        for each in reversed(options):
            function = each(function)
        return function

    return decorate


def with_headings(**headings: str) -> type[click.Command]:
    """A command whose help starts a section at each of the named options."""

    class Command(click.Command):
        def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
            sections: dict[str, list[tuple[str, str]]] = {}
            heading = "Options"
            for each in self.get_params(ctx):
                heading = headings.get(each.name or "", heading)
                if isinstance(each, click.Option) and (record := each.get_help_record(ctx)):
                    sections.setdefault(heading, []).append(record)
            for heading, records in sections.items():
                with formatter.section(heading):
                    formatter.write_dl(records)

    return Command


def _column_list(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(column.strip() for value in values for column in value.split(","))


def columns_option(name: str, help: str) -> Callable[[F], F]:
    return option(name, multiple=True, callback=_column_list, metavar="COLUMNS", help=help)


encoding_option = option("--encoding", metavar="NAME", help="Of text files.  [default: utf-8]")

data_options = _option_group(
    option("--test", metavar="DATA", help="Data to score the model on after each epoch."),
    option("--holdout", metavar="SHARE", help="Test on this share of DATA: 0.2, or last:0.2."),
    option("--label", metavar="COLUMN", help="A table's label column: a name or a position."),
    option("--weight", metavar="COLUMN", help="A table's column of row weights."),
    columns_option("--ignore", "Columns to leave out, with commas between."),
    columns_option("--categorical", "Columns to read as categories."),
    columns_option("--numeric", "Columns to read as numbers."),
    columns_option("--text", "Columns to read as free text."),
    option("--hash-bits", type=int, help="Hash all categories or indices into 2^BITS features."),
    encoding_option,
    option("--scale", metavar="auto|none", help="Whether to scale the columns.  [default: auto]"),
)

model_options = _option_group(
    option(
        "--model",
        help="auto, logistic, softmax, linear, poisson, fm:16, mlp:64,32,16 or FILE.py:NAME.  "
        "[default: auto]",
    ),
    option("--task", metavar="TASK", help="auto, classification or regression.  [default: auto]"),
    option("--intercept/--no-intercept", default=None, help="[default: intercept]"),
    option("--class-weight", metavar="none|balanced", help="Whether to weigh all classes alike."),
    option("--set", multiple=True, metavar="NAME=VALUE", help="An argument for your functions."),
    option("--l2", type=float, help="λ.  [default: 1/rows]"),
    option("--weight-decay", type=float, help="The same, by PyTorch's name."),
    option("--l1", type=float, help="Makes weights of sparse rows exactly 0.  [default: 0]"),
    option("--batch-size", type=int, help="b: rows per shard per step.  [default: from the data]"),
    option("--epochs", type=int, help="[default: from the data]"),
    option(
        "--optimizer",
        help="auto, lazy-adagrad, rowwise-adagrad, adagrad, ftrl, sgd or adamw.  [default: auto]",
    ),
    option("--momentum", type=float, help="For sgd.  [default: 0]"),
    option("--betas", metavar="B1,B2", help="For adamw.  [default: 0.9,0.999]"),
    option("--clip", type=float, help="The largest norm of a step's loss gradient. 0 is no limit."),
    option(
        "--schedule",
        help="linear[:F], constant, cosine[:F], stages[:F,F,…], strongly-convex, convex[:A2], "
        "non-convex or mishchenko.  [default: linear]",
    ),
    option("--warmup", type=int, metavar="STEPS", help="Rise to the schedule's first step size."),
    option("--average/--no-average", default=None, help="Deliver the mean of the iterates."),
    option("--eval-every", type=int, metavar="STEPS", help="Also evaluate within epochs."),
    option(
        "--eval-rows",
        type=int,
        help="Training rows to score each time; 0 is all.  [default: all, or 2,048 of a Dataset]",
    ),
    option("--threads", type=int, help="BLAS threads a worker. It changes the bits.  [default: 1]"),
)

validation_options = _option_group(
    option(
        "--validation", metavar="SHARE|DATA", help="Rows to decide by, apart from the test rows."
    ),
    option(
        "--patience", type=int, metavar="N", help="Stop after N evaluations with no better score."
    ),
    option(
        "--select-by",
        metavar="METRIC",
        help="The score: loss, accuracy, auc, average_precision, rmse, or your own as max:NAME or "
        "min:NAME.  [default: loss]",
    ),
)

outer_options = _option_group(
    option(
        "--outer-lr",
        type=float,
        help="The master's step along the mean of local steps.  [default: 1 to 1.5; 1 with --lr]",
    ),
    option("--outer-momentum", type=float, help="Its Nesterov momentum.  [default: 0]"),
)

# The next two groups are the options that a comparison varies.
exchange_options = _option_group(
    option("--compress", metavar="none|bf16|int8", help="For weights and gradients on the wire."),
    option(
        "--local-steps",
        metavar="H|epoch",
        help="Steps that each shard takes between averages.  [default: 0, for Algorithm 1]",
    ),
)

run_options = _option_group(
    option(
        "--order",
        help="global, local, once, fixed, iid, flipflop, balanced, riffle:K, top-to-random:K, "
        "blocks:SIZE,COUNT, local:riffle:K and the like, or FILE.py:NAME.  [default: global]",
    ),
    option("--shards", type=int, help="M, however many workers there are.  [default: 8]"),
    option("--seed", type=int, help="[default: 0]"),
    option("--lr", type=float, help="η.  [default: from the data's curvature]"),
)


def _or_variable(name: str, *names: str, **settings: Any) -> Callable[[F], F]:
    """An option that may come from a variable, as --address from CROUPIER_ADDRESS."""
    return option(
        name, *names, envvar=f"CROUPIER_{name[2:].upper()}", show_default=True, **settings
    )


def _master_options(required: bool) -> Callable[[F], F]:
    default = "127.0.0.1:50051" if required else None
    shown = partial(_or_variable, show_envvar=True)
    seconds = partial(_or_variable, type=click.FloatRange(0), metavar="SECONDS")
    return _option_group(
        shown("--address", default=default, metavar="HOST:PORT", help="A running master."),
        shown("--credentials", type=FOLDER, required=required, help="Its credentials folder."),
        seconds("--wait", "wait_s", default=2.0, help="How long to wait for them at first."),
    )


master_options: Callable[[Any], Any] = _master_options(required=True)

place_options = _option_group(
    option(
        "--workers",
        type=int,
        help="Local worker processes. With 0, train in this one.  [default: 2, or 0 for small steps]",
    ),
    option(
        "--spread",
        metavar="auto|always",
        help="With auto, a job is leased to one worker while that is faster.  [default: auto]",
    ),
    option(
        "--audit",
        type=float,
        metavar="SHARE",
        help="Of the tasks, for a second worker to repeat.  [default: 0.01]",
    ),
    option(
        "--one-arithmetic",
        is_flag=True,
        default=None,
        help="Keep a network on workers that compute as its first did.",
    ),
    option("--no-shared-memory", is_flag=True, help="Send a local cluster's tensors over gRPC."),
    option("--device", default="cpu", help="For a local run of a PyTorch model: cpu or cuda."),
    _master_options(required=False),
)

json_option = option("--json", "as_json", is_flag=True, help="Print JSON on standard output.")

model_file_option = option(
    "--model-file",
    type=click.Path(exists=True, path_type=Path),
    help="For a PyTorch model: the Python file that it was trained with.",
)


def take_place(options: dict[str, Any]) -> dict[str, Any]:
    """Removes `place_options` from a command's options, and gives them as the fields of a Place."""
    names = "workers", "address", "credentials", "device", "wait_s"
    place = {name: options.pop(name) for name in names}
    source = click.get_current_context().get_parameter_source("address")
    if place["workers"] is not None and source is click.core.ParameterSource.ENVIRONMENT:
        place["address"] = None  # what is typed wins over the environment
    return place | {"shared_memory": not options.pop("no_shared_memory")}
