"""Trains every order and exchange on every shard count, step size and seed.

All else is resolved once and held equal: the rows, the holdout, b, the epochs, λ and the optimiser.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors.numpy import load_file
from threadpoolctl import threadpool_limits

from croupier import limits
from croupier.base.arrays import Array
from croupier.client import submission
from croupier.client.request import Request, parse_options
from croupier.client.submission import Submission
from croupier.data.dataset import Dataset
from croupier.data.reading import TrainingData
from croupier.errors import InputError
from croupier.job.defaults import resolve
from croupier.job.plan import Plan
from croupier.job.spec import JobSpec, parse_local_steps
from croupier.optim import parse_optimizer
from croupier.orders import ORDERS, Order, order_kind
from croupier.orders.custom import OrderFunction
from croupier.studies.objective import Objective, Optimum, entries_in, find_optimum
from croupier.studies.trials import Outcome, Trials

USUAL_ORDERS = ("global", "local", "once", "iid", "flipflop", "balanced")
MOST_RUNS = 10_000
# The search for the optimum holds the scaled rows in memory, at up to 12 bytes a number.
MOST_ENTRIES_TO_SOLVE = 1 << 27
# Rows that change shard are counted over this many epochs after the first.
_EPOCHS_TRACED = 4


class Exchange(NamedTuple):
    """What a round exchanges. Its fields are those of the spec."""

    local_steps: int | str = JobSpec.local_steps
    compress: str = JobSpec.compress

    def named(self, order: str) -> str:
        name = f"{order} H={self.local_steps}" if self.local_steps else order
        return name if self.compress == JobSpec.compress else f"{name} {self.compress}"


ALGORITHM_1 = Exchange()


@dataclass(frozen=True)
class Grid:
    orders: Sequence[str | OrderFunction] = ()  # none: those of USUAL_ORDERS that the model allows
    shards: Sequence[int] = (JobSpec.shards,)
    seeds: int = 3  # counted up from the request's own
    step_sizes: Sequence[float] = ()  # none: the default for each shard count
    evaluations_per_epoch: int = 1
    optimum: bool = True
    local_steps: Sequence[int | str] = ()  # none: Algorithm 1
    compress: Sequence[str] = ()

    @property
    def exchanges(self) -> list[Exchange]:
        steps = [parse_local_steps(str(each)) for each in self.local_steps or [JobSpec.local_steps]]
        return [Exchange(*each) for each in product(steps, self.compress or [JobSpec.compress])]

    def usual_orders(self, linear: bool) -> list[str]:
        if len(self.exchanges) > 1:
            return [JobSpec.order]
        may_adapt = linear and not self.exchanges[0].local_steps
        return [name for name in USUAL_ORDERS if may_adapt or not order_kind(name).adaptive]

    def check(self) -> None:
        """Refuses a wrong grid, before any data is read."""
        counts = {"--seeds": self.seeds, "--evals-per-epoch": self.evaluations_per_epoch}
        for option, count in counts.items():
            if not (isinstance(count, int) and count >= 1):
                raise InputError(f"{option} must be a whole number from 1 up, not {count!r}")
        if not self.shards:
            raise InputError("--shards names no shard count")
        names = [order_name(order) for order in self.orders]
        lists: dict[str, Sequence[object]] = {
            "--orders": names,
            "--shards": self.shards,
            "--lr": self.step_sizes,
            "--compress": self.compress,
            "--local-steps": [parse_local_steps(str(each)) for each in self.local_steps],
        }
        for option, values in lists.items():
            if repeated := [each for each in values if list(values).count(each) > 1]:
                raise InputError(f"{option} names {repeated[0]} twice")
        for shards in self.shards:  # a spec refuses a wrong value as it is made
            JobSpec(shards=shards)
        for lr in self.step_sizes:
            JobSpec(lr=lr)
        for exchange, order in product(self.exchanges, [JobSpec.order, *(ORDERS.keys() & names)]):
            JobSpec(order=order, **exchange._asdict())
        settings = len(self.orders or self.usual_orders(linear=True)) * len(self.exchanges)
        settings *= len(self.shards) * len(self.step_sizes or [0])
        limits.check("runs in the grid", settings * self.seeds, MOST_RUNS)


@dataclass(frozen=True)
class Run:
    order: str
    shards: int
    lr: float
    seed: int
    outcome: Outcome
    exchange: Exchange = ALGORITHM_1


@dataclass(frozen=True)
class Comparison:
    plan: Plan  # of the largest shard count
    runs: list[Run]
    optimum: Optimum | None
    on_cluster: bool
    # By order and shard count: the share of rows whose shard is not that of the epoch before.
    rows_moved: dict[tuple[str, int], float]
    notes: list[str]


def order_name(order: str | OrderFunction) -> str:
    return order if isinstance(order, str) else getattr(order, "__name__", repr(order))


def with_spec(plan: Plan, **changes: Any) -> Plan:
    return replace(plan, spec=replace(plan.spec, **changes))


def parse_orders(orders: Sequence[str | OrderFunction]) -> dict[str, Request]:
    """By name, a request for each order. Its other options are the defaults, and go unused."""
    return {order_name(order): parse_options({"order": order}) for order in orders}


def run_grid(
    trials: Trials,
    request: Request,
    data: tuple[Dataset, Dataset | None],
    grid: Grid,
    orders: dict[str, Request] | None = None,
) -> Comparison:
    """`orders` is `parse_orders(grid.orders)`, for a caller that has it already."""
    grid.check()
    train, test = data
    plans = _plans(request.spec, train, test, grid)
    widest = plans[-1]
    linear = widest.signature.is_linear
    orders = orders or parse_orders(grid.orders or grid.usual_orders(linear))
    for each in orders.values():
        if order_kind(each.spec.order).adaptive and not linear:
            resolve(replace(widest.spec, order=each.spec.order), train, test)  # raises the reason
    optimum, notes = _solve(trials, widest, train) if grid.optimum else (None, [])
    reference = {}
    if optimum:
        reference = dict([submission.write_attachment(trials.scratch, "weights", optimum.weights)])

    jobs: list[tuple[str, Plan, Submission]] = []
    # Seeds are outermost, so that a passing load on the machine slows all orders alike.
    for seed, (name, order) in product(range(grid.seeds), orders.items()):
        spec = replace(widest.spec, order=order.spec.order, seed=request.spec.seed + seed)
        own = replace(request, order_function=order.order_function, order_file=order.order_file)
        drawn = submission.submission_on(
            replace(own, spec=spec), TrainingData(train, test), trials.scratch
        )
        settled = {key: getattr(drawn.spec, key) for key in ("order", "sequences", "seed")}
        for plan in plans:
            plan = with_spec(plan, **settled, reference=next(iter(reference), ""))
            job = replace(drawn, spec=plan.spec, attachments=drawn.attachments | reference)
            jobs.append((name, plan, job))

    runs = _train(trials, jobs)
    moved = {}
    for name, plan, job in jobs:
        if (name, plan.spec.shards) not in moved and plan.epochs > 1:
            uploaded = job.attachments.get(plan.spec.sequences)
            moved[name, plan.spec.shards] = share_moved(_order_of(plan, uploaded), plan.epochs)
    return Comparison(widest, runs, optimum, trials.on_cluster, moved, [widest.notes[0], *notes])


def _plans(spec: JobSpec, train: Dataset, test: Dataset | None, grid: Grid) -> list[Plan]:
    """One for each shard count, exchange and step size, with the most shards last."""
    if spec.eval_every and grid.evaluations_per_epoch > 1:
        raise InputError("--eval-every and --evals-per-epoch say the same thing: choose one")
    step_sizes: Sequence[float | None] = grid.step_sizes or [None]
    no_outer: dict[str, Any] = {"outer_lr": None, "outer_momentum": None}
    # Where no exchange has local steps, `resolve` refuses them.
    outer = {name: getattr(spec, name) for name in no_outer}
    some_local = any(each.local_steps for each in grid.exchanges)
    plans = []
    with np.errstate(all="ignore"), threadpool_limits(1):
        common = replace(spec, shards=max(grid.shards), lr=step_sizes[0], **no_outer)
        widest = resolve(common, train, test)
        for shards, exchange, lr in product(sorted(grid.shards), grid.exchanges, step_sizes):
            own = outer if exchange.local_steps or not some_local else no_outer
            plan = with_spec(widest, shards=shards, lr=lr or widest.spec.lr)
            if exchange != ALGORITHM_1 or own != no_outer or (not lr and shards != common.shards):
                changes = exchange._asdict() | own
                plan = resolve(replace(plan.spec, lr=lr, **changes), train, test)
            if grid.evaluations_per_epoch > 1:
                every = max(1, plan.geometry.steps_per_epoch // grid.evaluations_per_epoch)
                plan = with_spec(plan, eval_every=every)
            plans.append(plan)
    return plans


def _solve(trials: Trials, plan: Plan, train: Dataset) -> tuple[Optimum | None, list[str]]:
    if not plan.signature.is_linear:
        return None, ["The objective is not convex, so there is no one optimum to measure from."]
    if plan.spec.eval_rows:
        return None, ["The optimum was not sought, since --eval-rows only estimates the objective."]
    if plan.l2 and parse_optimizer(plan.spec.optimizer).decoupled:
        why = "AdamW's weight decay is no part of the objective"
        return None, [f"{why}, so it has no optimum to reach."]
    if entries_in(plan) > MOST_ENTRIES_TO_SOLVE:
        limit = f"more than {MOST_ENTRIES_TO_SOLVE:,} numbers"
        return None, [f"The optimum was not sought, since the rows hold {limit}."]
    trials.observer.note("Solving for the optimum.")
    if optimum := find_optimum(Objective(plan, train.rows)):
        return optimum, []
    return None, ["The search for the optimum did not settle. A larger --l2 would give it one."]


def _train(trials: Trials, jobs: list[tuple[str, Plan, Submission]]) -> list[Run]:
    cached = [trials.cached(job) for _, _, job in jobs]
    if done := sum(outcome is not None for outcome in cached):
        trials.observer.note(f"{done} of {len(jobs)} runs are done already, in {trials.out}.")
    runs = []
    for (name, plan, job), outcome in zip(jobs, cached, strict=True):
        shards, lr, seed = plan.spec.shards, plan.lr, plan.spec.seed
        exchange = Exchange(plan.spec.local_steps, plan.spec.compress)
        if outcome is None:
            label = f"{exchange.named(name)}, M = {shards}, lr {lr:.3g}, seed {seed}"
            trials.observer.starting(done, len(jobs), label)
            outcome, done = trials.run(job), done + 1
        runs.append(Run(name, shards, lr, seed, outcome, exchange))
    return runs


def _order_of(plan: Plan, uploaded: Path | None) -> Order:
    if plan.spec.order == "balanced":
        return plan.order(partial(_balanced_without_signs, plan.rows))
    return plan.order(load_file(uploaded)["sequences"].__getitem__ if uploaded else None)


def _balanced_without_signs(rows: int, epoch: int) -> Array:
    """Moves as many rows as `balanced`, whose signs only choose between two rows of one shard.

    With an odd b a few pairs span two shards, and the count is then close but not exact.
    """
    sequence = np.arange(rows, dtype=np.uint32)
    for _ in range(epoch):
        sequence = np.concatenate([sequence[0::2], sequence[1::2][::-1]])
    return sequence


def share_moved(order: Order, epochs: int) -> float:
    """The share of an epoch's rows that their shard did not have in the epoch before."""
    geometry = order.geometry
    if order.keeps_shards or geometry.shards == 1:
        return 0.0
    traced, moved = min(epochs - 1, _EPOCHS_TRACED), 0
    held = np.zeros(geometry.rows, bool)
    steps = range(geometry.steps_per_epoch)
    before: list[Array] = []
    for epoch in range(traced + 1):
        assigned = [
            np.concatenate([order.rows(epoch, step, shard) for step in steps])
            for shard in range(geometry.shards)
        ]
        for old, new in zip(before, assigned, strict=False):
            held[old] = True
            moved += len(np.unique(new[~held[new]]))
            held[old] = False
        before = assigned
    return moved / (traced * geometry.rows)
