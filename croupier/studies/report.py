"""Writes a study's folder: results.csv, figures/, and a report.html that needs no other file."""

from base64 import b64encode
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

from croupier.base.stores import Location
from croupier.base.tensorfile import replacing
from croupier.base.wording import counted, finite_or_none
from croupier.client.result import metric_columns
from croupier.data.spreadsheet import cell, write_csv
from croupier.models.metrics import own_metrics
from croupier.optim.schedules import anneals
from croupier.orders import describe_order
from croupier.studies.figures import LABELS, Captions, draw_comparison
from croupier.studies.findings import CONFIDENCE, Arm, Findings
from croupier.studies.grid import Exchange

FIGURES, REPORT, RESULTS = "figures", "report.html", "results.csv"
# The columns of `ranking` that a terminal has no room for.
DETAILS = ("Distance²", "MB fetched", "Rows moved")
_MOST_DIGITS = 9
_MEANINGS = {
    "Objective": "The objective, F, is the mean training loss with any L2 term. Lower is better.",
    "Spread": "Its spread is the standard deviation between the seeds. An order with a wide one may be "
    "unsettled even though it is last.",
    "Above the minimum": "Above the minimum is F − F*, where F* is the lowest that any weights have.",
    "Distance²": "Distance² is the squared distance from those weights.",
}
_CURVES = ("objective", "test-accuracy", "test-rmse", "test-loss", "gap", "distance")


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    remark: str = ""
    prose: bool = False  # its cells are sentences


def write_page(
    out: Path,
    title: str,
    verdicts: Sequence[str],
    tables: Sequence[Table],
    figures: Captions,
    notes: Sequence[str],
    bands: bool = True,
) -> None:
    """`bands` says that the figures' lines are means over seeds."""
    from jinja2 import Environment, StrictUndefined

    source = files("croupier.studies").joinpath("page.html").read_text("utf-8")
    template = Environment(autoescape=True, undefined=StrictUndefined).from_string(source)
    images = [
        (name, caption, b64encode((out / FIGURES / f"{name}.svg").read_bytes()).decode())
        for name, caption in figures.items()
    ]
    content = {"title": title, "verdicts": verdicts, "tables": tables, "notes": notes}
    with replacing(out / REPORT) as partial:
        partial.write_text(template.render(content, images=images, bands=bands), "utf-8", "replace")


def write_report(findings: Findings, out: Path, title: str) -> None:
    out.mkdir(parents=True, exist_ok=True)
    write_results(findings, out / RESULTS)
    for name in (*_CURVES, "speed-up", "rows-moved"):  # an earlier grid may have left some
        for ending in "svg", "pdf":
            (out / FIGURES / f"{name}.{ending}").unlink(missing_ok=True)
    figures = draw_comparison(findings, out / FIGURES)
    verdicts = [verdict.sentence for verdict in reversed(findings.verdicts)]
    tables = [
        ranking(findings),
        definitions(findings),
        *speed_up_tables(findings),
        *_step_sizes(findings),
    ]
    notes = describe(findings)
    if len(findings.shards) == 1:
        notes.append("A speed-up needs several shard counts, as in --shards 1,8.")
    elif not findings.speed_ups:
        notes.append("There is no speed-up, since too few shard counts reached the target.")
    write_page(out, title, verdicts, tables, figures, notes)


def write_results(findings: Findings, path: Path) -> None:
    """A line for each evaluation of each run, and one for a run that diverged."""
    runs = findings.comparison.runs
    metrics = metric_columns(each for run in runs for each in run.outcome.metrics)
    rows: list[list[object]] = []
    for arm in findings.tried:
        best = int(any(arm is each for each in findings.arms))
        for run in arm.runs:
            state = "diverged" if run.outcome.divergence else "succeeded"
            for each in run.outcome.metrics or [{}]:
                values = [finite_or_none(each.get(name)) for name in metrics]
                setting = arm.order, arm.shards, arm.lr, best, run.seed, state
                rows.append([*setting, *values, *arm.exchange])
    header = ["order", "shards", "step_size", "best_step_size", "seed", "state", *metrics]
    header += Exchange._fields
    write_csv(path, [header, *(map(cell, row) for row in rows)])


