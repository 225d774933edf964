"""`croupier compare`: from data to a report on which order trains it best."""

import os
from math import isfinite
from typing import Any

from croupier.base.stores import Address, is_name, location
from croupier.client.request import parse_options
from croupier.client.submission import read_submission
from croupier.data.reading import Source
from croupier.errors import InputError
from croupier.launch.engines import Place
from croupier.studies.findings import Findings
from croupier.studies.grid import Grid, parse_orders, run_grid
from croupier.studies.out import study_folder
from croupier.studies.progress import StudyObserver
from croupier.studies.report import write_report
from croupier.studies.trials import open_trials

_NOT_FOR_ALL_RUNS = (
    "order",
    "shards",
    "lr",
    "local_steps",
    "compress",
    "init",
    "record_order",
    "validation",
)


def compare(
    data: Source,
    test: Source | None = None,
    *,
    out: str | os.PathLike[str] | Address,
    grid: Grid | None = None,
    place: Place | None = None,
    target: float | None = None,
    observer: StudyObserver | None = None,
    **options: Any,
) -> Findings:
    """`options` are those of `croupier.train` that all runs share.

    `target` is the objective at which the speed-up is measured. Runs that `out` already holds are
    not trained again.
    """
    grid, observer = grid or Grid(), observer or StudyObserver()
    for name in options.keys() & _NOT_FOR_ALL_RUNS:
        raise InputError(
            f"compare takes no option {name!r}. What a comparison may vary goes in the grid"
        )
    if target is not None and not isfinite(target):
        raise InputError(f"--target must be a finite number, not {target}")
    grid.check()
    if len(grid.exchanges) > 1:  # a lease would hide what they save
        options["spread"] = options.get("spread") or "always"
    request, orders = parse_options(options), parse_orders(grid.orders)
    request, place = request.for_data(data, test), place or Place()
    if place.address:
        request.check_for_cluster()
    with study_folder(location(out)) as folder, open_trials(folder, place, observer) as trials:
        read = read_submission(request, data, test, trials.scratch, observer.note)
        comparison = run_grid(trials, request, (read.train, read.test), grid, orders)
        findings = Findings(comparison, target)
        name = location(data).name if is_name(data) else "your data"
        subject = "Local steps and compression" if len(grid.exchanges) > 1 else "Data orders"
        write_report(findings, trials.out, f"{subject} on {name}")
    return findings
