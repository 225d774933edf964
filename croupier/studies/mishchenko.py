"""The w8a experiments of Mishchenko, Khaled and Richtárik: convergence, variance, and the points x_i."""

from dataclasses import astuple, dataclass, fields
from functools import partial
from math import log, sqrt
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from croupier import algorithm
from croupier.base.arrays import Array
from croupier.client.request import Request, parse_options
from croupier.data.dataset import Dataset
from croupier.data.source import WholeData
from croupier.data.splits import Split
from croupier.data.spreadsheet import write_csv
from croupier.errors import InputError
from croupier.job.defaults import resolve
from croupier.job.plan import Plan
from croupier.models.base import ModelSetup
from croupier.step.replica import Replica
from croupier.studies.advice import measure_smoothness
from croupier.studies.figures import Captions, drawing, line_style, plot_arms, point_style
from croupier.studies.findings import Findings
from croupier.studies.grid import Grid, run_grid, with_spec
from croupier.studies.objective import Objective
from croupier.studies.recipes import find_file, read_rows
from croupier.studies.report import FIGURES, Table, describe, ranking, write_page, write_results
from croupier.studies.trials import Trials
from croupier.studies.variance import Variance, measure_variances
from croupier.training.attachments import Attachments
from croupier.training.state import Training

ORDERS = ("global", "once", "iid", "fixed", "flipflop", "balanced")
_FILE_NAMES = ("w8a", "w8a.bz2", "w8a.gz", "w8a.txt", "w8a*.npz")
_VARIANCE_ROWS = 64
# As shares of 1/L_max.
_STEP_SIZES = (1e-4, 1e-3, 1e-2, 1e-1, 1.0)
_BATCH_ROWS = (1, 4, 16, 64, 256, 1024)
_TRACED_EPOCHS, _TRACING_RUN_EPOCHS = 30, 1200


@dataclass(frozen=True)
class Trace:
    """Squared distances before each step of some epochs: epochs × steps."""

    epochs: list[int]
    to_optimum: Array
    to_limit_point: Array


def setting(data: Dataset, epochs: int = 250, batch_size: int = 512) -> Request:
    """The problem of the authors' talk, whose λ is the loss's smoothness over √n."""
    options = {"model": "logistic", "intercept": False, "scale": "none", "optimizer": "sgd"}
    options |= {"shards": 1, "batch_size": batch_size, "epochs": epochs}
    bare = resolve(parse_options(options | {"l2": 0.0, "lr": 1.0}).spec, data, None)
    l2 = measure_smoothness(bare, data).L / sqrt(len(data))
    return parse_options(options | {"l2": l2, "schedule": "mishchenko"})


def reproduce(trials: Trials, folder: Path, quick: bool) -> list[str]:
    """Returns the verdicts."""
    file = find_file(folder, "w8a training file", _FILE_NAMES)
    data = read_rows(trials, file, quick)
    with threadpool_limits(1):
        request = setting(data, 10, 32) if quick else setting(data)
    comparison = run_grid(trials, request, (data, None), Grid(ORDERS, [1], 2 if quick else 3))
    if comparison.optimum is None:
        raise InputError(f"the search for the optimum did not settle on {file}")
    findings, plan, optimum = Findings(comparison), comparison.plan, comparison.optimum.weights
    write_results(findings, trials.out / "convergence.csv")

    trials.observer.note("Measuring the variances, and tracing the iterates.")
    with threadpool_limits(1):
        objective, worst = Objective(plan, data.rows), measure_smoothness(plan, data).L_max
        measure = partial(measure_variances, objective, optimum, l_max=worst)
        by_step = measure(_VARIANCE_ROWS, [share / worst for share in _STEP_SIZES])
        by_batch = [measure(size, [1 / worst])[0] for size in _BATCH_ROWS if size < len(data) / 2]
        epochs = 20 if quick else _TRACING_RUN_EPOCHS
        steady = with_spec(plan, order="global", schedule="constant", lr=1 / worst, epochs=epochs)
        trace = trace_iterates(steady, data, objective, optimum)
    header = [each.name for each in fields(Variance)]
    write_csv(trials.out / "variance.csv", [header, *map(astuple, by_step + by_batch)])

    figures = _draw(trials.out / FIGURES, findings, by_step, by_batch, trace)
    to_optimum, to_limit = trace.to_optimum[-1].mean(), trace.to_limit_point[-1].mean()
    verdicts = [
        findings.verdicts[0].sentence,
        f"At B = {by_step[0].batch_rows} and γ = 1e-4/L_max, ln σ²_* = {log(by_step[0].at_optimum):.2f} and "
        f"ln σ²_shuffle = {log(by_step[0].shuffle):.2f}.",
        f"In epoch {epochs:,} of global at γ = 1/L_max, the iterates' mean squared distance is "
        f"{to_limit:.1e} from x_i and {to_optimum:.1e} from x*.",
    ]
    tables = [ranking(findings), _variance_table(by_step + by_batch)]
    title = "Mishchenko et al.: random reshuffling" + (" (quick setting)" if quick else "")
    notes = [f"The file is {file.name}.", *describe(findings)]
    write_page(trials.out, title, verdicts, tables, figures, notes)
    return verdicts


