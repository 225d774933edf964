"""A trained model, ready for raw data."""

import logging
import os
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path

import numpy as np

from croupier.arrays import Array
from croupier.data.readers import read_like
from croupier.data.reading import Notify, Source
from croupier.data.rows import Rows
from croupier.errors import InputError, StorageError
from croupier.jobfolder import MODEL
from croupier.metrics import Metrics, Tally, predicted_classes, read_tally, tally
from croupier.modelfile import KIND, signature_of
from croupier.models.base import Equipment, Model
from croupier.models.catalog import make_model
from croupier.models.losses import class_scores
from croupier.tensorfile import Bundle, read_bundle

_ENTRIES_AT_ONCE, _NETWORK_ROWS_AT_ONCE = 1 << 21, 512

log = logging.getLogger(__name__)


class Predictor:
    """Each method takes what `croupier.train` takes as data. Labels are needed only to evaluate."""

    def __init__(self, bundle: Bundle, equipment: Equipment, notify: Notify = log.warning) -> None:
        self.signature = signature_of(bundle)
        self.tensors: Mapping[str, Array] = bundle.tensors
        # The classes, in the order of `probabilities`. Empty for regression.
        self.labels = self.signature.labels
        self._commonest_class: int = bundle.facts["commonest_class"]
        self._equipment = equipment
        self._notify = notify

    @cached_property
    def _model(self) -> tuple[Model, Array]:
        model = make_model(self.signature, 0, self._equipment)
        return model, model.layout.pack(self.tensors, self.signature.dtype)

    def _blocks(self, data: Source, labelled: bool) -> Iterator[Rows]:
        signature = self.signature
        size = max(
            1,
            _ENTRIES_AT_ONCE
            // (signature.outputs + (0 if signature.sparse else signature.description.features)),
        )
        size = size if signature.is_linear else min(size, _NETWORK_ROWS_AT_ONCE)
        for rows in read_like(data, signature.description, self._notify, labelled=labelled):
            for start in range(0, len(rows), size):
                yield rows[start : start + size]

    def stream(self, data: Source) -> Iterator[tuple[Array, Array]]:
        """Predictions and probabilities (no columns for regression), a block of rows at a time."""
        (model, weights), signature = self._model, self.signature
        for rows in self._blocks(data, labelled=False):
            outputs = model.outputs(weights, signature.inputs(rows.features))
            if self.labels:
                yield (
                    np.array(self.labels)[predicted_classes(outputs)],
                    np.exp(class_scores(outputs)),
                )
            else:
                values = (
                    outputs[:, 0].astype(np.float64) * signature.label_scale
                    + signature.label_offset
                )
                yield values, np.empty((len(rows), 0))

    def predict(self, data: Source) -> Array:
        return np.concatenate([predictions for predictions, _ in self.stream(data)])

    def probabilities(self, data: Source) -> Array:
        if not self.labels:
            raise InputError("a regression model gives no probabilities")
        return np.concatenate([probabilities for _, probabilities in self.stream(data)])

    def evaluate(self, data: Source) -> Metrics:
        (model, weights), total, count = self._model, Tally.empty(), 0
        for rows in self._blocks(data, labelled=True):
            ranked = np.ones(len(rows), bool)
            total += tally(self.signature, model, weights, rows, self._commonest_class, ranked)
            count += len(rows)
        return {"rows": count} | read_tally(self.signature, total, "test_")


def load(
    path: str | os.PathLike[str],
    model_file: str | os.PathLike[str] | None = None,
    notify: Notify = log.warning,
) -> Predictor:
    """Opens an `--out` folder or its model file. A PyTorch model also needs its Python file."""
    path = Path(path) / MODEL if Path(path).is_dir() else Path(path)
    if not path.is_file():
        raise InputError(f"there is no model at {path}")
    try:
        bundle = read_bundle(path, KIND)
    except StorageError as error:
        raise InputError(str(error)) from None
    return Predictor(bundle, Equipment((Path(model_file),) if model_file else ()), notify)