def _ranked(findings: Findings) -> list[Arm]:
    return sorted(findings.arms, key=lambda arm: (-arm.shards, arm.score))


def ranking(findings: Findings) -> Table:
    columns = [("Objective", "objective", _telling_apart(findings, "objective"))]
    if findings.seeds > 1:
        columns.append(("Spread", "spread", ".2g"))
    if findings.has("distance"):
        columns.append(("Above the minimum", "gap", _telling_apart(findings, "gap")))
        columns.append(("Distance²", "distance", _telling_apart(findings, "distance")))
    if findings.test_metric == "test_accuracy":
        columns.append(("Test accuracy", "test_accuracy", ".2%"))
    elif findings.test_metric:
        columns.append((LABELS[findings.test_metric], findings.test_metric, ".5g"))
    part = "test_" if findings.test_metric else "train_"
    reported = {
        name
        for run in findings.comparison.runs
        for each in run.outcome.metrics[-1:]
        for name in each
    }
    columns += [(name, part + name, ".5g") for name in own_metrics(reported, part)]
    columns.append(("Seconds", "train_seconds", ".2f"))
    remark = " ".join(
        [f"Means over {counted(findings.seeds, 'seed')}, best first."]
        + [_MEANINGS[title] for title, _, _ in columns if title in _MEANINGS]
        + ["Rows moved are those that a shard did not have in the epoch before."]
    )
    if findings.comparison.on_cluster:
        if findings.varies_exchange:
            columns.append(("MB exchanged", "exchanged", ",.2f"))
        columns.append(("MB fetched", "megabytes", ".1f"))
        remark += (
            " A worker fetches no rows that its cache still holds, or that it can read on the"
            " master's host."
        )
    rows = []
    for arm in _ranked(findings):
        values = ["diverged" if arm.diverged else _cell(arm, key, form) for _, key, form in columns]
        moved = findings.comparison.rows_moved.get((arm.order, arm.shards))
        share = "–" if moved is None else f"{moved:.0%}"
        rows.append(
            [arm.name, _standing(findings, arm), str(arm.shards), f"{arm.lr:.3g}", *values, share]
        )
    first = "Method" if findings.varies_exchange else "Order"
    titles = (title for title, _, _ in columns)
    header = [first, "Result", "Shards", "Step size", *titles, "Rows moved"]
    return Table("After the last epoch", header, rows, remark)


def _cell(arm: Arm, metric: str, form: str) -> str:
    if metric == "spread":
        return f"±{arm.curve('objective')[:, -1].std(ddof=1):{form}}"
    return f"{arm.final(metric):{form}}"


def _telling_apart(findings: Findings, metric: str) -> str:
    """A format with digits enough that different means look different."""
    means = {arm.final(metric) for arm in findings.arms if not arm.diverged}
    enough = (n for n in range(2, _MOST_DIGITS) if len({f"{x:.{n}g}" for x in means}) == len(means))
    return f"#.{next(enough, _MOST_DIGITS) + 1}g"


def _standing(findings: Findings, arm: Arm) -> str:
    (verdict,) = (each for each in findings.verdicts if each.shards == arm.shards)
    if arm.name not in verdict.leaders:
        return "beaten" if verdict.leaders else "failed"
    if verdict.winner:
        return "winner"
    return "lowest" if arm.name == verdict.leaders[0] else "unsettled"


def definitions(findings: Findings) -> Table:
    rows = [[order, describe_order(order)] for order in findings.orders]
    remark = (
        "A shard is one of the parts into which each step's rows are divided among the workers."
    )
    if findings.varies_exchange:
        remark += (
            " H is the number of steps that each shard takes by itself between averages. bf16 and"
            " int8 are shorter numbers for the wire."
        )
    return Table("The orders", ["Order", "Which rows come when"], rows, remark, prose=True)


