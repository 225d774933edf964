"""A plan is a job spec with every default resolved, and the facts about the data that it rests on.

It is made once, by `croupier.job.defaults`, and stored with the job. Nothing is decided again later.
"""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from math import sqrt
from typing import Any, TypeVar

from croupier.base.arrays import Array
from croupier.base.tensorfile import Bundle
from croupier.data.source import RowSource
from croupier.data.splits import Split
from croupier.errors import InputError
from croupier.job.keywords import read_keywords
from croupier.job.spec import JobSpec
from croupier.models.base import Model, ModelContext, ModelSetup
from croupier.models.blocks import Blocks
from croupier.models.catalog import make_model
from croupier.models.layers import layer_blocks
from croupier.models.own_data import OwnData
from croupier.models.scaling import Scaling
from croupier.models.signature import Signature
from croupier.optim import parse_optimizer
from croupier.optim.base import Optimizer
from croupier.optim.schedules import ScheduleInputs, parse_schedule
from croupier.orders import Geometry, Order, Sequences, make_order
from croupier.step.local import InnerOptimizer, LocalReplica
from croupier.step.replica import Replica

T = TypeVar("T")
_TRAINED = "trained_rows."
_OPTIONAL_ARRAYS = ("whole_columns", "added_weights")


def _resolved(value: T | None) -> T:
    assert value is not None
    return value


