"""Croupier as scikit-learn estimators. They train in the calling process, unless given a cluster."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import _safe_indexing, check_array, check_consistent_length
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from croupier.base.arrays import Array
from croupier.client.result import Result
from croupier.data.readers.tables.encoding import Encoding, Number
from croupier.data.splits import Split, parse_share
from croupier.launch.train import train

__all__ = ["CroupierClassifier", "CroupierRegressor"]

# A chunk of `partial_fit` is all trained on.
_NOT_FOR_CHUNKS = {"validation": None, "patience": None, "keep_best": None}
_ROWS_TO_SCALE_BY = 20  # fewer say too little of a column's spread


@dataclass(eq=False, repr=False)
class _Estimator(BaseEstimator):  # type: ignore[misc]
    """The parameters are the options of `croupier.train`, and None is their default."""

    model: Any = None
    l2: float | None = None
    l1: float | None = None
    lr: float | None = None
    epochs: int | None = None
    batch_size: int | None = None
    optimizer: str | None = None
    momentum: float | None = None
    schedule: str | None = None
    order: Any = None
    shards: int | None = None
    scale: str | None = None
    intercept: bool | None = None
    validation: Any = None  # a share, or a pair (X, y)
    patience: int | None = None
    keep_best: bool | None = None
    select_by: str | None = None
    seed: int | None = None
    random_state: int | None = None  # the same, by scikit-learn's name
    workers: int | None = None
    address: str | None = None
    credentials: Any = None
    options: dict[str, Any] | None = None  # any others

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "result_")

    def _features(self, X: Any, first: bool) -> Any:
        """A frame with text, categories or gaps is encoded as a table, as is any for `fm:K`, whose
        whole numbers may be codes. All else is a matrix.
        """
        finds_codes = hasattr(X, "columns") and str(self.model).startswith("fm:")
        if not (_is_table(X) or finds_codes if first else self._reads_tables):
            return self._matrix(X, first)
        return validate_data(self, X, reset=first, skip_check_array=True)

    def _matrix(self, X: Any, first: bool) -> Any:
        """A frame's gaps get the column's mean, as they would have if training had met any."""
        if not hasattr(X, "columns"):
            X = validate_data(self, X, reset=first, accept_sparse="csr")
        else:
            X = validate_data(self, X, reset=first, ensure_all_finite="allow-nan")
            X = X if first else np.where(np.isnan(X), self._means.astype(np.result_type(X, 1.0)), X)
        if first:
            self._means: Array = np.asarray(X.mean(axis=0)).ravel()
        return X

    @property
    def _reads_tables(self) -> bool:
        return self.result_.model.signature.description.is_table

    @property
    def _encoding(self) -> Encoding:
        return Encoding.from_dict(self.result_.model.signature.description.encoding)

    def _fit_inputs(
        self, X: Any, y: Any, sample_weight: Any, first: bool
    ) -> tuple[Any, Array, Array | None]:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        if first:
            self.__dict__.pop("result_", None)  # so that a fit that fails leaves no model behind
        X = self._features(X, first)
        y = check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=None, input_name="y")
        weights = None
        if sample_weight is not None:
            weights = check_array(
                sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight"
            )
            if weights.ndim > 1 or not weights.any():
                raise ValueError("sample_weight must be one weight for each row, and not all zero")
        check_consistent_length(X, y, weights)
        self._rows_seen: int = len(y) + (0 if first else self._rows_seen)
        return X, y, weights

    def _train(
        self, data: tuple[Any, Array, Array | None], earlier: Result | None, **changes: Any
    ) -> Self:
        options = self.get_params(deep=False)
        others, seed = options.pop("options") or {}, options.pop("random_state")
        if seed is not None:
            options["seed"] = seed if isinstance(seed, Integral) else int(seed.randint(2**31))
        if not self.address:
            options["workers"] = self.workers or 0
        options = {"progress": False} | options | others | changes
        for name in "validation", "test":
            options[name] = self._scored(name, options.get(name))
        self.result_: Result = train(data, init=earlier, **options)
        self.n_iter_ = int(np.ceil(self.result_.metrics[-1]["epoch"]))
        return self

    def _scored(self, name: str, given: Any) -> Any:
        """Validation or test data, in the form of the training data."""
        if isinstance(given, tuple):
            return given[0], self._targets(np.asarray(given[1]).ravel()), *given[2:]
        if given is None or parse_share(Split.VALIDATION, given):
            return given
        raise ValueError(f"`{name}` must be a pair (X, y), or for validation a share")

    def _targets(self, y: Array) -> Array:
        return y.astype(np.float64)

    def _chunk_options(self, first: bool) -> dict[str, Any]:
        options: dict[str, Any] = _NOT_FOR_CHUNKS | {"epochs": self.epochs or 1}
        if not first and self.l2 is None and self.result_.job["spec"]["l2"]:
            options["l2"] = 1 / self._rows_seen
        if first and self._rows_seen < _ROWS_TO_SCALE_BY:
            options["scale"] = self.scale or "none"
        return options

    def _linear(self, name: str) -> Array:
        check_is_fitted(self)
        if not self.result_.model.signature.is_linear:
            raise AttributeError("only a linear model has coefficients")
        return self.result_.model.tensors[name]

    @property
    def encoded_feature_names_(self) -> Array:
        """What each column of `coef_` stands for."""
        check_is_fitted(self)
        if self._reads_tables:
            names = self._encoding.feature_names()
        else:
            names = getattr(
                self, "feature_names_in_", [f"x{at}" for at in range(self.n_features_in_)]
            )
        return np.asarray(names, object)

    def _coefficients(self) -> tuple[Array, Array]:
        """For numbers as they are in X, which a table's encoding has standardised."""
        weight, bias = self._linear("weight").copy(), self._linear("bias").copy()
        if self._reads_tables:
            for each, start in self._encoding.named():
                if isinstance(each, Number):
                    weight[:, start] /= each.divisor
                    bias -= weight[:, start] * each.offset
        return weight, bias


