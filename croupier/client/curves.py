"""The picture of a job's learning curves that `--out` gets."""

import gc
import io
import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from math import nan
from subprocess import PIPE, Popen
from typing import TYPE_CHECKING, Any

from croupier.models.metrics import Metrics, own_metrics

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Plot = Callable[[Sequence[Metrics], Mapping[str, Any]], bytes]

_COLOURS = "#2f7ed8", "#e8833a", "#1fa37a"  # training, test and validation
_FEW_POINTS, _MOST_PANELS = 30, 4
# A loss that spans more than this ratio would look flat on a linear axis.
_LOGARITHMIC_FROM = 30
_DRAWN_WITHIN_S = 120


def curves_figure(history: Sequence[Metrics], spec: Mapping[str, Any]) -> "Figure":
    # Imported late, as it is slow. Without pyplot, no window opens and no global state changes.
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator, PercentFormatter

    last = history[-1]
    test_loss = "test_log_loss" if "test_log_loss" in last else "test_loss"
    panels = {"Loss": {"objective": "training objective", test_loss: test_loss.replace("_", " ")}}
    panels["Loss"]["validation_loss"] = "validation loss"
    scores = {"accuracy": "Accuracy", "rmse": "RMSE"} | {x: x for x in own_metrics(last, "train_")}
    for score, heading in scores.items():
        if f"train_{score}" in last and len(panels) < _MOST_PANELS:
            panels[heading] = {
                f"train_{score}": "training",
                f"test_{score}": "test",
                f"validation_{score}": "validation",
            }
    figure = Figure(figsize=(5 * len(panels), 3.8), dpi=120, layout="constrained")
    title = f"{spec['model']}, {spec['order']} order, {spec['optimizer']} with lr {spec['lr']:.3g}"
    figure.suptitle(title, parse_math=False, wrap=True)
    epochs, marker = [each["epoch"] for each in history], "o" if len(history) < _FEW_POINTS else ""
    (row,) = figure.subplots(1, len(panels), squeeze=False)
    for axes, (heading, lines) in zip(row, panels.items(), strict=True):
        for (key, label), colour in zip(lines.items(), _COLOURS, strict=True):
            if key in last:
                values = [each.get(key, nan) for each in history]
                axes.plot(epochs, values, color=colour, label=label, marker=marker, markersize=3)
        axes.set_title(heading, loc="left", fontsize=11)
        axes.set_xlabel("epoch")
        axes.set_xlim(0, 1.03 * epochs[-1])
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color="#e4e7eb")
        axes.legend(frameon=False, loc="best")
    objectives = [each["objective"] for each in history]
    if 0 < _LOGARITHMIC_FROM * min(objectives) < max(objectives):
        row[0].set_yscale("log")
    if "train_accuracy" in last:
        row[1].yaxis.set_major_formatter(PercentFormatter(1))
    return figure


def curves_png(history: Sequence[Metrics], spec: Mapping[str, Any]) -> bytes:
    curves_figure(history, spec).savefig(png := io.BytesIO(), format="png")
    return png.getvalue()


@contextmanager
def plotter() -> Iterator[Plot]:
    """As `curves_png`, for one picture. Another process loads matplotlib meanwhile, which takes a second."""
    if "matplotlib.figure" in sys.modules:
        yield curves_png
        return
    # In a session of its own it gets no Ctrl-C. If this process is killed, its input ends.
    command = [sys.executable, "-P", "-m", __name__]
    with Popen(command, stdin=PIPE, stdout=PIPE, stderr=PIPE, start_new_session=True) as process:

        def plot(history: Sequence[Metrics], spec: Mapping[str, Any]) -> bytes:
            # As a line, since the end of its input never comes while a fork of this process lives.
            line = json.dumps([history, spec]).encode() + b"\n"
            png, complaint = process.communicate(line, _DRAWN_WITHIN_S)
            if process.returncode:
                raise RuntimeError(complaint.decode(errors="replace").strip().rpartition("\n")[2])
            return png

        try:
            yield plot
        finally:
            process.kill()


def _serve() -> None:
    gc.disable()
    # A first picture loads the fonts and fills the caches.
    curves_png([{"epoch": 1, "objective": 1}], {"model": "", "order": "", "optimizer": "", "lr": 1})
    sys.stdout.buffer.write(curves_png(*json.loads(sys.stdin.readline())))
    sys.stdout.flush()
    os._exit(0)  # the caller waits, and unloading would take a tenth of a second


if __name__ == "__main__":
    _serve()
