"""The default step size: an optimiser's own, or for SGD one from the data's curvature."""

from dataclasses import replace
from functools import cached_property
from math import inf, sqrt

from croupier.base.choices import split_choice
from croupier.data.dataset import Dataset
from croupier.errors import InputError
from croupier.job.defaults import factorization
from croupier.job.defaults.curvature import Curvature, measure_curvature
from croupier.job.spec import JobSpec
from croupier.models.signature import Signature
from croupier.optim import parse_optimizer
from croupier.optim.schedules import anneals
from croupier.orders import Geometry

_OUTLYING_ROW = 4  # times the mean curvature


class StepSizes:
    """For specs that have all but their step size."""

    def __init__(self, train: Dataset, signature: Signature, mean_weight: float) -> None:
        self._train, self._signature, self._mean_weight = train, signature, mean_weight

    @cached_property
    def _curvature(self) -> Curvature:
        return measure_curvature(self._train, self._signature, self._mean_weight)

    @cached_property
    def _factor(self) -> float:
        return (
            factorization.step_factor(self._train, self._signature)
            if self._signature.name.rank
            else 1.0
        )

    def _sgd(self, spec: JobSpec, curvature: Curvature, rows: int | None) -> float:
        assert spec.batch_size and spec.epochs
        geometry = Geometry(len(self._train), spec.shards, spec.batch_size)
        steps = spec.epochs * geometry.steps_per_epoch
        return _sgd_lr(spec, self._signature, curvature, rows or geometry.step_rows, steps)

    def completed(self, spec: JobSpec) -> JobSpec:
        if spec.lr is not None:
            return spec
        if default := parse_optimizer(spec.optimizer).default_lr:
            return replace(spec, lr=default[self._signature.is_network] * self._factor)
        if self._signature.own_data:
            raise InputError("SGD on a data set of your own has no default step size: give --lr")
        return replace(spec, lr=self._sgd(spec, self._curvature.with_l2(spec.l2 or 0.0), None))

    def stable_locally(self, spec: JobSpec) -> float:
        """The longest step that a shard can take on its own b rows, time after time."""
        signature = self._signature
        if parse_optimizer(spec.optimizer).default_lr or (
            signature.is_linear and signature.classes
        ):
            return inf  # the step or the gradient is bounded
        curvature = self._curvature.with_l2(spec.l2 or 0.0)
        if signature.is_linear:  # the mean over the shards makes up for a rare row's overshoot
            curvature = _without_outliers(curvature)
        return self._sgd(spec, curvature, spec.batch_size)


def _sgd_lr(
    spec: JobSpec, signature: Signature, curvature: Curvature, step_rows: int, steps: int
) -> float:
    if signature.is_linear and signature.classes and anneals(spec.schedule):
        # A classifier's gradient is bounded, so an outlying row cannot make it diverge.
        curvature = _without_outliers(curvature)
    smoothness = curvature.of_batches(step_rows)
    if not 0 < smoothness < inf:
        raise InputError("the features are all zero, or too large to square")
    safe = (1 - spec.momentum) / smoothness
    match split_choice("--schedule", spec.schedule):
        case "strongly-convex", _:
            assert spec.l2
            return 2 / spec.l2
        case "convex", shift:
            return safe * sqrt(1 + sum(shift))
        case "non-convex", _:
            return min(1 / sqrt(steps), safe / 6)
        case "mishchenko", _:
            return safe
    if not signature.is_linear:
        return (1 - spec.momentum) * min(0.1, 0.5 / sqrt(smoothness))
    if spec.schedule == "constant":
        return safe / 2
    # A classifier's loss flattens as it learns. Least squares stays as curved as it starts.
    return safe * (2 if signature.classes else 1)


def _without_outliers(curvature: Curvature) -> Curvature:
    return replace(
        curvature, worst_row=min(curvature.worst_row, _OUTLYING_ROW * curvature.mean_row)
    )
