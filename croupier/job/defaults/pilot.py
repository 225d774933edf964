"""Pilot runs: short trainings on a sample of a job's own rows, scored on the rows that they leave out.

They settle the defaults that no formula gets right. The job itself then trains on every row.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice, pairwise
from math import prod, sqrt
from typing import Any

import numpy as np

from croupier.base.arithmetic import log
from croupier.base.arrays import Array
from croupier.base.randomness import Purpose, permutation, stream
from croupier.base.threads import parallel_map
from croupier.data.dataset import Dataset
from croupier.data.rows import Csr, Features, as_sparse
from croupier.job.spec import JobSpec
from croupier.models.base import Model, ModelContext, ModelSetup, ShardBatch
from croupier.models.catalog import make_model
from croupier.models.layers import Layers, layer_blocks, split_first_layer
from croupier.models.signature import Signature
from croupier.models.sparse_linear import SparseBatch, SparseLinear
from croupier.optim import parse_optimizer
from croupier.optim.base import Optimizer, Update
from croupier.optim.schedules import ScheduleInputs, parse_schedule
from croupier.step.sparse_steps import Descent, LocalRule

FEWEST_ROWS = 30
_FOLDS = 5
_MOST_ENTRIES, _MOST_ROWS = 1 << 21, 1 << 16  # in the sample
_ENOUGH_SCORED = 3000  # rows. Fewer folds are run if they score so many.
_DIVERGED = 1e30
# AdaGrad on all rows at once, with steps that can cross the range of a standardised label.
_FITTING_STEPS, _FITTING_LR = 100, 0.5

Outputs = Callable[[Features], Array]


@dataclass(frozen=True)
class Start:
    """An earlier job's last state, laid out as the job's own vector is."""

    weights: Array
    slots: list[Array]
    updates: int


def _entries_per_row(train: Dataset, signature: Signature) -> float:
    return train.nonzeros / len(train) if signature.sparse else signature.description.features


def sample_size(train: Dataset, signature: Signature) -> int:
    fitting = _MOST_ENTRIES / (_entries_per_row(train, signature) + signature.outputs)
    return int(min(max(fitting, 500), _MOST_ROWS))


class Pilot(ABC):
    _map: Callable[..., Iterable[Array]] = map  # over the folds

    def __init__(self, train: Dataset, signature: Signature, start: Start | None = None) -> None:
        self.signature, self.rows, self._start = signature, len(train), start
        self.width = prod(layer_blocks(signature)[0].shape[1:])  # of a feature's weights
        count = sample_size(train, signature)
        rows = train.rows[permutation(stream(0, Purpose.ESTIMATE), len(train))[:count]]
        self.features: Features = signature.inputs(rows.features)
        self.used = np.arange(signature.description.features)
        if isinstance(self.features, Csr):  # so that a wide model costs nothing for its width
            self.used, columns = np.unique(self.features.indices, return_inverse=True)
            self.features = replace(
                self.features, indices=columns.astype(np.int32), width=len(self.used)
            )
        self.entries = len(rows) * (_entries_per_row(train, signature) + 1)
        self.targets = signature.targets(rows.labels)
        given = signature.row_weights(rows.labels, rows.weights)
        self.row_weights = np.ones(len(rows)) if given is None else given / (given.mean() or 1)
        fold = np.arange(len(rows)) % _FOLDS
        folds = range(min(-(-_ENOUGH_SCORED * _FOLDS // len(rows)), _FOLDS))
        self.folds = [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in folds]

    def losses(self, spec: JobSpec) -> Array:
        """Of the rows that were left out, weighted. Huge if a run diverges."""
        return next(self.losses_after(spec, [spec.epochs or 0]))

    def losses_after(self, spec: JobSpec, epochs: Iterable[int]) -> Iterator[Array]:
        """As `losses`, on the way through the same runs."""
        # λ·n is the prior's weight, which does not depend on the number of rows.
        l2 = (spec.l2 or 0) * self.rows
        runs = [
            self._train(replace(spec, l2=l2 / len(rows)), k)
            for k, (rows, _) in enumerate(self.folds)
        ]
        scored = np.concatenate([rows for _, rows in self.folds])

        def outputs_after(more_epochs: int, fold: int) -> Array:
            model = next(islice(runs[fold], more_epochs - 1, None))
            return model(self.features[self.folds[fold][1]])

        for before, epoch in pairwise([0, *epochs]):
            with np.errstate(all="ignore"):
                outputs = list(self._map(partial(outputs_after, epoch - before), range(len(runs))))
                losses, _ = self.signature.loss.evaluate(
                    np.concatenate(outputs), self.targets[scored]
                )
            is_sound = (losses < _DIVERGED).all()
            yield losses * self.row_weights[scored] if is_sound else np.full(len(scored), _DIVERGED)

    def guessing_losses(self) -> Array:
        """As `losses`, for always answering with the classes' shares or the labels' mean."""
        weights, targets, loss = self.row_weights, self.targets, self.signature.loss
        scored = np.concatenate([rows for _, rows in self.folds])
        if self.signature.classes:
            shares = np.bincount(targets, weights) / weights.sum()
            surprises = np.array([-log(max(each, 1e-300)) for each in shares.tolist()])
            return np.asarray(surprises[targets[scored]] * weights[scored])
        mean = (targets * weights).sum() / weights.sum()
        outputs = np.full((len(scored), 1), log(float(mean)) if loss.log_link else mean)
        return np.asarray(loss.evaluate(outputs, targets[scored])[0] * weights[scored])

    def _first_state(self, optimizer: Optimizer, model: Model, weights: Array) -> Start:
        """`weights` are those of a new model."""
        length = model.blocks.for_slots(optimizer.row_wise).size
        fresh = [np.full(length, each, weights.dtype) for each in optimizer.slots.values()]
        if not (start := self._start):
            return Start(weights, fresh, 0)
        return Start(
            self._narrowed(start.weights),
            list(map(self._narrowed, start.slots)) or fresh,
            start.updates,
        )

    def _narrowed(self, vector: Array) -> Array:
        """Without the features that are not in use."""
        first_layer, others = split_first_layer(layer_blocks(self.signature), vector)
        return np.concatenate([first_layer[self.used].ravel(), others])

    def _model(self, seed: int = 0, **changes: Any) -> Model:
        """Of the features that are in use."""
        narrowed = replace(self.signature.description, row_shape=(len(self.used),))
        signature = replace(self.signature, description=narrowed, **changes)
        return make_model(signature, ModelContext(seed), ModelSetup())

    @abstractmethod
    def _train(self, spec: JobSpec, fold: int) -> Iterator[Outputs]:
        """Gives the model after each epoch."""

    def _steps(self, spec: JobSpec, rows: int) -> tuple[Array, Array]:
        """Where an epoch's batches begin and end, and the step sizes by epoch. All epochs have one order."""
        assert spec.batch_size and spec.epochs and spec.lr
        bounds = np.append(np.arange(0, rows, spec.batch_size * spec.shards), rows)
        steps, schedule = spec.epochs * (len(bounds) - 1), parse_schedule(spec.schedule)
        inputs = ScheduleInputs(spec.lr, steps, spec.l2 or 0, spec.order, 0)
        return bounds, np.reshape(
            [schedule(k + 1, inputs) for k in range(steps)], (spec.epochs, -1)
        )


