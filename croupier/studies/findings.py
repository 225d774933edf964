"""Analyses a grid's runs: each order's best step size, the winner, and the speed-up."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import exp, inf, nan, sqrt

import numpy as np
from scipy.special import stdtrit

from croupier.base.arrays import Array
from croupier.base.wording import counted
from croupier.job.plan import Plan
from croupier.job.spec import JobSpec
from croupier.studies.grid import Comparison, Exchange, Run

CONFIDENCE = 0.95
# Objectives closer than this many units in the last place differ by rounding alone.
_ROUNDING_ULPS = 32
# A network's random weights start it somewhat above the objective of zero weights.
_RANDOM_START = 2


@dataclass(frozen=True, eq=False)
class Arm:
    """One order and exchange, at one shard count and step size: a run for each seed."""

    order: str
    shards: int
    lr: float
    runs: list[Run]
    lowest: float | None  # F*, where it is known
    rounding: float  # of the objective
    ceiling: float = inf  # an objective above this is worse than the untrained model's
    rows: int = 0  # in an epoch

    @property
    def exchange(self) -> Exchange:
        return self.runs[0].exchange

    @property
    def name(self) -> str:
        return self.exchange.named(self.order)

    @property
    def options(self) -> str:
        """Those of `croupier train` that choose it."""
        steps, compress = self.exchange
        words = ["--order", self.order]
        if steps:
            words += "--local-steps", str(steps)
        if compress != JobSpec.compress:
            words += "--compress", compress
        return shlex.join(words)

    @property
    def diverged(self) -> bool:
        return any(run.outcome.divergence for run in self.runs)

    @property
    def worsened(self) -> bool:
        """Whether it ran to the end, with a higher objective than the untrained model's."""
        return not self.diverged and self.final("objective") > self.ceiling + self.rounding

    def curve(self, metric: str) -> Array:
        """Seeds × evaluations. Besides the job's own metrics there are the four below."""
        if metric == "gap":
            assert self.lowest is not None
            gaps: Array = np.maximum(self.curve("objective") - self.lowest, self.rounding)
            return gaps
        if metric == "megabytes":
            return np.cumsum(self.curve("bytes_moved") / 1e6, axis=1)
        if metric == "rows":
            return self.curve("epoch") * self.rows
        if metric == "exchanged":
            return self.curve("bytes_exchanged") / 1e6
        histories = (run.outcome.metrics for run in self.runs)
        # A run that version 0.1.0 stored lacks some metrics.
        return np.array(
            [[each.get(metric, nan) for each in history] for history in histories], float
        )

    def final(self, metric: str) -> float:
        return float(self.curve(metric)[:, -1].mean())

    @cached_property
    def scores(self) -> Array:
        """What each seed is judged by: its last log(F − F*), or without F* its last F."""
        if self.diverged:
            return np.full(len(self.runs), inf)
        if self.lowest is None:
            return self.curve("objective")[:, -1]
        return np.log(self.curve("gap")[:, -1])

    @property
    def score(self) -> float:
        return float(self.scores.mean())


@dataclass(frozen=True)
class Verdict:
    shards: int
    winner: str | None
    leaders: list[str]  # the best order, and those that the seeds cannot tell from it
    sentence: str


@dataclass(frozen=True)
class SpeedUp:
    order: str
    shards: int
    target: float
    epochs: float  # that the mean over the seeds takes to reach the target
    speed_up: float  # M/α, against the fewest shards in the grid
    # It, or the arm that it is measured against, met the target at its first evaluation.
    coarse: bool


