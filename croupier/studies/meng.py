"""Figures 1 and 2 of Meng et al., and a sweep over the insufficient shuffles of their section 5."""

from dataclasses import replace
from math import sqrt
from pathlib import Path
from typing import Any

import numpy as np

from croupier.client.request import parse_options
from croupier.data.dataset import Dataset
from croupier.data.dataset_writer import subset
from croupier.studies import figures, report
from croupier.studies.advice import check_shuffle
from croupier.studies.figures import LABELS, Captions, drawing, plot_arms, point_style
from croupier.studies.findings import Findings
from croupier.studies.grid import Grid, run_grid, with_spec
from croupier.studies.recipes import find_file, read_rows
from croupier.studies.report import Table
from croupier.studies.trials import Trials

_LOGISTIC = {"model": "logistic", "intercept": False, "scale": "none", "batch_size": 5, "epochs": 4}
_LOGISTIC |= {"schedule": "convex:100"}
_NETWORK = {"model": "mlp:64,32,16", "batch_size": 20, "epochs": 10, "schedule": "constant"}
_LOGISTIC_GRID = Grid(
    ["global"], (1, 2, 4, 8, 16), 3, (2.0, 4.0, 8.0, 16.0), evaluations_per_epoch=8
)
# The paper's three step sizes are read as candidates. They are far apart, so 0.15 is added.
_NETWORK_GRID = Grid(["global"], (1, 2, 4, 8), 3, (0.5, 0.15, 0.05, 0.005))
# At 0.5 the network's objective oscillates, and chance would rank the orders.
_STABLE_STEP_SIZE = 0.05
_ORDERS, _SHARDS = ("global", "iid", "local"), 8
_RIFFLES = (1, 2, 3, 4, 6, 8, 12, 20, 32)
_MOVES_PER_ROW = (0.25, 0.5, 1, 2, 4, 8, 20)
_BLOCK_ROWS, _BLOCKS_IN_A_RUN = 100, (1, 2, 4, 16, 64)
# Under each axis label, the orders by their place on that axis.
Families = dict[str, dict[float, str]]


def reproduce(trials: Trials, folder: Path, quick: bool) -> list[str]:
    """Returns the verdicts."""
    rcv1_file = find_file(folder, "RCV1 training file", ("rcv1*train*", "rcv1*"))
    cifar_file = find_file(folder, "CIFAR-10 training file", ("cifar*train*", "cifar*"))
    rcv1, cifar = read_rows(trials, rcv1_file, quick), read_rows(trials, cifar_file, quick)

    def study(name: str, data: Dataset, options: dict[str, Any], grid: Grid) -> Findings:
        if quick:
            options = options | {"epochs": 2}
            shards, step_sizes = sorted({grid.shards[0], grid.shards[-1]}), grid.step_sizes[:3][-1:]
            grid = Grid(grid.orders, shards, seeds=1, step_sizes=step_sizes)
        request = parse_options(options | {"l2": 1 / sqrt(len(data))})
        findings = Findings(run_grid(trials, request, (data, None), grid))
        report.write_results(findings, trials.out / f"{name}.csv")
        return findings

    tasks = {}
    for name, data, options, grid, step_sizes in (
        ("RCV1", rcv1, _LOGISTIC, _LOGISTIC_GRID, _LOGISTIC_GRID.step_sizes),
        ("CIFAR-10", cifar, _NETWORK, _NETWORK_GRID, [_STABLE_STEP_SIZE]),
    ):
        scaling = study(f"{name.lower()}-shards", data, options, grid)
        at_eight = replace(grid, orders=_ORDERS, shards=[_SHARDS], step_sizes=step_sizes)
        tasks[name] = scaling, study(f"{name.lower()}-orders", data, options, at_eight)

    # A weak shuffle does no harm on a mixed file, nor on a sorted one cut into shards, which gives
    # every step its share of each class. So the sweep uses sorted rows and one shard.
    ordered = subset(rcv1, np.argsort(rcv1.rows.labels, kind="stable"), trials.scratch)
    families = _families(len(ordered), quick)
    weak = [order for family in families.values() for order in family.values()]
    lr = tasks["RCV1"][1].arms[0].lr
    one_sequence = _LOGISTIC | {"batch_size": 5 * _SHARDS}
    sweep = study("rcv1-shuffles", ordered, one_sequence, Grid(["global", *weak], [1], 3, [lr]))

    captions = _draw(trials.out / report.FIGURES, tasks, sweep, families)
    verdicts = [f"{name}: {orders.verdicts[0].sentence}" for name, (_, orders) in tasks.items()]
    tables = [
        replace(table, title=f"{name}: {table.title[0].lower()}{table.title[1:]}")
        for name, (scaling, orders) in tasks.items()
        for table in (*report.speed_up_tables(scaling), report.ranking(orders))
    ]
    notes = [f"The files are {rcv1_file.name} and {cifar_file.name}."]
    notes += [f"{name}: {note}" for name in tasks for note in report.describe(tasks[name][0])]
    title = "Meng et al.: distributed SGD with shuffling" + (" (quick setting)" if quick else "")
    report.write_page(trials.out, title, verdicts, [*tables, _sweep_table(sweep)], captions, notes)
    return verdicts


