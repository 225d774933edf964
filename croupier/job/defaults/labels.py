"""Chooses the task and the model from the labels."""

from dataclasses import dataclass
from math import fsum

import numpy as np

from croupier import limits
from croupier.base.arrays import Array
from croupier.base.wording import name_words
from croupier.data.dataset import Dataset
from croupier.data.rows import Rows
from croupier.errors import InputError
from croupier.job.spec import JobSpec
from croupier.models.losses import LOSSES
from croupier.models.names import LINEAR
from croupier.models.signature import Signature

_BLOCK_ROWS = 1 << 20
# Whole numbers are classes up to this many. Beyond, they must look like a list of classes.
_FEW_CLASSES, _MANY_CLASSES = 20, 1000
_FEWEST_AMOUNTS = 5  # fewer frequencies often have one peak by chance
_THIN_END = 4  # times rarer than the peak
# Words of the label's name. docs/training.md lists them.
_CLASS_WORDS = {
    "class", "label", "labels", "category", "type", "kind", "digit", "species", "cluster", "id", "code",
    "group", "topic",
}  # fmt: skip
_AMOUNT_WORDS = {
    "count", "counts", "cnt", "n", "num", "nb", "total", "quantity", "qty", "amount", "price", "age",
    "rating", "ratings", "stars", "score", "quality", "claims", "visits", "orders", "purchases", "clicks",
    "goals", "children", "sales", "units", "days", "years", "months", "hours", "minutes",
}  # fmt: skip


@dataclass(frozen=True)
class LabelCensus:
    """The arrays are complete only up to limits.CLASSES distinct labels."""

    values: Array
    counts: Array
    weights: Array
    mean: float
    variance: float


def take_census(rows: Rows) -> LabelCensus:
    """Of the first column, where labels have several."""
    labels = rows.label_matrix[:, 0]
    spans = [slice(start, start + _BLOCK_ROWS) for start in range(0, len(labels), _BLOCK_ROWS)]
    blocks = [labels[span] for span in spans]
    values: Array = np.empty(0)
    for block in blocks:
        if len(values) <= limits.CLASSES:
            values = np.union1d(values, block)
    counts, weights = np.zeros((2, len(values)))
    for span in spans if len(values) <= limits.CLASSES else ():
        places = values.searchsorted(labels[span])
        counts += np.bincount(places, minlength=len(values))
        row_weights = None if rows.weights is None else rows.weights[span]
        weights += np.bincount(places, row_weights, len(values))
    mean = fsum(float(block.sum()) for block in blocks) / len(labels)
    variance = fsum(float(np.square(block - mean).sum()) for block in blocks) / len(labels)
    return LabelCensus(values, counts, weights, mean, variance)


def label_text(data: Dataset, label: float) -> str:
    names = data.description.label_names
    return names[int(label)] if names else f"{label:g}"


def check_variety(data: Dataset, where: str = "") -> None:
    labels = data.rows.labels
    if labels.min() == labels.max():
        fault = f"every training row has the label {label_text(data, labels[0])}"
        raise InputError(f"{where}{fault}: one class, and nothing to learn")


def _look_like_classes(census: LabelCensus) -> bool:
    values, counts = census.values, census.counts
    if len(values) <= 2:
        return True
    if (values != np.round(values)).any() or counts.mean() < 1.5:
        return False
    if len(values) <= _FEW_CLASSES:
        return True
    # Counts and ages thin out towards their ends, and leave gaps. Lists of classes do neither.
    gapless = values[-1] - values[0] == len(values) - 1
    even = counts.min() >= max(5, counts.mean() / 10)
    return bool(len(values) <= _MANY_CLASSES and gapless and values[0] in (0, 1) and even)


def _look_like_amounts(census: LabelCensus, name: str) -> bool:
    """Whether a table's few whole numbers are counts or ratings, by its column's name or their shape."""
    values, counts, named = census.values, census.counts, set(name_words(name))
    if len(values) <= 2 or named & _CLASS_WORDS:
        return False
    if named & _AMOUNT_WORDS:
        return True
    # They rise to one peak, if at all, and thin out after it. Chance may add a dent.
    peak, slack = int(counts.argmax()), 2 * np.sqrt(counts[1:] + counts[:-1])
    rises = np.diff(counts) * np.where(np.arange(len(slack)) < peak, 1, -1)
    has_one_peak = (rises > -slack).all() and _THIN_END * min(counts[0], counts[-1]) < counts[peak]
    return bool(has_one_peak and len(values) >= _FEWEST_AMOUNTS)


def choose_model(
    spec: JobSpec, data: Dataset, census: LabelCensus
) -> tuple[str, tuple[float, ...], str]:
    """The model, its classes (none for regression), and a sentence that says why."""
    names, distinct = data.description.label_names, len(census.values)
    task = spec.task
    if spec.model in LINEAR:
        implied = LOSSES[spec.model].task
        if task not in ("auto", implied):
            raise InputError(f"--model {spec.model} is for {implied}, but --task is {task}")
        task = implied
    elif task == "auto":
        column = data.description.encoding.get("label")
        are_classes = _look_like_classes(census) and not (
            column and _look_like_amounts(census, column)
        )
        task = "classification" if names or are_classes else "regression"
    check_variety(data)
    counted = f"over {limits.CLASSES:,}" if distinct > limits.CLASSES else f"{distinct:,}"
    if task == "regression":
        if names:
            first = names[0]
            raise InputError(f"regression needs numbers as labels, but they are text: {first!r}, …")
        model = "linear" if spec.model == "auto" else spec.model
        why = f"Model {model}: regression, as the labels take {counted} values."
        if spec.task == "auto" and spec.model not in LINEAR and _look_like_classes(census):
            why = f"Model {model}: regression, as the labels look like counts or ratings."
            why += " If they are classes, use --task classification."
        return model, (), why
    if distinct > limits.CLASSES:
        raise InputError(f"the labels make {counted} classes. For numbers, use --task regression")
    if spec.model in LINEAR and not LOSSES[spec.model].output_per_class and distinct > 2:
        raise InputError(
            f"--model {spec.model} needs 2 classes, not {distinct}. Use --model softmax"
        )
    model = spec.model if spec.model != "auto" else "logistic" if distinct == 2 else "softmax"
    why = f"Model {model}: classification, with {distinct} classes."
    if distinct > 2 and not names and spec.task == "auto" and spec.model not in LINEAR:
        why += " If the labels are amounts, use --task regression."
    return model, tuple(census.values.tolist()), why


def class_weights(spec: JobSpec, signature: Signature, census: LabelCensus) -> tuple[float, ...]:
    """What gives each class of these rows the same total weight, and leaves the mean weight as it is."""
    if spec.class_weight == "none":
        return ()
    if not signature.classes:
        raise InputError("--class-weight is for classification, with one label a row")
    totals = np.zeros(len(signature.classes))
    totals[signature.targets(census.values)] = census.weights
    even = totals.sum() / max(np.count_nonzero(totals), 1)
    return tuple(np.divide(even, totals, out=np.ones(len(totals)), where=totals > 0).tolist())


def check_counts(signature: Signature, data: list[Dataset]) -> None:
    if signature.loss.log_link and (least := min(each.rows.labels.min() for each in data)) < 0:
        raise InputError(f"--model {signature.model} needs labels of 0 or more, not {least:g}")