class Findings:
    def __init__(self, comparison: Comparison, target: float | None = None) -> None:
        self.comparison = comparison
        lowest = comparison.optimum.objective if comparison.optimum else None
        precision = float(np.finfo(comparison.plan.signature.dtype).eps)
        rounding = _ROUNDING_ULPS * precision * comparison.plan.untrained_loss
        ceiling = _ceiling(comparison.plan)
        grouped: dict[tuple[str, int, float, Exchange], list[Run]] = {}
        for run in comparison.runs:
            grouped.setdefault((run.order, run.shards, run.lr, run.exchange), []).append(run)
        self.tried = [
            Arm(order, shards, lr, runs, lowest, rounding, ceiling, comparison.plan.rows)
            for (order, shards, lr, _), runs in grouped.items()
        ]
        self.orders = list(dict.fromkeys(arm.order for arm in self.tried))
        self.names = list(dict.fromkeys(arm.name for arm in self.tried))
        self.varies_exchange = len({arm.exchange for arm in self.tried}) > 1
        self.shards = sorted({arm.shards for arm in self.tried})
        self.seeds = len(self.tried[0].runs)
        # Each order at its best step size, for each shard count.
        self.arms = [
            min(self.candidates(name, shards), key=lambda arm: arm.score)
            for shards in self.shards
            for name in self.names
        ]
        self.verdicts = [judge(self.at(shards)) for shards in self.shards]
        self.speed_ups = speed_ups(self.arms, target)

    def candidates(self, name: str, shards: int) -> list[Arm]:
        return [arm for arm in self.tried if (arm.name, arm.shards) == (name, shards)]

    def at(self, shards: int) -> list[Arm]:
        return [arm for arm in self.arms if arm.shards == shards]

    def has(self, metric: str) -> bool:
        if metric == "gap":
            return self.comparison.optimum is not None
        histories = (run.outcome.metrics for run in self.comparison.runs)
        return any(metric in history[-1] for history in histories if history)

    @property
    def test_metric(self) -> str | None:
        return next(filter(self.has, ("test_accuracy", "test_rmse", "test_loss")), None)

    def at_the_edge(self, arm: Arm) -> bool:
        """Whether a step size beyond those tried might have done better."""
        tried = [each.lr for each in self.candidates(arm.name, arm.shards)]
        return len(tried) > 1 and not arm.diverged and arm.lr in (min(tried), max(tried))


def _ceiling(plan: Plan) -> float:
    if plan.signature.name.family == "torch":
        return inf  # its loss may be the user's own, on any scale
    return plan.untrained_loss * (1 if plan.signature.is_linear else _RANDOM_START)


def beats(better: Arm, worse: Arm) -> bool:
    """A two-sided t-test on the seeds' paired differences."""
    if worse.diverged:
        return True
    difference = abs(worse.final("objective") - better.final("objective"))
    if len(better.runs) < 2 or difference <= better.rounding:
        return False
    leads = worse.scores - better.scores
    margin = stdtrit(len(leads) - 1, (1 + CONFIDENCE) / 2) * leads.std(ddof=1) / sqrt(len(leads))
    return bool(leads.mean() > margin)


