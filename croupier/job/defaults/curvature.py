"""The smoothness constants that bound a safe step size."""

from collections.abc import Callable
from dataclasses import dataclass
from math import sqrt

import numpy as np

from croupier.base.arithmetic import multiply, squared_norm
from croupier.base.arrays import Array
from croupier.base.randomness import Purpose, integers, stream, uniform
from croupier.data.dataset import Dataset
from croupier.data.rows import Csr, Features, Rows
from croupier.job.defaults.scaling import blocks
from croupier.models.signature import Signature
from croupier.models.sparse_linear import NO_ADDITION, SparseLinear

# L comes from a sample of about this many entries, or from all rows if they have fewer.
_SAMPLED_ENTRIES, _SAMPLED_ROWS = 1 << 21, 1024
_MOST_ITERATIONS, _TOLERANCE = 100, 1e-7


@dataclass(frozen=True)
class Curvature:
    """Of the loss of a linear model on the scaled rows."""

    rows: int
    whole: float  # L
    worst_row: float  # L_max
    mean_row: float

    def with_l2(self, l2: float) -> "Curvature":
        return Curvature(self.rows, self.whole + l2, self.worst_row + l2, self.mean_row + l2)

    def of_batches(self, batch_rows: int) -> float:
        """L_B, for batches drawn without replacement."""
        n, size = self.rows, batch_rows
        if size >= n:
            return self.whole
        return (n * (size - 1) * self.whole + (n - size) * self.worst_row) / (size * (n - 1))


def _squared_norms(features: Features) -> Array:
    if isinstance(features, Csr):
        return np.bincount(features.row_of_each_entry(), features.values**2, features.shape[0])
    norms: Array = np.square(features).sum(axis=1)
    return norms


def _gram_product(features: Features) -> Callable[[Array], Array]:
    """What multiplies a vector by XXᵀ, with the same bits on every CPU."""
    rows = features.shape[0]
    if isinstance(features, Csr):
        used, columns = np.unique(features.indices, return_inverse=True)
        arrays = features.indptr, columns.astype(np.int32), features.values
        (outputs, sum_gradients), sums = SparseLinear.kernels, np.empty(len(used) + 1)

        def sparse(vector: Array) -> Array:
            sum_gradients(
                *arrays, sums, vector, 1, 1, False, np.array([0, rows]), NO_ADDITION, sums
            )
            return np.asarray(outputs(*arrays, sums, 1, 1))

        return sparse
    if features.dtype == np.float32:  # a network's, whose master would otherwise need no compiler
        return lambda vector: (features * (features.T * vector.astype("f")).sum(axis=1)).sum(axis=1)
    matrices = [np.asarray(x, np.float64, order="C") for x in (features.T, features)]

    def dense(vector: Array) -> Array:
        for matrix in matrices:
            multiply(matrix.ravel(), len(vector), 1, vector, 1, product := np.empty(len(matrix)))
            vector = product
        return vector

    return dense


def _top_eigenvalue(features: Features, weights: Array, intercept: bool) -> float:
    """Of XᵀCX/n, where C holds the row weights, by power iteration from a fixed start."""
    roots, times_gram = np.sqrt(weights), _gram_product(features)
    vector = uniform(stream(0, Purpose.ESTIMATE), len(roots)) - 0.25
    estimate = 0.0
    for _ in range(_MOST_ITERATIONS):
        vector *= roots / sqrt(squared_norm(vector))
        vector = roots * (times_gram(vector) + intercept * vector.sum())
        before, estimate = estimate, sqrt(squared_norm(vector))
        if not estimate - before > _TOLERANCE * estimate:
            break
    return estimate / len(roots)


def mean_squared_norm(data: Dataset, signature: Signature) -> float:
    """Of a sample of the scaled rows."""
    rows = data.rows[np.sort(integers(stream(0, Purpose.ESTIMATE), _SAMPLED_ROWS, len(data)))]
    return float(_squared_norms(signature.inputs(rows.features)).mean())


def _row_factors(rows: Rows, signature: Signature) -> Array | None:
    weights = signature.row_weights(rows.labels, rows.weights)
    if not signature.loss.log_link:
        return weights
    # Its curvature has no bound, and is the prediction: 1 at first, and near the target later.
    factors: Array = np.maximum(signature.targets(rows.labels), 1)
    return factors if weights is None else factors * weights


def measure_curvature(data: Dataset, signature: Signature, mean_weight: float) -> Curvature:
    worst = total = 0.0
    for block in blocks(data, signature.sparse):
        norms = _squared_norms(signature.inputs(block.features)) + signature.intercept
        if (weights := _row_factors(block, signature)) is not None:
            norms = norms * weights / mean_weight
        worst, total = max(worst, float(norms.max())), total + float(norms.sum())
    entries = data.nonzeros if signature.sparse else len(data) * data.description.features
    sample = data.rows
    if entries > _SAMPLED_ENTRIES:
        count = max(64, len(data) * _SAMPLED_ENTRIES // entries)
        sample = sample[np.sort(integers(stream(0, Purpose.ESTIMATE), count, len(data)))]
    weights = _row_factors(sample, signature)
    weights = np.ones(len(sample)) if weights is None else weights / mean_weight
    whole = _top_eigenvalue(signature.inputs(sample.features), weights, signature.intercept)
    bound, rows = signature.loss.curvature, len(data)
    return Curvature(rows, bound * whole, bound * worst, bound * total / rows)