def _with_labels(data: tuple[Any, Array, Array | None], labels: Array) -> tuple[Any, Array, Any]:
    """Adds rows of no weight, by which the model learns of labels that have yet to come."""
    X, y, weights = data
    if not len(labels):
        return data
    X = _safe_indexing(X, np.append(np.arange(len(y)), np.zeros(len(labels), int)))
    weights = np.append(np.ones(len(y)) if weights is None else weights, np.zeros(len(labels)))
    return X, np.append(y, labels), weights


def _is_table(X: Any) -> bool:
    if not (hasattr(X, "columns") and hasattr(X, "dtypes")):
        return False
    if any("categor" in str(each).lower() for each in X.dtypes):
        return True
    values = np.asarray(X)
    if values.dtype == object and all(getattr(each, "kind", "O") in "biuf" for each in X.dtypes):
        return bool(X.isna().to_numpy().any())  # pandas' mix of truth values and numbers
    return values.dtype.kind not in "biuf" or bool(np.isnan(values).any())


@dataclass(eq=False, repr=False)
class CroupierClassifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """Logistic or softmax regression, or the `model` that is named."""

    class_weight: str | dict[Any, float] | None = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y, weights = self._fit_inputs(X, y, sample_weight, first=True)
        check_classification_targets(y)
        self.classes_: Array = np.unique(y)
        return self._fit_classes(X, y, weights, None)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Goes on from the model so far, for one epoch unless `epochs` is set."""
        earlier = getattr(self, "result_", None)
        X, y, weights = self._fit_inputs(X, y, sample_weight, first=not earlier)
        check_classification_targets(y)
        if not earlier:
            self.classes_ = np.unique(y if classes is None else classes)
        elif classes is not None and not np.array_equal(np.unique(classes), self.classes_):
            raise ValueError(f"`classes` is not the same as on the last call, {self.classes_}")
        if len(new := np.setdiff1d(y, self.classes_)):
            raise ValueError(f"the class {new[0]} is new. Name all in `classes` at the first call")
        return self._fit_classes(X, y, weights, earlier, **self._chunk_options(not earlier))

    def _fit_classes(
        self, X: Any, y: Array, weights: Array | None, earlier: Result | None, **changes: Any
    ) -> Self:
        if isinstance(self.class_weight, dict):
            if unknown := self.class_weight.keys() - set(self.classes_.tolist()):
                raise ValueError(
                    f"class_weight names {unknown}, but the classes are {self.classes_}"
                )
            by_class = np.array(
                [self.class_weight.get(each, 1.0) for each in self.classes_.tolist()]
            )
            weights = by_class[self.classes_.searchsorted(y)] * (1 if weights is None else weights)
            changes["class_weight"] = None
        data = X, self._targets(y), weights
        if not earlier:
            data = _with_labels(data, np.setdiff1d(range(len(self.classes_)), data[1]))
        self._train(data, earlier, task="classification", **changes)
        if (names := list(map(str, self.classes_))) != list(map(str, range(len(names)))):
            self.result_ = self.result_.with_label_names(names)
        return self

    def _targets(self, y: Array) -> Array:
        """Class numbers, since a reader of files would tidy names. An unknown class gets the next."""
        return np.where(
            np.isin(y, self.classes_), self.classes_.searchsorted(y), len(self.classes_)
        )

    def predict_proba(self, X: Any) -> Array:
        check_is_fitted(self)
        model = self.result_.model
        found = model.probabilities(self._features(X, first=False))
        probabilities = np.zeros((len(found), len(self.classes_)))
        # A class may have been among the validation rows alone.
        probabilities[:, model.signature.class_values.astype(int)] = found
        return probabilities

    def predict(self, X: Any) -> Array:
        likeliest = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[likeliest])

    @property
    def coef_(self) -> Array:
        return self._coefficients()[0]

    @property
    def intercept_(self) -> Array:
        return self._coefficients()[1]


@dataclass(eq=False, repr=False)
class CroupierRegressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """Ridge regression, or the `model` that is named, such as "poisson"."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y, weights = self._fit_inputs(X, y, sample_weight, first=True)
        return self._train((X, self._targets(y), weights), None, task="regression")

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Goes on from the model so far, for one epoch unless `epochs` is set."""
        earlier = getattr(self, "result_", None)
        X, y, weights = self._fit_inputs(X, y, sample_weight, first=not earlier)
        data = X, (y := self._targets(y)), weights
        if not earlier and y.min() == y.max():
            data = _with_labels(data, 2 * abs(y[:1]) + 1)
        return self._train(data, earlier, task="regression", **self._chunk_options(not earlier))

    def predict(self, X: Any) -> Array:
        check_is_fitted(self)
        return self.result_.model.predict(self._features(X, first=False))

    @property
    def coef_(self) -> Array:
        return np.asarray(self._coefficients()[0][0])

    @property
    def intercept_(self) -> float:
        return float(self._coefficients()[1][0])