def joined_with_and(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _named(arms: Sequence[Arm]) -> str:
    return joined_with_and([f"“{arm.name}”" for arm in arms])


def judge(arms: list[Arm]) -> Verdict:
    """An order wins only if it beats every other, and the untrained model."""
    shards = arms[0].shards
    diverged, worsened = any(arm.diverged for arm in arms), [arm for arm in arms if arm.worsened]
    worse = "ended worse than the untrained model"
    if all(arm.diverged or arm.worsened for arm in arms):
        fate = " or ".join(text for text, met in (("diverged", diverged), (worse, worsened)) if met)
        opening = f"No winner with {counted(shards, 'shard')}"
        return Verdict(shards, None, [], f"{opening}: every order {fate}. Next, try a lower --lr.")
    verdict = _rank(arms)
    if not worsened:
        return verdict
    note = f"Note that {_named(worsened)} {worse}: try a lower --lr."
    return replace(verdict, sentence=f"{verdict.sentence} {note}")


def _rank(arms: list[Arm]) -> Verdict:
    """Says whether there is a winner, on what measure, and what to do next."""
    best, *others = sorted(arms, key=lambda arm: arm.score)
    shards, seeds = best.shards, len(best.runs)
    where = f"with {counted(shards, 'shard')}"
    if not others:
        sentence = (
            f"No winner {where}: only {_named([best])} was run. Next, name more with --orders."
        )
        return Verdict(shards, None, [best.name], sentence)
    where += ", by the final training objective (the loss on the training rows, with any L2 term)."
    close = [arm for arm in others if not beats(best, arm)]
    leaders = [arm.name for arm in (best, *close)]
    if close:
        sentence = (
            f"No clear winner {where} {_named([best])} is lowest on average, but with "
            f"{counted(seeds, 'seed')} its lead over {_named(close)} could be chance."
        )
        if behind := [arm for arm in others if arm not in close]:
            sentence += f" It does beat {_named(behind)}."
        usual = next((x for x in (best, *close) if x.name == JobSpec.order), None)
        choice = f"keep the default, {_named([usual])}" if usual else f"train with {best.options}"
        sentence += f" Next, {choice}, or repeat this command with --seeds {max(3 * seeds, 5)} to settle it."
        return Verdict(shards, None, leaders, sentence)
    second = others[0]
    if second.diverged:
        how = "Every other order diverged"
    elif best.lowest is None:
        how = f"It ended {second.score - best.score:.2g} below {_named([second])}, the next best"
    else:
        how = (
            f"It ended {_how_much(exp(second.score - best.score))} closer to the lowest possible "
            f"than {_named([second])}, the next best, as a geometric mean over the seeds"
        )
    sentence = f"{_named([best])} wins {where} {how}. Next, train with {best.options}."
    return Verdict(shards, best.name, leaders, sentence)


def _how_much(ratio: float) -> str:
    """To two significant digits. A ratio near 1 would round to nothing, so it is a percentage."""
    if ratio < 1.5:
        return f"{100 * (1 - 1 / ratio):.2g}%"
    rounded = float(f"{ratio:.2g}")
    return f"{rounded:,.{0 if rounded >= 10 else 1}f}×"


def epochs_to_reach(arm: Arm, target: float) -> float | None:
    """Between two evaluations the mean objective is taken to fall in a straight line."""
    epochs, objective = arm.curve("epoch")[0], arm.curve("objective").mean(axis=0)
    reached = np.flatnonzero(objective <= target)
    if len(reached) == 0:
        return None
    if (first := reached[0]) == 0:
        return float(epochs[0])
    return float(np.interp(target, objective[[first, first - 1]], epochs[[first, first - 1]]))


def speed_ups(arms: list[Arm], target: float | None) -> list[SpeedUp]:
    """`arms` has the fewest shards first. All share a target: by default, the lowest that all reach."""
    series = []
    for order in dict.fromkeys(arm.name for arm in arms):
        own = [arm for arm in arms if arm.name == order]
        converging = [arm for arm in own if not (arm.diverged or arm.worsened)]
        if len(converging) > 1 and converging[0] is own[0]:
            series.append(converging)
    if target is None:
        curves = (arm.curve("objective").mean(axis=0) for own in series for arm in own)
        target = max((float(curve.min()) for curve in curves), default=inf)
    return [each for converging in series for each in _speed_ups_of_one_order(converging, target)]


def _speed_ups_of_one_order(converging: list[Arm], target: float) -> list[SpeedUp]:
    base = converging[0]
    if (base_epochs := epochs_to_reach(base, target)) is None:
        return []
    found = []
    for arm in converging:
        if (epochs := epochs_to_reach(arm, target)) is not None:
            ratio = arm.shards / base.shards * base_epochs / epochs
            coarse = epochs == arm.curve("epoch")[0, 0] or base_epochs == base.curve("epoch")[0, 0]
            found.append(SpeedUp(arm.name, arm.shards, target, epochs, ratio, bool(coarse)))
    return found