def _families(rows: int, quick: bool) -> Families:
    stride = 4 if quick else 1
    moves = {share: max(1, round(share * rows)) for share in _MOVES_PER_ROW[::stride]}
    runs = _BLOCKS_IN_A_RUN[::stride]
    return {
        "Riffles $K$": {count: f"riffle:{count}" for count in _RIFFLES[::stride]},
        "Top-to-random moves, $K/n$": {k: f"top-to-random:{moves[k]}" for k in moves},
        f"Blocks of {_BLOCK_ROWS} rows in a run": {k: f"blocks:{_BLOCK_ROWS},{k}" for k in runs},
    }


def _sweep_table(sweep: Findings) -> Table:
    plan, rows = sweep.comparison.plan, []
    threshold = sqrt(plan.geometry.step_rows) / plan.rows
    for arm in sweep.arms:
        error = check_shuffle(with_spec(plan, order=arm.order))
        epsilon = [f"{error.epsilon:.2g}", error.kind] if error else ["0", "exact"]
        last = "diverged" if arm.diverged else f"{arm.final(_plotted_metric(sweep)):.1e}"
        rows.append([arm.order, *epsilon, last])
    remark = f"Meng's threshold for ε is {threshold:.2g}. These runs have one shard."
    header = ["Order", "ε", "Which is", "F − F*" if sweep.has("gap") else "Objective"]
    return Table("RCV1, sorted by label: insufficient shuffles", header, rows, remark)


def _plotted_metric(findings: Findings) -> str:
    return "gap" if findings.has("gap") else "objective"


def _draw(
    folder: Path, tasks: dict[str, tuple[Findings, Findings]], sweep: Findings, families: Families
) -> Captions:
    with drawing(folder, "meng-figure-1", 4, one_legend=False) as axes:
        for row, (name, (scaling, _)) in enumerate(tasks.items()):
            curves, speed_up = axes[2 * row : 2 * row + 2]
            plot_arms(curves, scaling.arms, "epoch", _plotted_metric(scaling), "M = {arm.shards}")
            figures.plot_speed_up(speed_up, scaling)
            curves.set_title(f"({'ac'[row]}) {name}")
            speed_up.set_title(f"({'bd'[row]}) {name}")
    with drawing(folder, "meng-figure-2", 4, one_legend=False) as axes:
        panels = [(other, name) for other in _ORDERS[1:] for name in tasks]
        for each, letter, (other, name) in zip(axes, "abcd", panels, strict=True):
            orders = tasks[name][1]
            pair = [arm for arm in orders.arms if arm.order in ("global", other)]
            plot_arms(each, pair, "epoch", _plotted_metric(orders))
            each.set_title(f"({letter}) {name}, $M$ = {_SHARDS}")
    with drawing(folder, "meng-shuffles", 3, columns=3) as axes:
        metric = _plotted_metric(sweep)
        last = {arm.order: arm.curve(metric)[:, -1] for arm in sweep.arms if not arm.diverged}
        for each, (label, family) in zip(axes, families.items(), strict=True):
            places = [place for place, order in family.items() if order in last]
            values = np.array([last[family[place]] for place in places]).reshape(-1, sweep.seeds)
            figures.plot_seeds(each, places, values.T, "weak shuffle", point_style(1))
            each.set_title(next(iter(family.values())).partition(":")[0])
            if "global" in last:
                each.axhline(last["global"].mean(), color=point_style(0)["color"], label="global")
            each.set(xscale="log", yscale="log", xlabel=label, ylabel=f"Last {LABELS[metric]}")
            each.set_xticks(places[::2], [f"{place:g}" for place in places[::2]])
            each.set_xticks([], minor=True)
        limits = np.array([each.get_ylim() for each in axes])
        for each in axes:
            each.set_ylim(limits.min(), limits.max())
    return {
        "meng-figure-1": "Figure 1: global shuffling on more and more shards, and its speed-up.",
        "meng-figure-2": "Figure 2: global shuffling against iid sampling, and against local.",
        "meng-shuffles": "Insufficient shuffles of RCV1, sorted by label.",
    }