def speed_up_tables(findings: Findings) -> list[Table]:
    rows = []
    for each in findings.speed_ups:
        ratio = f"{each.speed_up:.2f}{'*' if each.coarse else ''}"
        target, epochs = f"{each.target:#.6g}", f"{each.epochs:.2f}"
        rows.append([each.order, str(each.shards), target, epochs, ratio])
    remark = (
        "Each order is measured against itself, so this tells how it scales and not which is best."
        " It counts steps, and so leaves out the cost of communication."
    )
    if findings.shards[0] > 1:
        remark += f" It is measured against {findings.shards[0]} shards, the fewest in the grid."
    if anneals(findings.comparison.plan.spec.schedule):
        remark += (
            " This schedule spreads itself over the whole run, which blurs the epoch at which a target"
            " is met: --schedule constant gives a truer figure."
        )
    if any(each.coarse for each in findings.speed_ups):
        remark += (
            " * The target was met at the first evaluation: --evals-per-epoch gives a finer figure."
        )
    header = ["Order", "M", "Target objective", "Epochs", "M/α"]
    return [Table("Speed-up", header, rows, remark)] if rows else []


def _step_sizes(findings: Findings) -> list[Table]:
    if len(findings.tried) == len(findings.arms):
        return []
    rows = []
    for best in _ranked(findings):
        tried = findings.candidates(best.name, best.shards)
        cells = [_step_size_cell(arm, arm is best) for arm in tried]
        rows.append([best.name, str(best.shards), *cells])
    remark = (
        "The last objective at each step size. ▸ marks the one that the rest of this page uses."
    )
    if any(map(findings.at_the_edge, findings.arms)):
        remark += " Where that is the smallest or the largest, one beyond it might do better."
    header = ["Order", "M", *(f"lr {arm.lr:.3g}" for arm in tried)]
    return [Table("Step sizes", header, rows, remark)]


def _step_size_cell(arm: Arm, is_best: bool) -> str:
    if arm.diverged:
        return "diverged"
    return f"{'▸ ' if is_best else ''}{arm.final('objective'):#.7g}"


def describe(findings: Findings) -> list[str]:
    comparison = findings.comparison
    plan, spec, first = comparison.plan, comparison.plan.spec, findings.arms[0].runs[0].seed
    measure = "log(F − F*)" if comparison.optimum else "objective"
    notes = [
        f"{plan.rows:,} rows of {plan.signature.description.features:,} features. {comparison.notes[0]}",
        f"{plan.epochs:,} epochs with {spec.batch_size} rows a shard a step; {spec.optimizer} with the "
        f"schedule {spec.schedule}; λ = {spec.l2:.3g}.",
        f"Every order ran on the same seeds: {findings.seeds}, from {first}. An order wins if it beats each "
        f"other order in a paired t-test at {CONFIDENCE:.0%} of the final {measure}.",
        "The runs were on a cluster."
        if comparison.on_cluster
        else "The runs were inside one process, so they show no bytes or time of communication.",
        *comparison.notes[1:],
    ]
    if comparison.optimum:
        lowest = comparison.optimum.objective
        notes.append(f"The minimum, by Newton's method, is F* = {lowest:.10g}.")
    return notes


def summary(findings: Findings, out: Location) -> dict[str, Any]:
    """What `--json` prints."""
    metrics = [
        "objective",
        "distance",
        findings.test_metric or "",
        "train_seconds",
        "bytes_exchanged",
    ]
    optimum = findings.comparison.optimum

    def result(arm: Arm) -> dict[str, Any]:
        outline = {"order": arm.order, "shards": arm.shards, "lr": arm.lr, "diverged": arm.diverged}
        outline |= arm.exchange._asdict()
        for name in filter(findings.has, metrics):
            outline[name] = None if arm.diverged else finite_or_none(arm.final(name))
        return outline | {"rows_moved": findings.comparison.rows_moved.get((arm.order, arm.shards))}

    return {
        "verdicts": [asdict(verdict) for verdict in findings.verdicts],
        "results": [result(arm) for arm in _ranked(findings)],
        "speed_ups": [asdict(each) for each in findings.speed_ups],
        "lowest_objective": optimum and optimum.objective,
        "report": str(out / REPORT),
    }
