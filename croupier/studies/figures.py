"""Draws a study's figures, each as SVG and as PDF. Matplotlib loads with the first of them."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from textwrap import wrap
from typing import Any

import numpy as np

from croupier.base.tensorfile import replacing
from croupier.base.wording import one_line
from croupier.studies.findings import Arm, Findings, joined_with_and

LABELS = {
    "epoch": "Epochs",
    "train_seconds": "Seconds in steps",
    "rows": "Rows trained on",
    "exchanged": "MB exchanged",
    "objective": "Objective $F$",
    "gap": "$F - F^*$",
    "distance": r"$\|w - w^*\|^2$",
    "test_accuracy": "Test accuracy",
    "test_rmse": "Test RMSE",
    "test_loss": "Test loss",
}
# Okabe and Ito's colours, with dashes as well, so that lines differ in greyscale too.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#000000", "#56B4E9", "#777777")
_DASHES = ("-", "--", "-.", (0, (1, 1)), (0, (4, 1, 1, 1, 1, 1)))
_MARKERS = "osD^vPX"
_PANEL_INCHES, _LEGEND_INCHES, _MOST_POINTS = (3.6, 2.8), 1.3, 120
_NAME_WIDTH = 22
_STYLE = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e6e6e6",
    "lines.linewidth": 1.3,
    "lines.markersize": 4,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "legend.handlelength": 2.6,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "svg.hashsalt": "croupier",  # the same figure gives the same file
}


# By the name of the figure's files, without the extension.
Captions = dict[str, str]


def as_label(text: str) -> str:
    """Escapes a user's text, which Matplotlib must not read as a formula, and wraps it."""
    text = one_line(text)
    parts = re.split(r"(?<=\.py:)", text) if len(text) > _NAME_WIDTH else [text]
    return "\n".join(line for part in parts for line in wrap(part, _NAME_WIDTH)).replace("$", r"\$")


def line_style(number: int) -> dict[str, Any]:
    return {"color": _COLOURS[number % len(_COLOURS)], "linestyle": _DASHES[number % len(_DASHES)]}


def point_style(number: int) -> dict[str, Any]:
    return line_style(number) | {"marker": _MARKERS[number % len(_MARKERS)]}


@contextmanager
def drawing(
    folder: Path, name: str, panels: int = 1, one_legend: bool = True, columns: int = 2
) -> Iterator[list[Any]]:
    """Gives the panels' axes, and saves the figure afterwards."""
    from matplotlib import style
    from matplotlib.figure import Figure

    columns = min(panels, columns)
    rows = -(-panels // columns)
    width = min(columns, 2.5) * _PANEL_INCHES[0] + (_LEGEND_INCHES if one_legend else 0)
    size = width, rows * _PANEL_INCHES[1]
    with style.context(["default", _STYLE]):
        figure = Figure(size, layout="constrained")
        axes = [figure.add_subplot(rows, columns, number + 1) for number in range(panels)]
        yield axes
        if one_legend:
            _add_legend(figure, axes, loc="outside right center")
        else:
            for each in axes:
                _add_legend(each, [each], loc="best")
        folder.mkdir(parents=True, exist_ok=True)
        for ending, date in ("svg", "Date"), ("pdf", "CreationDate"):
            with replacing(folder / f"{name}.{ending}") as partial:
                figure.savefig(partial, format=ending, metadata={date: None, "Creator": None})


def _add_legend(owner: Any, axes: list[Any], loc: str) -> None:
    """Lines are named by `label=`, which Matplotlib would drop if it began with an underscore."""
    lines = {line.get_label(): line for each in axes for line in each.lines}
    lines = {label: line for label, line in lines.items() if not label.startswith("_child")}
    if lines:
        legend = owner.legend(list(lines.values()), ["-"] * len(lines), loc=loc)
        for text, label in zip(legend.get_texts(), lines, strict=True):
            text.set_text(label)


def plot_seeds(axes: Any, x: Any, values: Any, label: str, style: dict[str, Any]) -> None:
    """`values` is seeds × points. Draws their mean, in a band from the lowest to the highest."""
    axes.plot(x, values.mean(axis=0), label=label, **style)
    low, high = values.min(axis=0), values.max(axis=0)
    axes.fill_between(x, low, high, color=style["color"], alpha=0.15, linewidth=0)


def plot_arms(axes: Any, arms: Sequence[Arm], x: str, y: str, label: str = "{arm.name}") -> None:
    from matplotlib.ticker import MaxNLocator

    for number, arm in enumerate(arms):
        if arm.diverged:
            continue
        places, values = arm.curve(x).mean(axis=0), arm.curve(y)
        shown = np.unique(np.linspace(0, len(places) - 1, _MOST_POINTS).round().astype(int))
        places, values = places[shown], values[:, shown]
        style = (point_style if len(places) < 3 else line_style)(number)
        plot_seeds(axes, places, values, as_label(label.format(arm=arm)), style)
    axes.set(xlabel=LABELS[x], ylabel=LABELS[y])
    if x == "exchanged":  # arms differ in it by orders of magnitude
        axes.set_xscale("log")
    else:
        axes.set_xlim(left=0)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=x == "epoch", steps=[1, 2, 5, 10]))
    low, high = axes.dataLim.intervaly
    if not axes.lines:
        axes.text(0.5, 0.5, "Every order diverged", ha="center", transform=axes.transAxes)
    elif y != "test_accuracy" and 0 < 10 * low < high:
        axes.set_yscale("log")


