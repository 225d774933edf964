"""Scores. Each shard sums over its rows, the sums add up in the tree, and the total is read once."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from math import nan, sqrt

import numpy as np

from croupier.base.arrays import Array
from croupier.base.wording import counted
from croupier.data.rows import Rows
from croupier.errors import JobFailedError
from croupier.models.losses import class_scores
from croupier.models.signature import UNSEEN, Signature

Metrics = dict[str, float]

# AUC needs every score in one place. Past this many, it is taken on a fixed sample of the rows.
_RANKED_SCORES = 1 << 22
# The places in `MetricSums.sums`. All but the last are weighted by the rows' weights.
_WEIGHT, _LOSS, _LOSS_WEIGHT, _RIGHT, _COMMONEST, _ERRORS, _TARGETS, _SQUARES, _UNSEEN = range(9)
SUMS = 9
# Croupier's own terms, for batches that do not have one label a row.
RIGHT, SQUARED_ERROR = ".right", ".squared_error"
OWN_NAME = re.compile(r"(?!(loss|rows|seconds|unseen_labels)$)[A-Za-z]\w{0,63}", re.ASCII)
_BUILT_IN = (
    "loss",
    "log_loss",
    "accuracy",
    "baseline_accuracy",
    "auc",
    "average_precision",
    "rmse",
    "r2",
    "deviance",
)


@dataclass
class MetricSums:
    sums: Array
    # A line for each row that AUC ranks: its target, its weight, and its scores.
    ranked: list[Array]
    # By name: the sums of what a PyTorch model gives for each row.
    terms: dict[str, Array] = field(default_factory=dict)

    @staticmethod
    def empty() -> "MetricSums":
        return MetricSums(np.zeros(SUMS), [])

    def __add__(self, other: "MetricSums") -> "MetricSums":
        terms = dict(self.terms)
        for name, theirs in other.terms.items():
            if name in terms and terms[name].shape != theirs.shape:
                raise JobFailedError(
                    f"the metric {name} has the shape {terms[name].shape} for some rows and "
                    f"{theirs.shape} for others, so it cannot be added up"
                )
            terms[name] = terms.get(name, 0) + theirs
        return MetricSums(self.sums + other.sums, self.ranked + other.ranked, terms)

    @staticmethod
    def of_losses(losses: Array, shares: Array) -> "MetricSums":
        """For rows that have no one label to score against."""
        result = MetricSums.empty()
        result.sums[_LOSS], result.sums[_LOSS_WEIGHT] = (shares * losses).sum(), shares.sum()
        return result

    def totals(self) -> dict[str, Array]:
        """What a user's `total_metrics` takes."""
        own = {name: each for name, each in self.terms.items() if OWN_NAME.fullmatch(name)}
        return own | {"loss": self.sums[_LOSS], "rows": self.sums[_LOSS_WEIGHT]}

    def means(self) -> Metrics:
        """A user's metrics, where there is no `total_metrics`."""
        own = {name: each for name, each in self.terms.items() if OWN_NAME.fullmatch(name)}
        return {name: _ratio(each.mean(), self.sums[_LOSS_WEIGHT]) for name, each in own.items()}


def ranked_width(signature: Signature) -> int:
    return 2 + (len(signature.classes) if len(signature.classes) > 2 else 1)


def ranked_rows(signature: Signature, numbers: Array, out_of: int) -> Array:
    """Which of these rows AUC ranks."""
    return sampled(numbers, _RANKED_SCORES / (out_of * (ranked_width(signature) - 2)))


def sampled(numbers: Array, share: float) -> Array:
    """Marks about that share of the rows, and row 0 always. A stride could meet a pattern."""
    chosen: Array = numbers.astype(np.uint32) * np.uint32(0x9E3779B1) < share * 2.0**32
    return chosen


def sum_metrics(
    signature: Signature,
    outputs: Array,
    losses: Array | None,
    rows: Rows,
    commonest: int,
    ranked: Array | None,
) -> MetricSums:
    """`losses` are a user's own. Without them, the signature's loss is used."""
    targets = signature.test_targets(rows.labels)
    shares = np.ones(len(rows)) if rows.weights is None else rows.weights
    result = MetricSums.empty()
    sums = result.sums
    sums[_WEIGHT] = sums[_LOSS_WEIGHT] = shares.sum()
    if not signature.classes:
        usual, errors = signature.loss.evaluate(outputs, targets)  # whose derivative is the error
        sums[_LOSS] = (shares * (usual if losses is None else losses)).sum()
        sums[_ERRORS] = (shares * np.square(errors[:, 0], dtype=np.float64)).sum()
        sums[_TARGETS], sums[_SQUARES] = (shares * targets).sum(), (shares * targets**2).sum()
        return result
    # A label that training never saw counts as a wrong answer. It has no finite loss.
    seen = targets != UNSEEN
    sums[_UNSEEN], sums[_LOSS_WEIGHT] = np.count_nonzero(~seen), shares[seen].sum()
    if seen.any():
        losses = (
            signature.loss.evaluate(outputs[seen], targets[seen])[0]
            if losses is None
            else losses[seen]
        )
        sums[_LOSS] = (shares[seen] * losses).sum()
    sums[_RIGHT] = shares[predicted_classes(outputs) == targets].sum()
    sums[_COMMONEST] = shares[targets == commonest].sum()
    if ranked is not None:
        chosen = outputs[ranked & seen]
        if len(signature.classes) > 2:
            chosen = class_scores(chosen)
        elif chosen.shape[1] == 2:
            chosen = chosen[:, 1] - chosen[:, 0]
        result.ranked = [np.column_stack([targets[ranked & seen], shares[ranked & seen], chosen])]
    return result


