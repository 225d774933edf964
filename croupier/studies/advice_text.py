"""Puts `Advice` into words, and into JSON."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from statistics import fmean
from textwrap import TextWrapper
from typing import Any

from croupier.job.plan import Plan
from croupier.studies.advice import Advice, Sufficiency
from croupier.studies.variance import Variance

_WIDTH = 96
# `balanced` learns its order over the first epochs, and needs steps enough to arrange.
_EPOCHS_TO_BALANCE, _STEPS_TO_BALANCE = 5, 8
# It only cancels noise, so the initial error, which shrinks at least as exp(−λ·Σγ), must be gone.
_CONTRACTION_TO_BALANCE = 3
# Gradients cancel only if there are many more of them than they have dimensions.
_ROWS_PER_WEIGHT_TO_BALANCE = 10
_STEP_SIZES_SAMPLED = 1000
# The papers' decaying schedules start from far above their typical step size.
_DECAYING = ("strongly-convex", "convex")


@dataclass(frozen=True)
class Recommendation:
    order: str
    text: str


def recommend(advice: Advice) -> Recommendation:
    order, why = _best_order(advice.plan)
    return Recommendation(order, " ".join([f"Use --order {order}: {why}.", *_hints(advice, order)]))


def _hints(advice: Advice, best_order: str) -> Iterator[str]:
    plan, safe = advice.plan, advice.smoothness.safe_step_size
    if plan.geometry.steps_per_epoch > 1:
        yield from _on_the_planned_order(advice)
        if plan.spec.shards > 1:
            yield "If a worker's disk cannot hold all the rows, local moves them only once."
    steady = not plan.spec.schedule.startswith(_DECAYING)
    if advice.lr_given and steady and _is_convex_sgd(plan) and plan.lr > 2 * safe:
        yield f"The step size {plan.lr:.3g} may not settle: --lr {safe:.3g} is safe."
    if best_order != "balanced" and _can_balance(plan):
        yield "balanced gains most in a long run with many rows to each weight, so it may not pay here."
        yield "It is worth a run of croupier compare, which measures the orders on this data."
    else:
        yield "To measure the orders on this data, run croupier compare."


def _is_convex_sgd(plan: Plan) -> bool:
    return plan.signature.is_linear and plan.spec.optimizer == "sgd"


def _can_balance(plan: Plan) -> bool:
    return (
        _is_convex_sgd(plan)
        and plan.epochs >= _EPOCHS_TO_BALANCE
        and plan.geometry.steps_per_epoch >= _STEPS_TO_BALANCE
    )


def _balance_pays(plan: Plan) -> bool:
    weights = (plan.signature.description.features + 1) * plan.signature.outputs
    enough_rows = plan.rows >= _ROWS_PER_WEIGHT_TO_BALANCE * weights
    return enough_rows and _contraction(plan) >= _CONTRACTION_TO_BALANCE


def _contraction(plan: Plan) -> float:
    """λ·Σγ over the run's steps. Momentum lengthens each of them."""
    sampled = range(1, plan.steps + 1, max(1, plan.steps // _STEP_SIZES_SAMPLED))
    # The middle of each stride, so that a schedule's steep start is not overweighted.
    middles = (min(step + sampled.step // 2, plan.steps) for step in sampled)
    mean = fmean(map(plan.step_size, middles))
    return plan.l2 * mean * plan.steps / (1 - plan.spec.momentum)


def _best_order(plan: Plan) -> tuple[str, str]:
    if plan.geometry.steps_per_epoch == 1:
        return "global", "every step sees all the rows, so any order but iid does the same"
    if _can_balance(plan) and _balance_pays(plan):
        return "balanced", (
            "it cancels most of a random order's noise, and this plan is long enough for that noise "
            "to be what keeps it from the optimum. If only the test score matters, global is about as good"
        )
    return "global", "a fresh shuffle each epoch is safe however the file is sorted"


def _on_the_planned_order(advice: Advice) -> Iterator[str]:
    order, error, labels = advice.plan.spec.order, advice.shuffling_error, advice.clustering.verdict
    from_file_order = order == "fixed" or error is not None
    if error and error.sufficient:
        yield f"{order} shuffles well enough to match a uniform shuffle's rate."
        return
    if order.partition(":")[0] == "local":
        if labels != "mixed" or error:
            yield f"{order} shuffles all rows first, so the file's order does no harm."
    elif labels != "mixed":
        culprit = order if from_file_order else "fixed and weak shuffles"
        yield f"The file's labels are {labels}, so avoid {culprit}."
    elif from_file_order:
        yield f"The file's labels are mixed already, so {order} may do well in practice."
    if error:
        yield f"{order} misses Meng's threshold, and {error.sufficient_order} meets it."
    if order == "iid":
        yield "iid skips over a third of the rows in each epoch, and seldom does better."


def as_json(advice: Advice) -> dict[str, Any]:
    plan, error, variance = advice.plan, advice.shuffling_error, advice.variance
    return {
        "rows": plan.rows,
        "features": plan.signature.description.features,
        "spec": asdict(plan.spec),
        "clustering": asdict(advice.clustering),
        "smoothness": asdict(advice.smoothness),
        "regime": asdict(advice.regime),
        "shuffling_error": error and asdict(error),
        "variance": variance and asdict(variance),
        "notes": advice.notes,
        "recommendation": asdict(recommend(advice)),
    }


def as_text(advice: Advice) -> str:
    plan, error, variance = advice.plan, advice.shuffling_error, advice.variance
    size = f"{plan.rows:,} rows of {plan.signature.description.features:,} features."
    regime = "Meng's regime (orders of magnitude: constants and logarithms are dropped)"
    sections = {
        "Plan": [size, *plan.notes],
        "Labels in the file": _clustering(advice),
        "Curvature": [*_smoothness(advice)],
        regime: [*_regime(advice)],
        "Shuffling error": [*_shuffling_error(error)] if error else [],
        "Variance at the optimum": [*(_variance(variance) if variance else ()), *advice.notes],
        "Recommendation": [recommend(advice).text],
    }
    fill = TextWrapper(_WIDTH, "  ", "  ", break_on_hyphens=False).fill
    paragraphs = ([title, *map(fill, lines)] for title, lines in sections.items() if lines)
    return "\n\n".join(map("\n".join, paragraphs))


def _clustering(advice: Advice) -> list[str]:
    found = advice.clustering
    return [
        f"They are {found.verdict}. Neighbouring labels have a correlation of "
        f"{found.neighbour_correlation:.3f} (0 in random order, 1 when sorted), and their mix in "
        f"{found.window_rows} consecutive rows varies {found.window_variance_ratio:.1f}× as much as "
        "in random order."
    ]


def _smoothness(advice: Advice) -> Iterator[str]:
    found, plan = advice.smoothness, advice.plan
    size = plan.geometry.step_rows
    yield f"L = {found.L:.4g}, L_max = {found.L_max:.4g}, and L_B = {found.L_B:.4g} for B = {size:,}."
    if not found.guaranteed:
        yield (
            "These are of a linear model on the same rows. A network has no κ and no step size that "
            f"is sure to be safe; 1/L_B = {found.safe_step_size:.4g} is a rough guide."
        )
        return
    if found.kappa is None:
        yield "With λ = 0, κ is unbounded."
    else:
        caveat = " (taking μ = λ, which an intercept does not guarantee)"
        yield f"κ = L/λ = {found.kappa:,.1f}{caveat if plan.spec.intercept else ''}."
    yield f"A safe step size for sgd is 1/L_B = {found.safe_step_size:.4g}.{_why_above(advice)}"


def _why_above(advice: Advice) -> str:
    """Why the plan's step size may exceed the safe one, if it does and the user did not ask."""
    spec, lr = advice.plan.spec, advice.plan.lr
    if spec.optimizer != "sgd":
        name = spec.optimizer.partition(":")[0]
        return f" It does not apply to {name}, which scales its own steps."
    if advice.lr_given or lr < 1.001 * advice.smoothness.safe_step_size:
        return ""
    why = "the schedule divides it by a number that grows with each step"
    if not spec.schedule.startswith(_DECAYING):
        why = "the schedule takes it down to zero, and a classifier's loss flattens as it learns"
    return f" That is for a constant one. The default lr of {lr:.3g} is higher because {why}."


def _regime(advice: Advice) -> Iterator[str]:
    regime = advice.regime
    yield f"The objective is {regime.objective}, and the plan has S = {advice.plan.epochs:,} epochs."
    for each in regime.conditions:
        if each.holds is None:
            yield f"That {each.claim} is shown for {each.needs}."
        else:
            met = "met" if each.holds else "not met"
            yield f"That {each.claim} is shown for {each.needs} = {each.bound:,.4g}: {met}."
    yield f"local raises one term of the rate from {regime.global_term:.2g} to {regime.local_term:.2g}."


def _shuffling_error(error: Sufficiency) -> Iterator[str]:
    outcome = "within" if error.sufficient else "past"
    found = f"ε = {error.epsilon:.3g} ({error.kind}) on {error.rows:,} rows"
    yield f"{found}, which is {outcome} the threshold of {error.threshold:.3g}."
    least = f"The least that meets it by this measure is {error.sufficient_order}."
    yield f"{least} Meeting it is sufficient, not necessary."


def _variance(found: Variance) -> Iterator[str]:
    yield f"σ²_* = {found.at_optimum:.3g}, over N = {found.batches:,} batches of {found.batch_rows:,} rows."
    bounds = f"Its bounds are {found.lower_bound:.3g} and {found.upper_bound:.3g}."
    yield f"σ²_shuffle = {found.shuffle:.3g} at γ = {found.step_size:.3g}. {bounds}"
