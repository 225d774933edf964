"""What a finished job must say of its model: that it is no better than guessing, too good, or in doubt."""

from math import isfinite, nan, sqrt

from croupier.base.wording import listed
from croupier.job.plan import Plan
from croupier.models.metrics import Metrics
from croupier.training.record import RunRecord
from croupier.training.roster import Roster

# A score beats guessing by more than this many standard errors, though few rows need no more than _WIDEST.
_ERRORS, _WIDEST = 2, 0.2
_LEAST_GAIN = 0.002  # on the training rows, as a share of the loss of guessing


def warnings(plan: Plan, metrics: Metrics) -> list[str]:
    found = []
    if evidence := _no_better_than_guessing(plan, metrics):
        found.append(f"Warning: the model does not beat guessing: {evidence}.")
    if columns := plan.signature.description.encoding.get("giveaways"):
        found.append(
            f"Warning: the column {listed(columns)} alone gives the label away. Unless it is known at "
            "the time of a prediction, leave it out with --ignore."
        )
    return found


def audit_warnings(record: RunRecord, roster: Roster) -> list[str]:
    found = [
        f"Warning: worker {name} was dropped, as {reason}. What it alone had computed was computed again."
        for name, reason in roster.dropped.items()
    ]
    if record.doubt:
        found.append(f"Warning: this run cannot be repeated: {record.doubt}.")
    return found


def _no_better_than_guessing(plan: Plan, metrics: Metrics) -> str:
    """The evidence, from the test rows if there are any. Empty if it is better, or nothing tells."""
    for split, rows in plan.scored_rows.items():
        auc, r2 = (metrics.get(split.prefix + name, nan) for name in ("auc", "r2"))
        whose = f"its {split.name.lower()}"
        if isfinite(auc):
            share = metrics[f"{split.prefix}baseline_accuracy"]
            error = 1 / sqrt(12 * max(rows * share * (1 - share), 1))
            is_poor = auc < 0.5 + min(_ERRORS * error, _WIDEST)
            return f"{whose} AUC is {auc:.3f}, and chance scores about 0.5" if is_poor else ""
        if isfinite(r2):
            is_poor = r2 < min(_ERRORS**2 / rows, _WIDEST)
            return f"{whose} R² is {r2:.3f}, and the labels' mean scores 0" if is_poor else ""
    if plan.beats_guessing is False:
        return "it did no better in cross-validation on the training rows"
    gain = metrics.get("train_r2", nan)
    if plan.label_entropy:
        gain = 1 - metrics.get("train_log_loss", nan) / plan.label_entropy
    return "it does no better even on the training rows" if gain < _LEAST_GAIN else ""
