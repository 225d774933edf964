"""What a model takes and gives: enough to build it, feed it raw rows and read its outputs."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from croupier.base.arrays import Array
from croupier.data.dataset import Description
from croupier.data.rows import Features, as_dense, as_sparse
from croupier.errors import InputError
from croupier.models.losses import LOGISTIC, LOSSES, SOFTMAX, SQUARED, Loss
from croupier.models.names import LINEAR, ModelName, parse_model
from croupier.models.own_data import OwnData
from croupier.models.scaling import Scaling

UNSEEN = -1  # the target of a label that training never saw
# At their defaults these are not stored, so that such a model stays in format 1.
LATER_FIELDS = (
    "label_columns",
    "label_kind",
    "index_columns",
    "least_indices",
    "input_dtype",
    "class_weights",
)


@dataclass(frozen=True)
class Signature:
    model: str
    description: Description
    # The labels as the data set stores them, ascending. Empty for regression.
    classes: tuple[float, ...]
    intercept: bool
    # Whether rows reach the model sparse. It follows their density, not their file format.
    sparse: bool
    scaling: Scaling | None = None
    # A regression model predicts (label − label_offset) / label_scale.
    # With several columns of labels, there is one of each for every column.
    label_offset: Any = 0.0
    label_scale: Any = 1.0
    label_columns: int = 1
    # For several columns, and a user's own data: "flags" of 0 and 1, other "integers", or "amounts".
    label_kind: str = ""
    # As in `Traits`.
    index_columns: tuple[int, ...] = ()
    least_indices: tuple[int, ...] = ()
    input_dtype: str = ""
    class_weights: tuple[float, ...] = ()  # in training and validation. A model file has none.

    @cached_property
    def own_data(self) -> OwnData | None:
        """The data set that the model was first trained on, if that is a user's own."""
        return OwnData.of(self.description)

    @cached_property
    def has_one_label(self) -> bool:
        return self.label_columns == 1 and not self.own_data

    @property
    def features(self) -> int:
        """0 where a user's items have no fixed number of values."""
        return self.own_data.features if self.own_data else self.description.features

    @property
    def fields(self) -> list[int] | None:
        """For a table that was read as fields: the size of each."""
        fields = self.description.encoding.get("fields")
        return None if fields is None else [each["size"] for each in fields]

    @cached_property
    def name(self) -> ModelName:
        return parse_model(self.model)

    @cached_property
    def is_linear(self) -> bool:
        return self.model in LINEAR

    @cached_property
    def is_network(self) -> bool:
        """Networks use the fast libraries and float32. The other models are the same on every CPU."""
        return self.name.family in ("mlp", "torch")

    @cached_property
    def dtype(self) -> Any:
        return np.dtype(np.float32 if self.is_network else np.float64)

    @cached_property
    def loss(self) -> Loss:
        if self.is_linear or not self.classes:
            return LOSSES.get(self.model, SQUARED)
        return LOGISTIC if len(self.classes) == 2 and self.name.family != "torch" else SOFTMAX

    @cached_property
    def outputs(self) -> int:
        if own := self.own_data:
            return (
                own.label_columns
                if self.label_kind == "amounts"
                else own.classes or own.label_columns
            )
        return len(self.classes) if self.loss.output_per_class else self.label_columns

    @cached_property
    def class_values(self) -> Array:
        return np.array(self.classes)

    @property
    def labels(self) -> list[str | int | float]:
        """The classes in the terms of the user's file."""
        if names := self.description.label_names:
            return [names[int(code)] for code in self.classes]
        return [int(label) if label.is_integer() else label for label in self.classes]

    def inputs(self, features: Features) -> Features:
        if self.sparse:
            rows = as_sparse(features)
            return self.scaling.sparse(rows) if self.scaling else rows
        dense = as_dense(features)
        if not self.index_columns:
            return (
                self.scaling.dense(dense, self.dtype) if self.scaling else dense.astype(self.dtype)
            )
        self._check_indices(dense[:, self.index_columns])
        scaled = self.scaling.dense(dense, np.float64) if self.scaling else dense
        return scaled.astype(self.input_dtype)

    def _check_indices(self, indices: Array) -> None:
        if len(fractions := indices[indices != np.floor(indices)]):
            raise InputError(f"the module uses a column as indices, but it holds {fractions[0]}")
        if self.input_dtype == "float32" and float(np.abs(indices).max()) > 2**24:
            raise InputError(
                "the module uses numbers past 2^24 as indices, which float32 would round, and it "
                "does not run on float64. Have it convert its other columns itself, with .float()"
            )
        if float(np.abs(indices).max()) >= 2**53:
            raise InputError(
                "the module uses numbers from 2^53 up as indices, which arrays do not keep exactly. "
                "Reduce them first, or give them in a Dataset of your own"
            )

    def targets(self, labels: Array) -> Array:
        """Class numbers or scaled values, for labels that training saw."""
        if self.classes:
            return self.class_values.searchsorted(labels)
        targets: Array = (labels - self.label_offset) / self.label_scale
        return targets

    def row_weights(self, labels: Array, weights: Array | None) -> Array | None:
        """The rows' own weights, if any, times those of their classes."""
        if not self.class_weights:
            return weights
        by_class: Array = np.take(self.class_weights, self.targets(labels), mode="clip")
        return by_class if weights is None else by_class * weights

    def values(self, outputs: Array) -> Array:
        """A regression's predictions, in the targets' scale."""
        return np.exp(outputs) if self.loss.log_link else outputs

    def test_targets(self, labels: Array) -> Array:
        targets = self.targets(labels)
        if self.classes:
            targets[self.class_values.take(targets, mode="clip") != labels] = UNSEEN
        return targets

    def to_dict(self) -> dict[str, Any]:
        """Everything but the scaling, as plain JSON values."""
        plain = {each.name: getattr(self, each.name) for each in fields(self)}
        for name in ("scaling", *(x for x in LATER_FIELDS if plain[x] == getattr(Signature, x))):
            del plain[name]
        return plain | {"description": vars(self.description)}

    @staticmethod
    def from_dict(plain: dict[str, Any], scaling: Scaling | None) -> "Signature":
        description = Description.from_dict(plain["description"])
        rebuilt: dict[str, Any] = {"description": description, "classes": tuple(plain["classes"])}
        rebuilt |= {
            name: tuple(plain.get(name, ()))
            for name in ("index_columns", "least_indices", "class_weights")
        }
        return Signature(**(plain | rebuilt), scaling=scaling)
