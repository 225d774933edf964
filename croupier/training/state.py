"""A job's progress: its weights, its step and its metrics so far.

This is all that a checkpoint holds, and all that the next step depends on. It says what must be
computed next, and takes the results. It neither knows nor cares who computes them.
"""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from enum import Enum
from math import fsum, isfinite
from time import perf_counter
from typing import Any

import numpy as np

from croupier import limits
from croupier.base.arithmetic import squared_norm
from croupier.base.arrays import Array
from croupier.base.tensorfile import Bundle
from croupier.data.splits import Split
from croupier.errors import DivergedError, InputError, JobFailedError
from croupier.job.plan import Plan
from croupier.models.blocks import UNUSED_STEPS, Blocks
from croupier.models.metrics import Metrics, mean_loss, read_metrics
from croupier.models.signature import Signature
from croupier.models.traits import Traits
from croupier.optim.base import Update
from croupier.optim.sgd import outer_sgd
from croupier.orders import order_kind
from croupier.orders.held import HeldSequences, OrderInputs
from croupier.step.compression import Compression, PublishedWeights, compile_scheme, compression_for
from croupier.step.exchange import FirstWeights, Gradient, Kind, Pull, Scores, Summary, Totals
from croupier.step.lazy import compile_kernels, parameters_class
from croupier.step.parameters import NotFiniteError, Parameters
from croupier.step.position import describe_position
from croupier.training.attachments import Attachments
from croupier.training.record import RunRecord
from croupier.training.selection import Selection, first_selection

# How many times its starting value the loss or the objective may be. Schedules such as 2/(μk)
# overshoot wildly and then recover, so far more is allowed on the way than at the end.
_DIVERGED_ON_THE_WAY, _DIVERGED_AT_THE_END = 1e30, 1e3
_COSTS = ("train_seconds", "bytes_moved", "bytes_exchanged")
_RECENCY = 0.02  # a step's weight in the running mean of the loss


class Phase(Enum):
    INITIALISE = 1
    STEP = 2
    EVALUATE = 3
    DONE = 4


@dataclass(slots=True)
class Round:
    """One exchange with the workers. A step is one update, and a round may hold none."""

    kind: Kind
    step: int  # how many have been taken
    weights: Array | None = None  # those to evaluate, unless they have large tables
    totals: Totals | None = None  # those to summarise