def trace_iterates(plan: Plan, data: Dataset, objective: Objective, optimum: Array) -> Trace:
    """Trains in this process at a constant step size, since no job reports its every iterate."""
    steps, order = plan.geometry.steps_per_epoch, plan.order()
    epochs = np.unique(np.linspace(1, plan.epochs - 1, _TRACED_EPOCHS).round().astype(int)).tolist()
    training = Training(plan, Attachments(data))
    replica = Replica(plan.model(ModelSetup()), order, WholeData({Split.TRAIN: data}), {})
    slopes = plan.signature.loss.evaluate(objective.outputs(optimum), objective.targets)[1]
    distances = np.empty((2, len(epochs), steps))
    point, seen = optimum, 0
    for _ in algorithm.run(training, replica):
        epoch, step = divmod(training.step, steps)
        if training.step == seen or epoch not in epochs:
            continue
        seen, iterate = training.step, training.parameters.iterate()
        point = point if step else optimum
        squares = np.square(iterate - optimum).sum(), np.square(iterate - point).sum()
        distances[:, epochs.index(epoch), step] = squares
        rows = order.rows(epoch, step, 0)
        gradient = objective.batch_sum(rows, slopes[rows]) + len(rows) * objective.decay(optimum)
        point = point - plan.lr / plan.geometry.step_rows * gradient
    return Trace(epochs, distances[0], distances[1])


def _variance_table(variances: list[Variance]) -> Table:
    rows = []
    for each in variances:
        values = each.step_size, each.at_optimum, each.lower_bound, each.shuffle, each.upper_bound
        rows.append([str(each.batch_rows), *(f"{value:.2e}" for value in values)])
    return Table("Variance", ["B", "γ", "σ²_*", "Lower bound", "σ²_shuffle", "Upper bound"], rows)


def _draw(
    folder: Path,
    findings: Findings,
    by_step: list[Variance],
    by_batch: list[Variance],
    trace: Trace,
) -> Captions:
    with drawing(folder, "mishchenko-convergence", 2) as axes:
        for each, metric in zip(axes, ("distance", "gap"), strict=True):
            plot_arms(each, findings.arms, "epoch", metric)
    with drawing(folder, "mishchenko-variance", 2) as axes:
        panels = (axes[0], by_step, "step_size"), (axes[1], by_batch, "batch_rows")
        for each, variances, across in panels:
            places = [getattr(one, across) for one in variances]
            at_optimum = [one.at_optimum for one in variances]
            shuffle = [one.shuffle for one in variances]
            each.plot(places, at_optimum, label=r"$\sigma^2_*$", **point_style(1))
            each.plot(places, shuffle, label=r"$\sigma^2_\mathrm{shuffle}$", **point_style(0))
            bounds = [(one.lower_bound, one.upper_bound) for one in variances]
            each.plot(places, bounds, color="#777777", linestyle=":", label=["its bounds"] * 2)
            each.set(xscale="log", yscale="log", ylabel="Variance")
        axes[0].set(xlabel=r"Step size $\gamma$", title=f"$B$ = {by_step[0].batch_rows}")
        axes[1].set(xlabel="Rows in a batch, $B$", title=r"$\gamma = 1/L_\mathrm{max}$")
    with drawing(folder, "mishchenko-within-epoch", 2) as (whole, last):
        lines = [("x^*", trace.to_optimum, 1), ("x_i", trace.to_limit_point, 0)]
        for point, distances, number in lines:
            style = {"label": rf"$\|x - {point}\|^2$", **line_style(number)}
            whole.plot(np.add(trace.epochs, 1), distances.mean(axis=1), **style)
            last.plot(distances[-1], **style)
        whole.set(yscale="log", xlabel="Epochs", ylabel="Mean over the epoch's steps")
        last.set(yscale="log", xlabel="Step $i$ of the last epoch", ylabel="Before the step")
    return {
        "mishchenko-convergence": "Convergence under the talk's schedule.",
        "mishchenko-variance": "The two variances, against the step size and against the batch size.",
        "mishchenko-within-epoch": "At a constant step size: the distance from x*, and from the points x_i.",
    }
