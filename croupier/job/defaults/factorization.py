"""A factorization machine's defaults, before any pilot run. docs/embeddings.md lists them."""

from dataclasses import replace
from math import ceil, sqrt

from croupier.data.dataset import Dataset
from croupier.job.defaults.curvature import mean_squared_norm
from croupier.job.spec import JobSpec
from croupier.models.signature import Signature
from croupier.optim.schedules import anneals
from croupier.orders import Geometry

_STEPS_PER_EPOCH, _LEAST_STEP_ROWS, _MOST_STEP_ROWS = 500, 64, 8192
# The factors start small, and need several passes to grow.
_EPOCHS, _ROWS_TO_SEE, _LEAST_STEPS, _MOST_EPOCHS = 8, 4_000_000, 2000, 100
_L2_ROWS = 8  # λ·n
# Of the rows on which it takes a linear model's steps, and its longest.
_USUAL_SQUARED_NORM, _LEAST_SQUARED_NORM = 8, 4


def sized(spec: JobSpec, rows: int) -> JobSpec:
    """With its batch size, epochs and λ, and its optimiser unless the options imply another."""
    step_rows = min(
        max(1 << (rows // _STEPS_PER_EPOCH).bit_length(), _LEAST_STEP_ROWS), _MOST_STEP_ROWS
    )
    batch_size = spec.batch_size or ceil(step_rows / spec.shards)
    for_steps = ceil(_LEAST_STEPS / Geometry(rows, spec.shards, batch_size).steps_per_epoch)
    epochs = max(min(_EPOCHS, ceil(_ROWS_TO_SEE / rows)), min(for_steps, _MOST_EPOCHS))
    optimizer = spec.optimizer
    if optimizer == "auto" and (spec.l1 or (anneals(spec.schedule) and not spec.momentum)):
        initial = 1 / (batch_size * spec.shards) ** 2
        optimizer = f"{'ftrl' if spec.l1 else 'rowwise-adagrad'}:{initial:.3g}"
    # Adagrad with L2 would move every weight at every step.
    l2 = 0.0 if optimizer.startswith("adagrad") else _L2_ROWS / rows
    l2 = l2 if spec.l2 is None else spec.l2
    return replace(
        spec, batch_size=batch_size, epochs=spec.epochs or epochs, optimizer=optimizer, l2=l2
    )


def step_factor(train: Dataset, signature: Signature) -> float:
    """Against a linear model's step. A row's output moves with the factors of all its features."""
    norm = max(mean_squared_norm(train, signature), _LEAST_SQUARED_NORM)
    return _USUAL_SQUARED_NORM / norm / sqrt(signature.loss.curvature)