class Training:
    parameters: Parameters  # from the end of Phase.INITIALISE

    def __init__(
        self, plan: Plan, attachments: Attachments, place: Callable[[Array], Array] = np.array
    ) -> None:
        """`place` copies the first weights to where they are to live."""
        self.plan = plan
        self.phase = Phase.INITIALISE
        self.step = 0
        self.history: list[Metrics] = []
        self.record = RunRecord()
        self.selection = first_selection(plan, attachments.init)
        self._best_weights: Array | None = None  # under --keep-best, those of `selection.best`
        self.traits = Traits()
        self.frozen: dict[str, Array] = {}  # kept for the model file alone
        self.lacks_frozen = False  # their file was lost, so the first round is made again
        # An evaluation that waits for its summary. A checkpoint leaves it out, and it is made again.
        self._unsummarised: tuple[Round, Scores] | None = None
        self.loss = 0.0  # of recent batches
        # Under --init. The optimiser's state may be younger than the weights.
        self.earlier_steps = (
            attachments.init.facts["steps"] if attachments.init else plan.earlier_steps
        )
        self.earlier_updates = plan.earlier_updates
        self.reference = attachments.reference
        self.compression: Compression | None = None
        self.published: PublishedWeights | None = None
        self.sequences = _held_sequences(plan, attachments)
        self._attachments = attachments
        self._place = place
        self._order = plan.order()
        # The step and weights of the last good evaluation, to deliver if the job diverges.
        self.last_good_evaluation: tuple[int, Array] | None = None
        # Under local steps, the job's own optimiser runs on the workers.
        self._optimizer = (
            outer_sgd(plan.spec.outer_momentum or 0) if plan.local_steps else plan.optimizer
        )
        compile_scheme(plan.spec.compress)
        if plan.sparse_path:
            compile_kernels(self._optimizer)

    @property
    def signature(self) -> Signature:
        return self.traits.applied_to(self.plan.signature)

    def next_round(self) -> Round | None:
        """None once the job is over."""
        if self.lacks_frozen:
            return Round(Kind.INITIALISE, self.step)
        if self.phase is Phase.STEP:
            return Round(Kind.GRADIENT, self.step)
        if self._unsummarised:
            totals = {x.prefix: sums.totals() for x, sums in self._unsummarised[1].by_split.items()}
            return Round(Kind.SUMMARISE, self.step, totals=totals)
        if self.phase is Phase.EVALUATE:
            is_large = self.parameters.blocks.has_large_tables
            return Round(Kind.EVALUATE, self.step, None if is_large else self.parameters.result())
        return Round(Kind.INITIALISE, 0) if self.phase is Phase.INITIALISE else None

    def initialise(self, first: FirstWeights) -> None:
        if self.lacks_frozen:
            self.frozen, self.lacks_frozen = first.frozen, False
            return
        earlier, blocks, weights = self._attachments.init, first.blocks, first.weights
        limits.check("bytes in the model", weights.nbytes, limits.MODEL_BYTES)
        if not np.isfinite(weights[: blocks.trained]).all():
            raise JobFailedError("the model's first weights hold NaN or infinity")
        if earlier and (differing := set(self.stored_blocks(earlier)) ^ set(blocks)):
            raise InputError(
                "--init: that model's tensors differ from this one's in name or shape, or in the "
                f"values of those that are frozen: see {max(each.name for each in differing)}"
            )
        if earlier and self.stored_blocks(earlier) != blocks:
            raise InputError("--init: that model has its tensors in another order than this one")
        self.traits, self.frozen = first.traits, first.frozen
        self.hold(blocks, earlier.tensors["weights"] if earlier else weights)
        self.phase = Phase.STEP

    def stored_blocks(self, stored: Bundle) -> Blocks:
        """A built-in model's follow from the plan, and format 1 did not mark its table."""
        return self.plan.blocks or Blocks.from_json(stored.facts["layout"])

    def hold(self, blocks: Blocks, weights: Array) -> None:
        """Makes the parameters, from a copy of these weights."""
        plan, earlier = self.plan, self._attachments.init
        kind = parameters_class(blocks, self._optimizer, plan.l2)
        # No worker maps a table, and look-ups are slower in shared memory, which has no huge pages.
        weights = np.array(weights) if blocks.tables else self._place(weights)
        clip, inner = (None, plan.optimizer) if plan.local_steps else (plan.spec.clip, None)
        self.parameters = kind(blocks, weights, self._optimizer, plan.spec.average, clip, inner)
        self.compression = compression_for(plan.spec.compress, blocks)
        if self.compression and self.compression.scheme.pulls_changes:
            self.published = PublishedWeights(self.compression, weights)
        if earlier and plan.optimizer.finds_its_slots(earlier.tensors):
            self.earlier_updates = int(earlier.facts["updates"])
            for name in self.parameters.slots.keys() & earlier.tensors.keys():
                self.parameters.slots[name][:] = earlier.tensors[name]
        elif unused_steps := blocks.slices.get(UNUSED_STEPS):
            weights[unused_steps] = 0  # the optimiser starts afresh
        self._best_weights = weights.copy() if plan.spec.keep_best else None
        self.record.first_penalty = self._penalty(weights)

    def pull(self, nodes: tuple[int, ...], indices: Array | None) -> Pull:
        """For the next step or local steps. The weights may be the live ones, and are not yet rounded."""
        weights = self.published.weights if self.published else self.parameters.pull(indices)
        slots = self.parameters.pull_slots(indices) if self.plan.local_steps else ()
        return Pull(Kind.GRADIENT, self.step, nodes, weights, indices, slots)

    def pull_to_complete(
        self, round: Round, nodes: tuple[int, ...], indices: Array | None = None
    ) -> Pull:
        """For a round that takes no step. `indices` are the rows that an evaluation has asked for."""
        weights = round.weights if indices is None else self.parameters.result_at(indices)
        return Pull(round.kind, round.step, nodes, weights, totals=round.totals)

    def add(self, left: Gradient, right: Gradient) -> Gradient:
        total = self.parameters.add(left, right)
        if self.compression:
            self.compression.round_push(total.values, total.slots)
        return total

    def rows_in_round(self) -> int:
        epoch, first = divmod(self.step, self.plan.geometry.steps_per_epoch)
        if not self.plan.local_steps:
            return self._order.step_rows(epoch, first)
        steps = range(first, first + len(self.plan.round_at(self.step)))
        return sum(self._order.step_rows(epoch, step) for step in steps)

    def apply(self, gradient: Gradient, loss: float, rows: int, update: Update) -> None:
        """Ends a round of one step, or of local steps. `loss` is the mean over its rows."""
        steps_per_epoch, every = self.plan.geometry.steps_per_epoch, self.plan.spec.eval_every
        if not self.step:
            self.record.first_loss = loss
        recency = min(_RECENCY * self.plan.local_steps, 1) if self.plan.local_steps else _RECENCY
        self.loss += (loss - self.loss) * (recency if self.loss else 1)
        try:
            if gradient.derivatives is not None:
                if not np.isfinite(gradient.derivatives).all():
                    raise NotFiniteError
                self.sequences.observe(self.step % steps_per_epoch, gradient.derivatives)
            self.parameters.apply(gradient, rows, update)
        except NotFiniteError:
            raise self.diverged("the gradient is no longer finite") from None
        before = self.step
        self.step = self.plan.step_after(before)
        self.record.rounds += 1
        if self.published:
            self.published.follow(self.parameters.weights, before)
        if self.step % steps_per_epoch == 0 or (every and self.step // every > before // every):
            self.phase = Phase.EVALUATE

    def evaluate(self, round: Round, scores: Scores) -> None:
        """Takes an evaluation's sums. It can take long."""
        if self.traits.summarises:
            self._unsummarised = round, scores
            return
        parts = scores.by_split
        means = {at.prefix + name: x for at in parts for name, x in parts[at].means().items()}
        self._conclude(round, scores, means)

    def summarise(self, summary: Summary) -> None:
        assert self._unsummarised
        evaluation, self._unsummarised = self._unsummarised, None
        self._conclude(*evaluation, summary.metrics)

    def _conclude(self, round: Round, scores: Scores, own: Metrics) -> None:
        """Records an evaluation with the user's own metrics, and decides whether to go on."""
        plan, record, weights = self.plan, self.record, round.weights
        loss = mean_loss(scores.by_split[Split.TRAIN])
        objective = loss + self._penalty(weights)
        metrics = {
            "epoch": self.step / plan.geometry.steps_per_epoch,
            "step": self.step,
            "lr": plan.step_size(self.step),
            "objective": objective,
        }
        for split, sums in scores.by_split.items():
            metrics |= read_metrics(self.signature, sums, split.prefix, plan.commonest_class)
        metrics |= own
        if self.reference is not None:
            metrics["distance"] = float(np.square(self.parameters.result() - self.reference).sum())
        selection = self.selection.after(metrics, plan) if plan.spec.selects else self.selection
        is_last = self.step == plan.steps or bool(selection.stopped_by)
        self._check_growth("loss", loss, self._starting_loss, is_last)
        self._check_growth(
            "objective", objective, self._starting_loss + record.first_penalty, is_last
        )
        self.selection = selection
        if self._best_weights is not None and selection.best is metrics:
            self._best_weights[:] = self.parameters.result()
        if weights is not None and loss <= self._starting_loss:
            self.last_good_evaluation = (
                self.step,
                weights.copy() if weights is self.parameters.weights else weights,
            )
        epoch, within_epoch = divmod(self.step, plan.geometry.steps_per_epoch)
        if not within_epoch and epoch < plan.epochs and self.sequences.adaptive:
            began = perf_counter()
            self.sequences.begin_epoch(epoch)
            record.train_seconds += perf_counter() - began
        self.history.append(
            metrics
            | {
                "train_seconds": record.train_seconds,
                "bytes_moved": record.bytes_moved,
                "bytes_exchanged": record.bytes_exchanged,
            }
        )
        record.bytes_moved = 0
        self.phase = Phase.DONE if is_last else Phase.STEP

    def delivered(self) -> tuple[int, Array]:
        """The step and weights that the job would deliver if it ended now."""
        return self.kept() or (self.step, self.parameters.result())

    @property
    def kept_metrics(self) -> Metrics | None:
        return self.selection.best if self.plan.spec.keep_best else None

    def kept(self) -> tuple[int, Array] | None:
        """Under --keep-best: the step and weights of the best evaluation."""
        if self._best_weights is None or not self.kept_metrics:
            return None
        return int(self.kept_metrics["step"]), self._best_weights

    def delivered_metrics(self) -> Metrics:
        last, best = self.history[-1], self.kept_metrics
        return {name: last[name] for name in _COSTS if name in last} | best if best else last

    def ending(self) -> str:
        return self.selection.describe(self.plan, self.step)

    def _penalty(self, weights: Array | None) -> float:
        """Of the weights that a round evaluates."""
        parameters, l1 = self.parameters, self.plan.spec.l1
        l2 = 0.0 if self.plan.optimizer.decoupled else self.plan.l2
        if not (l1 or l2):
            return 0.0
        parts = (
            parameters.decayed_parts()
            if weights is None
            else [weights[: parameters.blocks.decayed]]
        )
        return fsum(l2 / 2 * squared_norm(x) + (l1 and l1 * float(np.abs(x).sum())) for x in parts)

    @property
    def _starting_loss(self) -> float:
        return max(self.plan.untrained_loss, self.record.first_loss)

    def _check_growth(self, name: str, now: float, at_first: float, is_last: bool) -> None:
        most = _DIVERGED_AT_THE_END if is_last else _DIVERGED_ON_THE_WAY
        if not isfinite(now) or now > most * max(at_first, 1):
            raise self.diverged(f"the {name} has grown from about {at_first:.3g} to {now:.3g}")

    def diverged(self, symptom: str) -> DivergedError:
        spec = self.plan.spec
        remedy = f"Lower --lr (now {spec.lr:.3g})"
        if spec.local_steps:
            remedy += f" or --outer-lr (now {spec.outer_lr:.3g}), take fewer --local-steps"
        remedy += ", or drop --scale none" if spec.scale == "none" else ", or set --clip"
        return DivergedError(f"training diverged at {self.position()}: {symptom}. {remedy}.")

    def last_good(self, diverged: bool) -> tuple[int, Array] | None:
        """The step and weights to deliver for a job that fails or is cancelled."""
        if self.phase is Phase.INITIALISE:
            return None
        if kept := self.kept():
            return kept
        if diverged and (self.last_good_evaluation or not self.loss <= 2 * self._starting_loss):
            return self.last_good_evaluation
        if diverged and self.phase is not Phase.STEP:  # the evaluation condemned these weights
            return None
        weights = self.parameters.result()
        finite = np.isfinite(weights[: self.parameters.blocks.trained]).all()
        return (self.step, weights) if finite else self.last_good_evaluation

    def position(self) -> str:
        evaluating = self.phase is not Phase.STEP
        return describe_position(self.step, self.plan.geometry.steps_per_epoch, evaluating)

    def arrays(self) -> dict[str, Array]:
        """The live arrays that the next step depends on, but for the order's."""
        arrays = dict(self.parameters.state())
        if self._best_weights is not None:
            arrays["best"] = self._best_weights
        if self.published:
            arrays["published"] = self.published.weights
        return arrays

    def facts(self) -> dict[str, Any]:
        """What the next step depends on, besides arrays."""
        return {"step": self.step, "phase": self.phase.name, "selection": asdict(self.selection)}

    def load(self, state: Bundle) -> None:
        """Goes on from another's `arrays`, `facts` and order, as a checkpoint or a lease holds them."""
        tensors, step, phase = state.tensors, state.facts["step"], state.facts["phase"]
        self.selection = Selection(**state.facts.get("selection", {}))
        if self.published:  # a pull on its way may still be reading the old ones
            self.published.weights, self.published.change = tensors["published"].copy(), None
        for name, array in self.arrays().items():
            array[:] = tensors[name]
        self.sequences.restore(tensors)
        self.step, self.phase, self._unsummarised = step, Phase[phase], None
        self.parameters.steps = self.plan.geometry.rounds_before(step, self.plan.local_steps or 1)


def _held_sequences(plan: Plan, attachments: Attachments) -> HeldSequences:
    kind, signature, uploaded = order_kind(plan.spec.order), plan.signature, attachments.sequences
    sequences = (
        kind.sequences(plan.rows, plan.spec.seed) if uploaded is None else uploaded.__getitem__
    )
    inputs = OrderInputs(
        plan.geometry, sequences, attachments.data,
        signature.inputs, signature.outputs, signature.intercept, plan.spec.record_order,
    )  # fmt: skip
    return (kind.holder or HeldSequences)(inputs)