def predicted_classes(outputs: Array) -> Array:
    classes: Array = outputs.argmax(axis=1) if outputs.shape[1] > 1 else outputs[:, 0] > 0
    return classes.astype(np.intp)


def mean_loss(total: MetricSums) -> float:
    return _ratio(total.sums[_LOSS], total.sums[_LOSS_WEIGHT])


def read_metrics(signature: Signature, total: MetricSums, prefix: str, commonest: int) -> Metrics:
    sums = total.sums
    if sums[_LOSS_WEIGHT] and not sums[_WEIGHT]:  # made by `of_losses`
        scores, rows = {"loss": mean_loss(total)}, sums[_LOSS_WEIGHT]
        if RIGHT in total.terms:
            scores["accuracy"] = _ratio(total.terms[RIGHT].sum(), rows)
        if SQUARED_ERROR in total.terms:
            scores["rmse"] = sqrt(_ratio(total.terms[SQUARED_ERROR].sum(), rows))
    elif not signature.classes:
        error = _ratio(sums[_ERRORS], sums[_WEIGHT])
        variance = (
            _ratio(sums[_SQUARES], sums[_WEIGHT]) - _ratio(sums[_TARGETS], sums[_WEIGHT]) ** 2
        )
        scores = {
            "rmse": sqrt(error) * float(np.mean(signature.label_scale)),
            "r2": 1 - _ratio(error, variance),
        }
        if signature.loss.log_link:
            scores["deviance"] = 2 * mean_loss(total) * signature.label_scale
    else:
        scores = {"accuracy": _ratio(sums[_RIGHT], sums[_WEIGHT]), "log_loss": mean_loss(total)}
        if total.ranked:
            # Numbers say which of two classes is the positive one. Of two words, it is the rarer.
            positive = 1 - commonest if signature.description.label_names else 1
            areas = _mean_areas(np.concatenate(total.ranked), positive)
            scores["auc"], scores["average_precision"] = areas
            scores["baseline_accuracy"] = _ratio(sums[_COMMONEST], sums[_WEIGHT])
            scores["unseen_labels"] = float(sums[_UNSEEN])
    if prefix != "train_":
        scores["loss"] = mean_loss(total)
    return {prefix + name: score for name, score in scores.items()}


def own_metrics(names: Iterable[str], prefix: str) -> list[str]:
    """Those of the names that a user's model reports, sorted and without the prefix."""
    rest = {name.removeprefix(prefix) for name in names if name.startswith(prefix)}
    return sorted(name for name in rest if OWN_NAME.fullmatch(name) and name not in _BUILT_IN)


def _ratio(top: float, bottom: float) -> float:
    return float(top) / float(bottom) if bottom > 0 else nan


def _mean_areas(ranked: Array, positive: int) -> tuple[float, float]:
    """With more than two classes, the means over the classes present of each against the rest."""
    targets, shares, scores = ranked[:, 0], ranked[:, 1], ranked[:, 2:].T
    if len(scores) == 1:
        return _areas(scores[0] if positive else -scores[0], targets == positive, shares)
    areas = [_areas(each, targets == k, shares) for k, each in enumerate(scores)]
    auc, precision = ([x for x in each if not np.isnan(x)] for each in zip(*areas, strict=True))
    return _ratio(sum(auc), len(auc)), _ratio(sum(precision), len(precision))


def _areas(scores: Array, positive: Array, shares: Array) -> tuple[float, float]:
    """AUC, the chance that a positive row outscores a negative one, a tie counting half. And average
    precision: the mean over the positive rows of the precision among rows that score as high."""
    _, level = np.unique(scores, return_inverse=True)
    positives = np.bincount(level, shares * positive)
    negatives = np.bincount(level, shares * ~positive)
    beaten = np.cumsum(negatives) - negatives / 2
    auc = _ratio((positives * beaten).sum(), positives.sum() * negatives.sum())
    hits, chosen = np.cumsum(positives[::-1])[::-1], np.cumsum((positives + negatives)[::-1])[::-1]
    at = positives > 0
    return auc, _ratio((positives[at] * hits[at] / chosen[at]).sum(), positives.sum())


def class_metrics(signature: Signature, total: MetricSums) -> Metrics:
    """`rows_LABEL`, `precision_LABEL` and so on, from sums in which every row is ranked."""
    if not total.ranked:
        return {}
    ranked = np.concatenate(total.ranked)
    targets, shares, scores = ranked[:, 0], ranked[:, 1], ranked[:, 2:]
    guessed, found = predicted_classes(scores), dict[str, float]()
    scores = np.hstack([-scores, scores]) if scores.shape[1] == 1 else scores
    for k, label in enumerate(signature.labels):
        hits = shares[(targets == k) & (guessed == k)].sum()
        found[f"rows_{label}"] = int(np.count_nonzero(targets == k))
        found[f"precision_{label}"] = _ratio(hits, shares[guessed == k].sum())
        found[f"recall_{label}"] = _ratio(hits, shares[targets == k].sum())
        found[f"average_precision_{label}"] = _areas(scores[:, k], targets == k, shares)[1]
    return found


def describe_unseen(rows: int) -> str:
    return f"Counted as wrong: {counted(rows, 'test row')} with a label that training never saw."
