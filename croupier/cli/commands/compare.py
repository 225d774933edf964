"""`croupier compare` trains under several orders, local steps or compressions, and writes a report."""

import re
from dataclasses import fields
from typing import Any

import click

from croupier.base.stores import Location
from croupier.base.wording import one_line
from croupier.cli import locations
from croupier.cli import options as shared
from croupier.cli.printing import note, print_json, print_table, study_display

# A comma separates two orders, unless it is the one in blocks:SIZE,COUNT.
_ORDER = re.compile(r"\s*((?:local:)?blocks:[^,]*,\s*[0-9]+(?=\s*(?:,|$))|[^,]+)")


def _orders(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> list[str]:
    return [order.strip() for value in values for order in _ORDER.findall(value) or [value]]


def _list_of(kind: Any) -> Any:
    def parse(ctx: click.Context, option: click.Parameter, values: tuple[str, ...]) -> list[Any]:
        return [
            kind.convert(each.strip(), option, ctx) for value in values for each in value.split(",")
        ]

    return parse


@click.command(
    "compare",
    cls=shared.with_headings(
        orders="What to compare",
        test="Data",
        model="Model and training",
        workers="Where to run",
        out="Results",
    ),
)
@click.argument("data")
@click.option(
    "--orders",
    multiple=True,
    callback=_orders,
    metavar="ORDER,…",
    help="Any that `train --order` takes.  [default: global, local, once, iid, flipflop and, for a "
    "linear model, balanced]",
)
@click.option(
    "--shards",
    multiple=True,
    default=["8"],
    callback=_list_of(click.INT),
    metavar="M,…",
    help="With several, the report has the speed-up.  [default: 8]",
)
@click.option(
    "--local-steps",
    multiple=True,
    callback=_list_of(click.STRING),
    metavar="H,…",
    help="0 is Algorithm 1. With several, --orders is global unless given.  [default: 0]",
)
@click.option(
    "--compress",
    multiple=True,
    callback=_list_of(click.STRING),
    metavar="FORMAT,…",
    help="Of none, bf16 and int8. The same holds for --orders.  [default: none]",
)
@click.option("--seeds", default=3, show_default=True, help="How many. Every order gets the same.")
@click.option("--seed", type=int, help="The first of them.  [default: 0]")
@click.option(
    "--lr",
    "step_sizes",
    multiple=True,
    callback=_list_of(click.FLOAT),
    metavar="η,…",
    help="With several, each order gets its best.  [default: from the data's curvature]",
)
@click.option(
    "--target", type=float, help="The speed-up's objective.  [default: the lowest all reach]"
)
@click.option("--evals-per-epoch", "evaluations_per_epoch", default=1, show_default=True)
@click.option("--optimum/--no-optimum", default=True, help="Whether to solve for a linear model's.")
@shared.data_options
@shared.model_options
@shared.outer_options
@shared.place_options
@click.option(
    "--out",
    type=locations.FOLDER,
    default="comparison",
    show_default=True,
    help="For the report. Runs that it holds already are not trained again.",
)
@shared.json_option
def command(data: str, out: Location, as_json: bool, **options: Any) -> None:
    """Train on DATA in several ways, and report which does best."""
    from croupier.launch.engines import Place
    from croupier.studies import report
    from croupier.studies.compare import compare
    from croupier.studies.grid import Grid

    place = Place(**shared.take_place(options))
    grid = Grid(**{field.name: options.pop(field.name) for field in fields(Grid)})
    with study_display() as observer:
        findings = compare(data, out=out, grid=grid, place=place, observer=observer, **options)
    if as_json:
        print_json(report.summary(findings, out))
    else:
        table = report.ranking(findings)
        shown = [at for at, name in enumerate(table.header) if name not in report.DETAILS]
        header, *rows = ([row[at] for at in shown] for row in (table.header, *table.rows))
        for verdict in findings.verdicts:
            click.echo(one_line(verdict.sentence))
        print_table(header, rows)
        note(table.remark)
        for order, meaning in report.definitions(findings).rows:
            note(f"  {one_line(order)}: {meaning}")
    note(f"The report is {out / report.REPORT}")
