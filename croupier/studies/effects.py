"""What a column does to a linear or a factorization model's output, alone and beside another column.

Columns are taken to vary independently. A column's own effect is that with all others at their means.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from croupier.base.arrays import Array
from croupier.inference.predictor import Predictor

PER_UNIT = "per unit"
_VALUES_SHOWN, _PAIRS_SHOWN = 5, 3
_COLUMNS_PAIRED, _VALUES_PAIRED = 30, 200  # those whose factors vary most


@dataclass(frozen=True)
class Effect:
    value: str  # "per unit", "missing", or a category in quotes
    effect: float
    label: str = ""  # with more than two classes, the one that it moves most


@dataclass(frozen=True)
class Column:
    name: str
    # The standard deviation of the column's part in the output, over the rows.
    importance: float
    effects: list[Effect]


@dataclass(frozen=True)
class Part:
    """Features of one column, each with the name of its value."""

    name: str
    values: list[str]
    features: Array
    means: Array
    variances: Array  # for categories, their shares
    are_categories: bool = False  # so that a row has just one of them
    # For amounts: how much of each feature its value's name stands for. These are all shown, in turn.
    units: Array | float = 1.0


class Weights:
    """They apply to raw features. Only the differences between classes matter, so only those are given."""

    def __init__(self, model: Predictor) -> None:
        signature = model.signature
        self._labels = list(map(str, model.labels)) if signature.outputs > 2 else [""]
        self._scale, self._offsets = signature.label_scale, np.zeros(signature.features)
        # Features × outputs × (the weight, and then any factors).
        if signature.is_linear:
            self._rows: Array = model.tensors["weight"].T[:, :, np.newaxis]
        else:
            self._rows = model.tensors["embeddings"]
        if scaling := signature.scaling:
            self._rows = self._rows * scaling.factor[:, np.newaxis, np.newaxis]
            self._offsets = scaling.offset

    def _mean_factors(self, part: Part) -> Array:
        means = part.means - self._offsets[part.features]
        return np.tensordot(means, self._rows[part.features, :, 1:], 1)

    def _contrasts(self, by_output: Array) -> Array:
        """The last axis is that of the outputs."""
        by_output = by_output * self._scale
        if by_output.shape[-1] == 2:
            by_output = by_output[..., 1:] - by_output[..., :1]
        elif by_output.shape[-1] > 2:
            by_output = by_output - by_output.mean(-1, keepdims=True)
        return np.asarray(by_output)

    def _effect(self, value: str, by_output: Array) -> Effect:
        most = int(np.abs(by_output).argmax())
        return Effect(value, float(by_output[most]), self._labels[most])

    def _slopes(self, features: Array, others: Array) -> Array:
        """`others` is the mean sum of the other columns' factors."""
        rows = self._rows[features]
        return self._contrasts(rows[:, :, 0] + (rows[:, :, 1:] * others).sum(-1))

    def columns(self, parts: list[Part]) -> Iterator[Column]:
        """One for each part. A category's effect is its distance from its column's mean."""
        own: dict[str, Array] = {}
        for part in parts:
            own[part.name] = own.get(part.name, 0) + self._mean_factors(part)
        total = sum(own.values())
        for part in parts:
            slopes = self._slopes(part.features, total - own[part.name])
            if part.are_categories:
                slopes = slopes - part.means @ slopes
            sizes = np.square(slopes).mean(axis=1) * part.variances
            order = (
                np.argsort(-sizes, kind="stable") if np.isscalar(part.units) else range(len(sizes))
            )
            effects = (slopes.T * part.units).T
            shown = [self._effect(part.values[at], effects[at]) for at in order[:_VALUES_SHOWN]]
            yield Column(part.name, float(np.sqrt(sizes.sum())), shown)

    def features(self, means: Array, variances: Array, first: int, top: int) -> Iterator[Column]:
        """For rows without columns: the most important features, counted from `first`, and pairs."""
        own = (means - self._offsets)[:, np.newaxis, np.newaxis] * self._rows[:, :, 1:]
        slopes = self._slopes(np.arange(len(means)), own.sum(axis=0) - own)
        importance = np.sqrt(np.square(slopes).mean(axis=1) * variances)
        for at in np.argsort(-importance, kind="stable")[:top].tolist():
            yield Column(
                f"feature {first + at}", float(importance[at]), [self._effect(PER_UNIT, slopes[at])]
            )
        sizes = np.square(self._rows[:, :, 1:]).sum(axis=(1, 2)) * variances
        # Two features that are mostly 0 may never meet, as the values of one column do not.
        dense = np.flatnonzero(self._offsets)
        chosen = dense[np.argsort(-sizes[dense], kind="stable")[:_COLUMNS_PAIRED], np.newaxis]
        yield from self.pairs(
            [
                Part(f"feature {first + at[0]}", [PER_UNIT], at, means[at], variances[at])
                for at in chosen
            ]
        )

    def pairs(self, parts: list[Part]) -> Iterator[Column]:
        """What two columns add together, beyond their own effects."""
        if self._rows.shape[2] == 1 or not parts:
            return
        by_name: dict[str, list[Part]] = {}
        for part in parts:
            by_name.setdefault(part.name, []).append(part)
        every = [_Factors(self._rows, own) for own in by_name.values()]
        strongest = sorted(every, key=lambda each: -each.sizes.sum())[:_COLUMNS_PAIRED]
        for one, other in combinations([each for each in every if each in strongest], 2):
            # The covariance of the outputs' dot products, and then of their contrasts.
            between = np.einsum("okpl,okpl->op", one.covariance, other.covariance)
            variances = self._contrasts(self._contrasts(between).T).diagonal()
            products = self._contrasts(np.einsum("iok,jok->ijo", one.vectors, other.vectors))
            sizes = np.square(products).mean(-1) * np.outer(one.variances, other.variances)
            largest = np.argsort(-sizes, axis=None, kind="stable")[:_PAIRS_SHOWN]
            shown = [
                self._effect(
                    f"{one.values[i]} with {other.values[j]}",
                    products[i, j] * one.units[i] * other.units[j],
                )
                for i, j in zip(*np.unravel_index(largest, sizes.shape), strict=True)
            ]
            importance = float(np.sqrt(max(variances.mean(), 0)))
            yield Column(f"{one.name} × {other.name}", importance, shown)


class _Factors:
    """How the sum of a column's factors varies, and the values that account for most of that."""

    def __init__(self, rows: Array, parts: list[Part]) -> None:
        self.name, centred = parts[0].name, []
        for part in parts:
            factors = rows[part.features, :, 1:]
            mean = np.tensordot(part.means, factors, 1) if part.are_categories else 0
            centred.append(factors - mean)
        vectors, variances = np.concatenate(centred), np.concatenate([x.variances for x in parts])
        self.covariance = np.tensordot((vectors.T * variances).T, vectors, (0, 0))
        self.sizes = np.square(vectors).sum(axis=(1, 2)) * variances
        chosen = np.argsort(-self.sizes, kind="stable")[:_VALUES_PAIRED]
        values = [value for part in parts for value in part.values]
        units = np.concatenate([np.broadcast_to(x.units, len(x.values)) for x in parts])
        self.values, self.units = [values[at] for at in chosen], units[chosen]
        self.vectors, self.variances = vectors[chosen], variances[chosen]