@dataclass(frozen=True)
class Plan:
    spec: JobSpec
    signature: Signature
    dataset: str
    test_dataset: str
    rows: int
    test_rows: int
    entries_per_row: float
    # Row weights are divided by this, so that their unit does not matter.
    mean_row_weight: float
    commonest_class: int
    # The loss of a model that outputs zero: the yardstick for divergence.
    untrained_loss: float
    # What was chosen for the user, in sentences.
    notes: tuple[str, ...]
    # The steps of the jobs that this one continues, which a model's counters include.
    earlier_steps: int = 0
    earlier_updates: int = 0  # of the optimiser's state, which may be younger than the weights
    # The next two are for a job that continues this one. Version 0.1.0 stored neither.
    # Which of the lengths and step sizes the user chose. The others followed from the data.
    chosen: tuple[str, ...] | None = None
    # By data set: hashes of some rows that this job, or one that it continues, trains on.
    trained_rows: dict[str, Array] = field(default_factory=dict, compare=False)
    validation_dataset: str = ""
    validation_rows: int = 0
    earlier_rows: int = 0  # the other rows that the jobs before it trained on
    # The log loss of always answering with the classes' shares, and what any pilot run showed.
    label_entropy: float = 0.0
    beats_guessing: bool | None = None
    # Under --init: the first layer's starting rows for the features that a table has gained.
    added_weights: Array | None = field(default=None, compare=False)
    # The rest are for a user's model. Its data sets, if they are the user's own too.
    own_data: tuple[OwnData, ...] = ()
    # The least value of each column of whole numbers, which may be indices, and NaN for the others.
    # None once the signature is settled.
    whole_columns: Array | None = field(default=None, compare=False)
    # Under --init, the seed with which the module and its frozen tensors were first built.
    build_seed: int | None = None
    # For what version 0.1.0 began: frozen tensors are among the weights, and unused ones still decay.
    constants_travel: bool = False

    @cached_property
    def datasets(self) -> dict[Split, str]:
        every = zip(Split, (self.dataset, self.test_dataset, self.validation_dataset), strict=True)
        return {split: identifier for split, identifier in every if identifier}

    @cached_property
    def scored_rows(self) -> dict[Split, int]:
        both = {Split.TEST: self.test_rows, Split.VALIDATION: self.validation_rows}
        return {split: rows for split, rows in both.items() if rows}

    @property
    def rows_so_far(self) -> int:
        return self.earlier_rows + self.rows

    @property
    def module_seed(self) -> int:
        return self.spec.seed if self.build_seed is None else self.build_seed

    @cached_property
    def geometry(self) -> Geometry:
        return Geometry(self.rows, self.spec.shards, _resolved(self.spec.batch_size))

    @cached_property
    def epochs(self) -> int:
        return _resolved(self.spec.epochs)

    @cached_property
    def steps(self) -> int:
        return self.epochs * self.geometry.steps_per_epoch

    @cached_property
    def lr(self) -> float:
        return _resolved(self.spec.lr)

    @cached_property
    def l2(self) -> float:
        return _resolved(self.spec.l2)

    @cached_property
    def blocks(self) -> Blocks | None:
        """None for a user's model, which only a worker can build."""
        if self.signature.name.family == "torch":
            return None
        return layer_blocks(self.signature, self._by_rows)

    @property
    def _by_rows(self) -> bool:
        """Local steps that move every weight must exchange every weight."""
        return not self.local_steps or self.optimizer.is_lazy(self.l2)

    @cached_property
    def local_steps(self) -> int:
        """H. It is 0 under Algorithm 1."""
        return self.geometry.steps_in(self.spec.local_steps)

    def round_at(self, step: int) -> range:
        """The steps of the round that begins there, unless that is a lease."""
        return self.geometry.round_at(step, self.local_steps or 1)

    def step_after(self, step: int) -> int:
        """Where the next round begins, after the one that begins at `step`."""
        return self.round_at(step).stop if self.local_steps else step + 1

    @property
    def sparse_path(self) -> bool:
        """Whether a step exchanges only the rows of a table that its batch touches."""
        return bool(self.blocks and self.blocks.tables)

    @property
    def exchanges_whole_vectors(self) -> bool:
        """Whether a pull is the live weights and a push a gradient, which shared memory can carry."""
        return not (self.sparse_path or self.local_steps or self.spec.compress != "none")

    @cached_property
    def optimizer(self) -> Optimizer:
        return parse_optimizer(self.spec.optimizer, self.spec.momentum)

    @cached_property
    def step_size(self) -> Callable[[int], float]:
        """η for step k, counted from 1."""
        schedule = parse_schedule(self.spec.schedule)
        inputs = ScheduleInputs(self.lr, self.steps, self.l2, self.spec.order, self.spec.warmup)
        return lambda k: schedule(k, inputs)

    def penalties(self, step: int) -> tuple[float, float]:
        """As in `Update`, for a step counted from 0."""
        geometry = self.geometry
        steps = (step // geometry.steps_per_epoch + 1) * self.rows / geometry.step_rows
        # Factors and hidden weights start small, and would all be set to 0 before they could grow.
        spared = 0 if self.signature.is_linear else self.steps // 2
        return self.spec.l1 * max(steps - spared, 0) * (step >= spared), self.l2 * steps

    def model(self, setup: ModelSetup) -> Model:
        context = ModelContext(
            self.spec.seed,
            self.spec.threads,
            self.commonest_class,
            self.mean_row_weight,
            self.entries_per_row,
            self.earlier_steps,
            self._by_rows,
            build_seed=self.build_seed,
            keywords=read_keywords(self.spec.set),
            own_data=self.own_data,
            whole_columns=self.whole_columns,
            constants_travel=self.constants_travel,
            shards=self.spec.shards,
            batch_size=self.geometry.batch_size,
            steps_per_epoch=self.geometry.steps_per_epoch,
        )
        model = make_model(self.signature, context, setup)
        if unused := model.unused_keywords:
            raise InputError(f"--set {min(unused)}: no function of the model or its data takes it")
        return model

    def replica(self, model: Model, order: Order, source: RowSource) -> Replica:
        scored_share = (self.spec.eval_rows or self.rows) / self.rows
        arguments = model, order, source, self.scored_rows, self.spec.compress, scored_share
        if not self.local_steps:
            return Replica(*arguments)
        # The noise in a shard's gradient is √M times that in the whole batch's.
        clip = self.spec.clip and self.spec.clip * sqrt(self.spec.shards)
        rule = self.local_steps, self.step_size, self.l2, clip, self.earlier_updates
        return LocalReplica(InnerOptimizer(self.optimizer, *rule), *arguments)

    def order(self, held: Sequences | None = None) -> Order:
        return make_order(self.spec.order, self.geometry, self.spec.seed, held)

    def to_bundle(self) -> Bundle:
        facts: dict[str, Any] = {each.name: getattr(self, each.name) for each in fields(self)}
        facts |= {"spec": asdict(self.spec), "signature": self.signature.to_dict()}
        scaling = self.signature.scaling
        tensors = {"offset": scaling.offset, "factor": scaling.factor} if scaling else {}
        tensors |= {_TRAINED + name: each for name, each in facts.pop("trained_rows").items()}
        facts["own_data"] = list(map(asdict, self.own_data))
        tensors |= {
            name: each for name in _OPTIONAL_ARRAYS if (each := facts.pop(name)) is not None
        }
        # Beside the plan's own facts, where a reader that does not know it passes it by.
        chosen = facts.pop("chosen")
        return Bundle(tensors, {"plan": facts, "chosen": chosen})

    @staticmethod
    def from_bundle(bundle: Bundle) -> "Plan":
        facts, tensors = bundle.facts["plan"], bundle.tensors
        scaling = Scaling(tensors["offset"], tensors["factor"]) if "factor" in tensors else None
        chosen = bundle.facts.get("chosen")
        rebuilt = {
            "spec": JobSpec(**facts["spec"]),
            "signature": Signature.from_dict(facts["signature"], scaling),
            "notes": tuple(facts["notes"]),
            "chosen": None if chosen is None else tuple(chosen),
            "own_data": tuple(OwnData(**each) for each in facts.get("own_data", ())),
            **{name: tensors.get(name) for name in _OPTIONAL_ARRAYS},
            "constants_travel": facts.get("constants_travel", True),
            "trained_rows": {
                name.removeprefix(_TRAINED): each
                for name, each in tensors.items()
                if name.startswith(_TRAINED)
            },
        }
        return Plan(**(facts | rebuilt))
