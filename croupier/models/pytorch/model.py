"""Runs a user's module on a shard's rows. Each call starts from the weights that it is handed."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from hashlib import sha256
from typing import Any

import numpy as np
import torch
from torch import nn

from croupier import limits
from croupier.base.arrays import Array
from croupier.base.randomness import Purpose, Stream, stream
from croupier.base.wording import listed
from croupier.data.rows import Features, Rows
from croupier.models.base import Model, ModelContext, ModelSetup, ShardBatch
from croupier.models.blocks import Blocks
from croupier.models.metrics import Metrics, MetricSums
from croupier.models.pytorch.blocks import is_training_norm, survey
from croupier.models.pytorch.building import UserModel, targets_tensor
from croupier.models.pytorch.items import BatchKey, map_tensors
from croupier.models.pytorch.loader import Loader
from croupier.models.pytorch.look_ups import TableWeight
from croupier.models.pytorch.objective import predict
from croupier.models.pytorch.probe import MADE_UP_ROWS
from croupier.models.pytorch.replays import Replayer
from croupier.models.pytorch.runtime import Runtime
from croupier.models.pytorch.table_probe import find_tables
from croupier.models.pytorch.tables import Tables
from croupier.models.pytorch.tensors import BoundTensors, DeviceVectors
from croupier.models.signature import UNSEEN, Signature

_SCRIPTED_NORMS = ("BatchNorm1d", "BatchNorm2d", "BatchNorm3d")  # TorchScript keeps only the name
_NO_DERIVATIVES = np.empty(0)  # only the balanced order reads them, and it is for linear models
# Without gradients, so many times a training batch fits in the same memory.
_SCORED_BATCHES = 4
_LOSSES, _OUTPUTS = ".losses", ".outputs"


@dataclass(slots=True)
class TorchBatch:
    # Gives fresh tensors each time, since the user's code may write to them.
    make: Callable[[], Any]
    rows: int
    row_weights: Array | None = None
    step: int = 0
    shard: int = 0


class TorchModel(Model):
    def __init__(self, signature: Signature, context: ModelContext, setup: ModelSetup) -> None:
        runtime = Runtime(setup.file_name(signature.name.module), setup.device, context.threads)
        user = UserModel(signature, context, setup, runtime)
        super().__init__(user.signature, context)
        self._runtime, self._module, self._objective = runtime, user.module, user.objective
        self.version, self.traits = user.file.version, user.traits
        self.libraries = runtime.libraries
        self.unused_keywords -= user.file.keywords_taken
        self._loader: Loader | None = None
        if items := user.items:
            # Each shard's batch for this step and the next, and two blocks of an evaluation.
            self._loader, self.loads_rows = Loader(items.load, 3 * context.shards + 2), True
            self.scored_at_once = min(self.scored_at_once, _SCORED_BATCHES * context.batch_size)
            for file in items.files.values():
                self.digests[f"the data's file {file.name}"] = file.version
                self.unused_keywords -= file.keywords_taken
        self._bind(user)
        if frozen := [each.sha256 for each in self.blocks.frozen]:
            self.digests["the frozen tensors"] = sha256("".join(frozen).encode()).hexdigest()
        if runtime.on_gpu and not self.blocks.tables:
            self.device_memory = DeviceVectors(runtime.device)
        self._initial = self._tensors.vector()
        self._mode = ""
        self._batches = self._evaluations = 0

    def _bind(self, user: UserModel) -> None:
        runtime, context, objective = self._runtime, self.context, user.objective
        run, batch = user.run_on_made_up_rows, user.made_up_batch
        if items := user.items:
            data = context.own_data[0]
            numbers = tuple(range(min(MADE_UP_ROWS, data.length)))
            batch = partial(map_tensors, torch.clone, items.load(BatchKey(data.tag, None, numbers)))

            def run() -> None:
                objective.score(user.module, batch(), len(numbers))

        seed = context.module_seed

        def run_with_metrics() -> None:
            runtime.seed(stream(seed, Purpose.INITIAL_WEIGHTS, step=3))
            run()
            if objective.functions.batch_metrics and not user.module.training:
                objective.functions.batch_metrics(user.module, batch())

        doing = "running on a few rows, to find its lazy parameters and changing buffers"
        with runtime.turn(stream(seed, Purpose.INITIAL_WEIGHTS, step=2), doing), torch.no_grad():
            blocks = survey(self._module, run, context.constants_travel)
            limits.check("bytes in the model", 4 * blocks.size, limits.MODEL_BYTES)
            tables, left_dense = (
                ([], [])
                if context.constants_travel
                else find_tables(user.module, blocks, run_with_metrics)
            )
            self._tables = Tables(self._module, blocks, tables)
            self.blocks = self._tables.blocks
            others = Blocks(each for each in self.blocks if not each.row_width)
            self._tensors = BoundTensors(self._module, others, runtime.device)
            for each in vars(user.objective.functions).values():
                if isinstance(each, nn.Module):
                    each.to(runtime.device)
            self._replayer = Replayer(user.file.module, self._module, self._is_weight, runtime)
        notes = *self.traits.notes, *_describe(tables, left_dense)
        self.traits = replace(self.traits, notes=notes)

    def _is_weight(self, value: object) -> bool:
        return isinstance(value, TableWeight) or self._tensors.holds(value)

    def initial(self) -> Array:
        return self._tables.initial(self._initial)

    def frozen(self) -> dict[str, Array]:
        return self._tensors.frozen() if self._tensors.frozen_bytes <= limits.MODEL_BYTES else {}

    def set_frozen(self, saved: Mapping[str, Array]) -> None:
        self._tensors.set_frozen(saved)

    def close(self) -> None:
        self._tables.close()
        if self._loader:
            self._loader.close()

    # ---- Batches ----

    def prefetch(self, rows: Rows, step: int | None) -> None:
        assert self._loader
        self._loader.request(self._key(rows, step))

    def encode(self, rows: Rows, step: int, shard: int) -> TorchBatch:
        if self._loader:
            self.prefetch(rows, step)
            load = partial(self._items, self._key(rows, step))
            return TorchBatch(load, len(rows), None, step, shard)
        batch: ShardBatch = super().encode(rows, step, shard)
        make = partial(self._pair, batch.features, batch.targets)
        return TorchBatch(make, len(rows), batch.row_weights, step, shard)

    def _key(self, rows: Rows, step: int | None) -> BatchKey:
        assert isinstance(rows.features, np.ndarray)
        epoch = None if step is None else step // self.context.steps_per_epoch
        numbers = tuple(rows.features[:, 0].astype(int).tolist())
        return BatchKey(float(rows.labels[0]), epoch, numbers)

    def _items(self, key: BatchKey) -> Any:
        assert self._loader
        batch, device = self._loader.take(key), self._runtime.device
        return map_tensors(lambda each: each.to(device), batch) if self._runtime.on_gpu else batch

    def _pair(self, features: Features, targets: Array) -> tuple[torch.Tensor, torch.Tensor]:
        device = self._runtime.device
        return self._inputs(features), targets_tensor(self.signature, targets).to(device)

    def _inputs(self, features: Features) -> torch.Tensor:
        """A copy, aligned as every other worker's is."""
        assert isinstance(features, np.ndarray)
        shaped = np.ascontiguousarray(features).reshape(-1, *self.signature.description.row_shape)
        return torch.tensor(shaped, device=self._runtime.device)

    # ---- Training ----

    def gradient(self, weights: Array, batch: TorchBatch, out: Array) -> tuple[float, Array]:
        self._replayer.raise_any_finding()
        loss = self._gradient(weights, batch, out)
        self._batches += 1
        if self._replayer.is_due(self._batches):

            def again() -> list[Array]:
                self._gradient(weights, batch, other := np.empty(len(out), np.float32))
                return [other]

            expected = torch.as_tensor(out).numpy(force=True)
            self._replay(again, [expected], f"the gradient of step {batch.step}")
        return loss, _NO_DERIVATIVES

    def _gradient(self, weights: Array, batch: TorchBatch, out: Array) -> float:
        with self._training(weights, batch, with_gradients=True) as losses:
            if batch.row_weights is not None:
                losses = losses * losses.new_tensor(batch.row_weights)
            total = losses.sum()
            total.backward()
            self._tensors.collect(batch.rows, self._tables.collect(out, self.held_rows))
            return float(total.item())

    def rows_to_train(self, batch: TorchBatch) -> Array:
        def forward() -> None:
            with self._training(None, batch, with_gradients=False):
                pass

        return self._tables.rows_for(forward)

    @contextmanager
    def _training(
        self, weights: Array | None, batch: TorchBatch, with_gradients: bool
    ) -> Iterator[torch.Tensor]:
        """Gives the rows' losses."""
        rows, step, tensors = batch.rows, batch.step, batch.make()
        source = stream(self.context.seed, Purpose.BATCH, step=step, shard=batch.shard)
        doing = f"computing step {step}, shard {batch.shard}"
        with self._runtime.turn(source, doing), torch.set_grad_enabled(with_gradients):
            self._set_mode("train" if rows > 1 else "train on one row")
            self._load(weights, step)
            tensors = self._objective.transformed(tensors, rows, training=True)
            yield self._objective.score(self._module, tensors, rows).losses

    def _load(self, weights: Array | None, steps: int) -> None:
        """A pass that only records its look-ups takes the first weights, so that it is the same anywhere."""
        others = self._initial if weights is None else self._tables.load(weights, self.held_rows)
        self._tensors.load(others, self.context.earlier_steps + steps)

    # ---- Evaluation ----

    def outputs(self, weights: Array, features: Features, steps: int = 0) -> Array:
        with self._evaluating(weights, steps):
            return _array(predict(self._objective, self._module, self._inputs(features)))

    def score(
        self, weights: Array, rows: Rows, steps: int, numbers: Array, test_rows: int
    ) -> MetricSums:
        shares = np.ones(len(rows)) if rows.weights is None else rows.weights
        if self.signature.classes and not self._loader:
            # A label that training never saw has no loss.
            shares = shares * (self.signature.test_targets(rows.labels) != UNSEEN)
        compute = partial(self._evaluate, weights, self._to_score(rows, steps))
        follows_training = self._mode.startswith("train")
        found = compute()
        self._evaluations += follows_training
        if follows_training and self._replayer.is_due(self._evaluations):
            self._replay(lambda: [*compute().values()], [*found.values()], "an evaluation")
        losses, outputs = found.pop(_LOSSES), found.pop(_OUTPUTS, None)
        if outputs is None:
            sums = MetricSums.of_losses(losses, shares)
        else:
            own = losses if self._objective.functions.loss else None
            sums = self._sums(outputs, own, rows, numbers, test_rows)
        # Not by BLAS, whose order of additions depends on the CPU.
        sums.terms = {name: np.einsum("i,i...->...", shares, each) for name, each in found.items()}
        return sums

    def rows_to_score(self, rows: Rows, steps: int) -> Array:
        return self._tables.rows_for(partial(self._evaluate, None, self._to_score(rows, steps)))

    def _to_score(self, rows: Rows, steps: int) -> TorchBatch:
        if self._loader:
            return TorchBatch(partial(self._items, self._key(rows, None)), len(rows), step=steps)
        targets = self.signature.test_targets(rows.labels)
        targets = np.maximum(targets, 0) if self.signature.classes else targets
        make = partial(self._pair, self.signature.inputs(rows.features), targets)
        return TorchBatch(make, len(rows), step=steps)

    def _evaluate(self, weights: Array | None, batch: TorchBatch) -> dict[str, Array]:
        """The rows' losses, their metrics' terms and, where each has one label, their outputs."""
        objective, tensors = self._objective, batch.make()
        with self._evaluating(weights, batch.step):
            tensors = objective.transformed(tensors, batch.rows, training=False)
            untouched = (
                map_tensors(torch.clone, tensors) if objective.functions.batch_metrics else None
            )
            scored = objective.score(self._module, tensors, batch.rows)
            found = {_LOSSES: _array(scored.losses)}
            if scored.outputs is not None and self.signature.has_one_label:
                found[_OUTPUTS] = _array(scored.outputs)
            terms = objective.terms(self._module, untouched, scored)
            return found | {name: _array(each.double()) for name, each in terms.items()}

    def summarise(self, totals: Mapping[str, Array]) -> Metrics:
        with self._runtime.turn(self._for_evaluation(), "working out the metrics"):
            return self._objective.summarise(totals)

    @contextmanager
    def _evaluating(self, weights: Array | None, steps: int) -> Iterator[None]:
        with self._runtime.turn(self._for_evaluation(), "evaluating"), torch.no_grad():
            # The weights are those of training mode. `eval` may rewrite them, as when LoRA merges.
            self._set_mode("train")
            self._load(weights, steps)
            self._set_mode("evaluate")
            yield

    def _for_evaluation(self) -> Stream:
        return stream(self.context.seed, Purpose.BATCH, epoch=1)  # training always passes epoch 0

    # ---- The module's other state ----

    def _replay(self, compute: Callable[[], list[Array]], expected: list[Array], what: str) -> None:
        mode, self._mode = self._mode, ""
        self._replayer.replay(compute, expected, what)
        self._mode = mode

    def _set_mode(self, mode: str) -> None:
        if mode != self._mode:
            self._mode = ""  # in case the module's own `train` raises
            self._module.train(mode != "evaluate")
            if mode == "train on one row":  # which has no variance
                for each in self._module.modules():
                    is_scripted = getattr(each, "original_name", "") in _SCRIPTED_NORMS
                    if is_scripted or is_training_norm(each):
                        each.eval()
            self._mode = mode


def _describe(tables: list[str], left_dense: list[str]) -> Iterator[str]:
    if tables:
        yield f"Only the rows that a batch looks up travel and are updated in {listed(tables)}."
    if left_dense:
        yield (
            f"Despite sparse=True, {listed(left_dense)} travels and is updated whole, as the model file "
            "uses it for more than look-ups, or chooses its rows by the weights."
        )


def _array(tensor: torch.Tensor) -> Array:
    """A copy, since a module may answer with a view of its own parameters."""
    return np.array(tensor.numpy(force=True))
