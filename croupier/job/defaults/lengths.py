"""The default batch size, number of epochs, optimiser and λ, as far as they follow from the data's size."""

from dataclasses import replace
from math import ceil

from croupier.job.defaults import factorization, modules
from croupier.job.spec import JobSpec
from croupier.models.signature import Signature
from croupier.optim import parse_optimizer
from croupier.optim.schedules import anneals
from croupier.orders import Geometry

_STEP_ROWS, _LARGEST_STEP_ROWS = 64, 8192
_LEAST_EPOCHS, _MOST_EPOCHS, _LEAST_STEPS = 10, 1000, 5000
# With more columns than rows, rows are nearly orthogonal, and a linear model needs few steps.
_WIDE_ENTRIES, _LEAST_WIDE_STEPS = 500_000_000, 400
# From here on, data is large: one pass holds steps enough, even with bigger batches.
LARGE_ROWS = 500_000
_STEPS_PER_LARGE_EPOCH, _ROWS_TO_SEE = 1000, 5_000_000
# Rare features are learnt by heart in a second pass.
_SPARSE_ROWS_TO_SEE = 1_000_000
_ADAGRAD_PRIOR_ROWS = 4


def _is_large_and_sparse(signature: Signature, rows: int) -> bool:
    return rows >= LARGE_ROWS and signature.is_linear and signature.sparse


def step_rows_for(rows: int) -> int:
    """The default B."""
    if rows < LARGE_ROWS:
        return _STEP_ROWS
    return min(1 << (rows // _STEPS_PER_LARGE_EPOCH).bit_length(), _LARGEST_STEP_ROWS)


def run_length(spec: JobSpec, signature: Signature, rows: int) -> tuple[int, int]:
    """The batch size and the number of epochs."""
    batch_size = spec.batch_size or ceil(step_rows_for(rows) / spec.shards)
    if rows >= LARGE_ROWS:
        rows_to_see = _SPARSE_ROWS_TO_SEE if _is_large_and_sparse(signature, rows) else _ROWS_TO_SEE
        return batch_size, spec.epochs or ceil(rows_to_see / rows)
    steps_per_epoch = Geometry(rows, spec.shards, batch_size).steps_per_epoch
    steps = _LEAST_STEPS
    if signature.is_linear and not signature.sparse and rows < signature.features:
        steps = min(
            steps, max(_WIDE_ENTRIES // (_STEP_ROWS * signature.features), _LEAST_WIDE_STEPS)
        )
    epochs = min(max(_LEAST_EPOCHS, ceil(steps / steps_per_epoch)), _MOST_EPOCHS)
    return batch_size, spec.epochs or epochs


def _default_optimizer(spec: JobSpec, signature: Signature, rows: int, step_rows: int) -> str:
    # Starting at the squares of a few rows' gradients, one click cannot make a weight.
    initial = f"{_ADAGRAD_PRIOR_ROWS / step_rows**2:.3g}"
    if spec.l1:
        return f"ftrl:{initial}"
    # A schedule from the papers, or a linear model's step size, means the paper's update.
    if spec.momentum or not anneals(spec.schedule):
        return "sgd"
    if signature.name.family == "torch":
        return modules.default_optimizer(spec.lr)
    if spec.lr is None and signature.is_linear:
        if _is_large_and_sparse(signature, rows) and not spec.l2:
            return f"adagrad:{initial}"
        if signature.description.is_table and signature.sparse:  # its rare features need long steps
            return f"lazy-adagrad:{initial}"
    return "sgd"


def size_the_run(spec: JobSpec, signature: Signature, rows: int) -> JobSpec:
    if signature.name.rank:
        spec = factorization.sized(spec, rows)
    batch_size, epochs = run_length(spec, signature, rows)
    optimizer, l2 = spec.optimizer, spec.l2
    if optimizer == "auto":
        optimizer = _default_optimizer(spec, signature, rows, batch_size * spec.shards)
    if l2 is None:
        rule = parse_optimizer(optimizer, spec.momentum)
        l2_would_slow_it = signature.sparse and rule.is_lazy(0) and not rule.is_lazy(1)
        l2 = 0.0 if l2_would_slow_it else 1 / rows
    return replace(spec, batch_size=batch_size, epochs=epochs, optimizer=optimizer, l2=l2)
