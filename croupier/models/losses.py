"""The losses. To add one, write it for NumPy and as a kernel, and give it a line in LOSSES."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from croupier.base.arithmetic import exp, log, log1p
from croupier.base.arrays import Array
from croupier.base.kernels import REALS, REALS_OUT, Kernel, kernel


@dataclass(frozen=True)
class Loss:
    task: str
    curvature: (
        float  # a bound on its second derivative in the outputs, or with `log_link` its value at 0
    )
    # `evaluate` for a network's float32.
    for_networks: Callable[[Array, Array], tuple[Array, Array]]
    # The same bits on every CPU: turns flat outputs into derivatives, and gives the losses.
    differentiate: Kernel
    # Takes the outputs. Gives what multiplies a shift of each row's outputs by its Hessian there.
    hessian_at: Callable[[Array], Callable[[Array], Array]]
    # A classifier has an output for each class, or else one for two classes. Its outputs are read as
    # log-odds.
    output_per_class: bool = False
    log_link: bool = False  # its output is the logarithm of the prediction

    def evaluate(self, outputs: Array, targets: Array) -> tuple[Array, Array]:
        """Takes outputs (rows × outputs) and targets. Gives each row's loss, and its derivatives."""
        if outputs.dtype != np.float64:
            return self.for_networks(outputs, targets)
        derivatives = outputs.copy()
        return self.differentiate(derivatives.ravel(), targets.astype(np.float64)), derivatives


def _squared(outputs: Array, targets: Array) -> tuple[Array, Array]:
    errors = outputs - targets[:, np.newaxis].astype(outputs.dtype)
    return errors[:, 0] ** 2 / 2, errors


@kernel(REALS_OUT, REALS)
def _squared_kernel(outputs: Array, targets: Array) -> Array:
    outputs -= targets
    return np.square(outputs) / 2


def _logistic(outputs: Array, targets: Array) -> tuple[Array, Array]:
    signs = (1 - 2 * targets).astype(outputs.dtype)
    wrongness = signs * outputs[:, 0]
    losses = np.logaddexp(0, wrongness)
    return losses, (signs * np.exp(wrongness - losses))[:, np.newaxis]


@kernel(REALS_OUT, REALS)
def _logistic_kernel(outputs: Array, targets: Array) -> Array:
    losses = np.empty(len(targets))
    for row in range(len(targets)):
        sign = 1 - 2 * targets[row]
        wrongness = sign * outputs[row]
        odds = exp(-abs(wrongness))
        outputs[row] = sign * (1.0 if wrongness > 0 else odds) / (1 + odds)
        losses[row] = max(wrongness, 0.0) + log1p(odds)
    return losses


def _logistic_hessian(outputs: Array) -> Callable[[Array], Array]:
    probabilities = np.exp(class_scores(outputs))
    return partial(np.multiply, probabilities[:, :1] * probabilities[:, 1:])


def _softmax(outputs: Array, targets: Array) -> tuple[Array, Array]:
    rows = np.arange(len(targets))
    shifted = outputs - outputs.max(axis=1, keepdims=True)
    shares = np.exp(shifted)
    totals = shares.sum(axis=1, keepdims=True)
    shares /= totals
    shares[rows, targets] -= 1
    return np.log(totals[:, 0]) - shifted[rows, targets], shares


@kernel(REALS_OUT, REALS)
def _softmax_kernel(outputs: Array, targets: Array) -> Array:
    losses, classes = np.empty(len(targets)), len(outputs) // max(len(targets), 1)
    for row in range(len(targets)):
        scores, target = outputs[row * classes : (row + 1) * classes], int(targets[row])
        top, total = scores.max(), 0.0
        shortfall = top - scores[target]
        for k in range(classes):
            scores[k] = exp(scores[k] - top)
            total += scores[k]
        scores /= total
        scores[target] -= 1
        losses[row] = log(total) + shortfall
    return losses


def _softmax_hessian(outputs: Array) -> Callable[[Array], Array]:
    shares = np.exp(class_scores(outputs))
    return lambda shifts: shares * (shifts - (shares * shifts).sum(axis=1, keepdims=True))


def _poisson(outputs: Array, targets: Array) -> tuple[Array, Array]:
    """Half the deviance, which is 0 where the prediction is the target."""
    errors = np.exp(outputs) - targets[:, np.newaxis]
    logs = np.log(targets, out=np.zeros(len(targets)), where=targets > 0)
    return errors[:, 0] + targets * (logs - outputs[:, 0]), errors


@kernel(REALS_OUT, REALS)
def _poisson_kernel(outputs: Array, targets: Array) -> Array:
    losses = np.empty(len(targets))
    for row in range(len(targets)):
        error = exp(outputs[row]) - targets[row]
        losses[row] = error + (
            targets[row] * (log(targets[row]) - outputs[row]) if targets[row] else 0
        )
        outputs[row] = error
    return losses


def _poisson_hessian(outputs: Array) -> Callable[[Array], Array]:
    return partial(np.multiply, np.exp(outputs))


LOGISTIC = Loss("classification", 0.25, _logistic, _logistic_kernel, _logistic_hessian)
SOFTMAX = Loss("classification", 0.5, _softmax, _softmax_kernel, _softmax_hessian, True)
SQUARED = Loss("regression", 1.0, _squared, _squared_kernel, lambda _: np.asarray)
POISSON = Loss("regression", 1.0, _poisson, _poisson_kernel, _poisson_hessian, log_link=True)
# By the name of the linear model that has it.
LOSSES = {"logistic": LOGISTIC, "softmax": SOFTMAX, "linear": SQUARED, "poisson": POISSON}


def class_scores(outputs: Array) -> Array:
    """Log-probabilities, a column for each class, from one margin or from one output a class."""
    scores = outputs.astype(np.float64)
    if scores.shape[1] == 1:
        return -np.logaddexp(0, np.hstack([scores, -scores]))
    scores -= scores.max(axis=1, keepdims=True)
    scores -= np.log(np.exp(scores).sum(axis=1, keepdims=True))
    return scores