def plot_speed_up(axes: Any, findings: Findings) -> None:
    """Leaves out points that met the target at once, which would look like perfect scaling."""
    from matplotlib.ticker import FormatStrFormatter, NullFormatter

    shards = np.array(findings.shards)
    axes.plot(shards, shards / shards[0], color="#999999", linewidth=0.8, label="linear")
    for number, order in enumerate(findings.names):
        found = [each for each in findings.speed_ups if each.order == order and not each.coarse]
        points = [each.shards for each in found], [each.speed_up for each in found]
        if found:
            axes.plot(*points, label=as_label(order), **point_style(number))
    if any(each.coarse for each in findings.speed_ups):
        note = "Left out: points where the target\nwas met at the first evaluation"
        axes.text(0.03, 0.97, note, va="top", fontsize=8, transform=axes.transAxes)
    axes.set_xscale("log", base=2)
    axes.set_yscale("log", base=2)
    axes.set_xticks(shards)
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_formatter(FormatStrFormatter("%g"))
        axis.set_minor_formatter(NullFormatter())
    against = "" if shards[0] == 1 else f", against $M$ = {shards[0]}"
    axes.set(xlabel="Shards $M$", ylabel=rf"Speed-up $M/\alpha${against}")


def plot_rows_moved(axes: Any, findings: Findings, shards: int) -> None:
    shares = [100 * findings.comparison.rows_moved[order, shards] for order in findings.orders]
    colours = [line_style(number)["color"] for number in range(len(shares))]
    bars = axes.barh(range(len(shares)), shares, color=colours, height=0.6)
    axes.bar_label(bars, fmt="%.0f%%", padding=3)
    axes.set_yticks(range(len(shares)), map(as_label, findings.orders))
    axes.invert_yaxis()
    axes.grid(False, axis="y")
    axes.set(xlim=(0, 105), xlabel="Rows new to their shard,\n% an epoch", title=f"$M$ = {shards}")


def draw_comparison(findings: Findings, folder: Path) -> Captions:
    curves = {"objective": "The training objective"}
    if findings.test_metric:
        curves[findings.test_metric] = LABELS[findings.test_metric]
    if findings.has("distance"):
        curves["gap"] = "The objective's excess over its minimum"
        curves["distance"] = "The squared distance to the optimum"
    costs = {"epoch": "epochs", "train_seconds": "time"}
    if findings.varies_exchange:
        traffic = {"exchanged": "bytes"} if findings.comparison.on_cluster else {}
        costs = {"rows": "rows", **traffic, "train_seconds": "time"}
    captions = {}
    for metric, subject in curves.items():
        name = metric.replace("_", "-")
        with drawing(folder, name, len(costs) * len(findings.shards), columns=len(costs)) as axes:
            for each, (shards, x) in zip(axes, product(findings.shards, costs), strict=True):
                plot_arms(each, findings.at(shards), x, metric)
                each.set_title(f"$M$ = {shards}")
        captions[name] = f"{subject}, against {joined_with_and(list(costs.values()))}."
    if findings.speed_ups:
        with drawing(folder, "speed-up") as (only,):
            plot_speed_up(only, findings)
        captions["speed-up"] = (
            "The speed-up M/α, where M shards need α times the epochs to reach the objective "
            f"{findings.speed_ups[0].target:.6g}. Each order is measured against itself."
        )
    several = [each for each in findings.shards if each > 1]
    if findings.comparison.rows_moved and several and not findings.varies_exchange:
        with drawing(folder, "rows-moved", len(several), one_legend=False) as axes:
            for each, shards in zip(axes, several, strict=True):
                plot_rows_moved(each, findings, shards)
        captions["rows-moved"] = (
            "Rows moved: those that a shard did not have in the epoch before. A worker that can hold "
            "only its own shards must fetch them."
        )
    return captions
