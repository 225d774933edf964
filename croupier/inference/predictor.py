"""A trained model, ready for raw data."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from croupier.base.arrays import Array
from croupier.base.tensorfile import Bundle
from croupier.data.readers import read_like
from croupier.data.reading import Notify, Source
from croupier.data.rows import Rows
from croupier.errors import InputError
from croupier.inference.modelfile import describe_unfinished, signature_of
from croupier.models.base import Model, ModelContext, ModelSetup
from croupier.models.blocks import Block, check_left_out
from croupier.models.catalog import borrowed_process, describe_own_data, make_model, make_module
from croupier.models.layers import Layers
from croupier.models.losses import class_scores
from croupier.models.metrics import (
    Metrics,
    MetricSums,
    class_metrics,
    predicted_classes,
    read_metrics,
)
from croupier.models.names import OBJECTS
from croupier.models.references import name_data
from croupier.models.signature import Signature

_ENTRIES_AT_ONCE, _NETWORK_ROWS_AT_ONCE = 1 << 21, 512

log = logging.getLogger(__name__)


class Predictor:
    """Each method takes what `croupier.train` takes as data. Labels are needed only to evaluate."""

    def __init__(self, bundle: Bundle, setup: ModelSetup, notify: Notify = log.warning) -> None:
        self.signature = signature_of(bundle)
        self.tensors: Mapping[str, Array] = bundle.tensors
        # The classes, in the order of `probabilities`. Empty for regression.
        self.labels = self.signature.labels
        self._facts, self._setup, self._notify = bundle.facts, setup, notify
        self._module_facts = bundle.facts.get("module", {})
        if unfinished := bundle.facts.get("unfinished"):
            notify(describe_unfinished(unfinished))

    def __getstate__(self) -> dict[str, Any]:
        """For scikit-learn, which copies estimators. Compiled code is built again."""
        return {name: each for name, each in vars(self).items() if name != "_model"}

    @cached_property
    def _buildable(self) -> tuple[Signature, ModelContext]:
        signature, name, setup = self.signature, self.signature.name, self._setup
        if name.family == "torch" and not (name.module == OBJECTS and setup.objects):
            if not setup.model_files:
                file = "FILE" if name.module == OBJECTS else name.module
                raise InputError(
                    f"this is a PyTorch model, and a saved model holds no code. Pass --model-file "
                    f"{file}.py (in Python, model_file=), the file that defines {name.function}"
                )
            files = setup.model_files
            if files[0].is_file() and name.module not in (each.stem for each in files):  # renamed
                signature = replace(signature, model=f"torch:{files[0].stem}.{name.function}")
        context = ModelContext(
            self._facts["seed"],
            commonest_class=self._facts["commonest_class"],
            keywords=self._module_facts.get("set", {}),
        )
        return signature, context

    @cached_property
    def _model(self) -> tuple[Model, Array]:
        if self.signature.own_data:
            raise InputError(
                "this model was trained on a data set of your own, so only your code knows what it "
                "takes and gives. Use it from Python: croupier.load(OUT, model_file=FILE).module()"
            )
        return self._build(*self._buildable, self._setup)

    def _build(
        self, signature: Signature, context: ModelContext, setup: ModelSetup
    ) -> tuple[Model, Array]:
        with borrowed_process(signature.model):
            # As one layer, a linear model needs no compiler, which would take longer than most predictions.
            model = (
                Layers(signature, context)
                if signature.is_linear
                else make_model(signature, context, setup)
            )
        left_out = self._module_facts.get("left_out", {})
        check_left_out(left_out, {each.name: each.sha256 for each in model.blocks.frozen})
        _check_tensors(
            [*model.blocks.saved, *([] if left_out else model.blocks.frozen)], self.tensors
        )
        self._check_version(model.version)
        model.set_frozen(self.tensors)
        return model, model.blocks.pack(self.tensors, signature.dtype)

    def _check_version(self, version: str) -> None:
        # That of objects also covers the data sets that were given beside them.
        if version != self._facts["model_version"] and self.signature.name.module != OBJECTS:
            self._notify("The model file has changed since this model was trained with it.")

    def module(self, scaling: bool = True) -> Any:
        """For a PyTorch model: a new `torch.nn.Module` with the trained weights, in evaluation mode.

        With `scaling`, hooks apply the job's scaling, so that it takes and gives values as they are.
        """
        if self.signature.name.family != "torch":
            raise InputError(
                f"{self.signature.model} is a built-in model, and has no PyTorch module"
            )
        left_out = self._module_facts.get("left_out", {})
        module, version = make_module(
            *self._buildable, self._setup, self.tensors, left_out, scaling
        )
        self._check_version(version)
        return module

    def _pieces(self, data: Source, labelled: bool, encoding: str | None) -> Iterator[Rows]:
        signature = self.signature
        entries = signature.outputs + (0 if signature.sparse else signature.description.features)
        size = max(1, _ENTRIES_AT_ONCE // entries)
        size = min(size, _NETWORK_ROWS_AT_ONCE) if signature.is_network else size
        for rows in read_like(
            data, signature.description, self._notify, labelled=labelled, encoding=encoding
        ):
            for start in range(0, len(rows), size):
                yield rows[start : start + size]

    def stream(self, data: Source, encoding: str | None = None) -> Iterator[tuple[Array, Array]]:
        """Predictions and probabilities (no columns for regression), a block of rows at a time."""
        for predictions, probabilities in self.stream_numbers(data, encoding):
            yield np.array(self.labels)[predictions] if self.labels else predictions, probabilities

    def stream_numbers(
        self, data: Source, encoding: str | None = None
    ) -> Iterator[tuple[Array, Array]]:
        """As `stream`, with each class as its place in `labels`."""
        (model, weights), signature = self._model, self.signature
        for rows in self._pieces(data, False, encoding):
            with borrowed_process(signature.model):
                outputs = model.outputs(weights, signature.inputs(rows.features))
            if self.labels:
                yield predicted_classes(outputs), np.exp(class_scores(outputs))
            elif signature.label_kind == "flags":
                yield (
                    (outputs > 0).astype(np.int64),
                    np.exp(-np.logaddexp(0, -outputs.astype(np.float64))),
                )
            elif outputs.ndim == 3:  # a score for each class, in each column
                yield outputs.argmax(axis=2), np.empty((len(rows), 0))
            else:
                values = (
                    signature.values(outputs.astype(np.float64)) * signature.label_scale
                    + signature.label_offset
                )
                yield values[:, 0] if signature.has_one_label else values, np.empty((len(rows), 0))

    def predict(self, data: Source, encoding: str | None = None) -> Array:
        return np.concatenate([predictions for predictions, _ in self.stream(data, encoding)])

    def probabilities(self, data: Source, encoding: str | None = None) -> Array:
        if not (self.labels or self.signature.label_kind == "flags"):
            raise InputError("a regression model gives no probabilities")
        return np.concatenate([probabilities for _, probabilities in self.stream(data, encoding)])

    def evaluate(self, data: Source, encoding: str | None = None) -> Metrics:
        name, setup = name_data(data, "test", self._setup)
        if bool(name) != bool(self.signature.own_data):
            trained_on = "arrays or files" if name else "a data set of your own"
            raise InputError(f"this model was trained on {trained_on}, and needs the like")
        if not name:
            return self._scores(*self._model, self._pieces(data, True, encoding))
        signature, context = self._buildable
        own = describe_own_data(name, setup, context.keywords)
        model, weights = self._build(signature, replace(context, own_data=(own,)), setup)
        starts = range(0, own.length, size := model.scored_at_once)
        pieces = (own.rows(np.arange(at, min(at + size, own.length))) for at in starts)
        with closing(model):
            return self._scores(model, weights, pieces)

    def _scores(self, model: Model, weights: Array, pieces: Iterator[Rows]) -> Metrics:
        total, count = MetricSums.empty(), 0
        with borrowed_process(self.signature.model):
            for rows in pieces:
                # As if each were the one test row, so that AUC ranks them all.
                total += model.score(weights, rows, 0, np.zeros(len(rows)), 1)
                count += len(rows)
            own = model.summarise(total.totals()) if model.traits.summarises else total.means()
        scores = read_metrics(self.signature, total, "test_", self._facts["commonest_class"])
        scores |= class_metrics(self.signature, total)
        return {"rows": count} | scores | {f"test_{name}": each for name, each in own.items()}


def _check_tensors(blocks: list[Block], tensors: Mapping[str, Array]) -> None:
    shapes = [(each, each.shape[::-1] if each.transposed else each.shape) for each in blocks]
    wanted = {name: shape for each, shape in shapes for name in (each.name, *each.aliases)}
    saved = {name: each.shape for name, each in tensors.items()}
    for name in sorted(wanted.keys() | saved.keys()):
        if wanted.get(name) != saved.get(name):
            raise InputError(
                f"the saved model does not fit its model file: {name} is {saved.get(name, 'absent')} "
                f"in the one and {wanted.get(name, 'absent')} in the other"
            )