class SparsePilot(Pilot):
    """For a linear or a factorization model, and an optimiser that has a sparse rule."""

    # Its epochs are kernels, which leave the interpreter free.
    _map = staticmethod(parallel_map)

    def __init__(self, train: Dataset, signature: Signature, start: Start | None = None) -> None:
        super().__init__(train, signature, start)
        self._batches = [self._batch(rows) for rows, _ in self.folds]

    def _batch(self, rows: Array) -> SparseBatch:
        features, targets = as_sparse(self.features[rows]), self.targets[rows].astype(np.float64)
        arrays = features.indptr, features.indices, features.values
        return SparseBatch(self.used, arrays, targets, self.row_weights[rows])

    def _train(self, spec: JobSpec, fold: int) -> Iterator[Outputs]:
        optimizer, model = parse_optimizer(spec.optimizer), self._model(spec.seed, sparse=True)
        assert optimizer.sparse_rule and isinstance(model, SparseLinear)
        first = self._first_state(optimizer, model, model.initial())
        batch = self._batches[fold]
        bounds, step_sizes = self._steps(spec, len(batch.targets))
        rule = LocalRule(
            spec.l2 or 0.0,
            1 / bounds[1],
            spec.clip or np.inf,
            1,
            optimizer.sparse_rule,
            first.updates,
        )
        descent = Descent(model, first.weights, first.slots, rule)
        for epoch in step_sizes:
            descent.take_steps(batch, bounds, epoch)
            yield lambda scored: model.outputs(descent.weights(), scored)


class NetworkPilot(Pilot):
    """For any number of layers."""

    def fit_new_features(self, first: int, prior: float) -> Array:
        """The first layer's rows from `first` on, fitted while all else stays as at the start.

        `prior` weighs half their squared distance from the start against the rows' summed loss.
        """
        assert self._start
        inputs, width = self.signature.description.features, self.width
        fitted = self._start.weights[first * width : inputs * width].reshape(-1, width).copy()
        model, weights = self._model(), self._narrowed(self._start.weights)
        held = int(np.searchsorted(self.used, first))
        free = slice(held * width, len(self.used) * width)
        rows = np.flatnonzero(np.diff(as_sparse(self.features).to_scipy()[:, held:].indptr))
        batch = ShardBatch(self.features[rows], self.targets[rows], self.row_weights[rows], 0, 0)
        gradient, start, squares = np.empty_like(weights), weights[free].copy(), 1e-12
        lr = _FITTING_LR / sqrt(1 if self.signature.is_linear else width)
        for _ in range(_FITTING_STEPS if len(rows) else 0):
            model.gradient(weights, batch, gradient)
            slopes = gradient[free] + prior * (weights[free] - start)
            squares = squares + slopes * slopes
            weights[free] -= lr * slopes / np.sqrt(squares)
        fitted[self.used[held:] - first] = weights[free].reshape(-1, width)
        return fitted

    def _train(self, spec: JobSpec, fold: int) -> Iterator[Outputs]:
        model, (rows, _) = self._model(), self.folds[fold]
        optimizer = parse_optimizer(spec.optimizer, spec.momentum)
        bounds, step_sizes = self._steps(spec, len(rows))
        initial = Layers(self.signature, ModelContext(spec.seed)).initial()
        first = self._first_state(optimizer, model, self._narrowed(initial))
        weights, slots = first.weights, dict(zip(optimizer.slots, first.slots, strict=True))
        batches = [
            ShardBatch(self.features[each], self.targets[each], self.row_weights[each], 0, 0)
            for each in np.split(rows, bounds[1:-1])
        ]
        gradient, share, number = np.empty_like(weights), 1 / int(bounds[1]), first.updates
        for epoch in step_sizes:
            for batch, lr in zip(batches, epoch.tolist(), strict=True):
                model.gradient(weights, batch, gradient)
                l2, number = spec.l2 or 0, number + 1
                update = Update(
                    lr, share, l2 * len(batch.targets) * share, number, 1, (0, l2 * number)
                )
                optimizer.rule(weights, gradient, slots, model.blocks.decayed, update)
            yield partial(model.outputs, weights)
