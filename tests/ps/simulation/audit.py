"""Follows each row from the worker that computed on it to the step that applied it.

A worker notes the rows that it really put into each sum. The note travels beside the push, is merged
as the master adds sums, and is checked when the total reaches the weights.
"""

from dataclasses import dataclass, field, fields

from croupier.step.exchange import Gradient
from croupier.step.replica import Batch
from croupier.training.state import Training


@dataclass
class TracedGradient(Gradient):
    uses: list = field(default_factory=list)  # (step, shard, row)


def traced(gradient, uses):
    return TracedGradient(*(getattr(gradient, each.name) for each in fields(Gradient)), uses)


@dataclass
class TracedBatch(Batch):
    uses: list = field(default_factory=list)


def watch(replica):
    """Returns a list, to which the replica adds whatever goes into its sums."""
    computed, runs = [], []
    prepare, gradients, run_of_rows = replica.prepare, replica.gradients, replica.order.run_of_rows
    prepare_round = getattr(replica, "prepare_round", None)

    def watched_prepare(step, dealt):
        batch = prepare(step, dealt)
        uses = [(step, shard, row) for shard, rows in dealt.items() for row in rows.tolist()]
        return TracedBatch(batch.sizes, batch.encoded, batch.indices, uses)

    def watched_run(epoch, steps, shard):
        rows, bounds = run_of_rows(epoch, steps, shard)
        first = epoch * replica.order.geometry.steps_per_epoch + steps.start
        for k in range(len(steps)):
            runs.extend((first + k, shard, row) for row in rows[bounds[k] : bounds[k + 1]].tolist())
        return rows, bounds

    def watched_prepare_round(step, shards):
        runs.clear()
        batch = prepare_round(step, shards)
        return TracedBatch(batch.sizes, batch.encoded, batch.indices, list(runs))

    def watched_gradients(pull, batch, out=None):
        computed.extend(batch.uses)
        return gradients(pull, batch, out)

    replica.prepare, replica.prepare_round = watched_prepare, watched_prepare_round
    replica.gradients, replica.order.run_of_rows = watched_gradients, watched_run
    return computed


class AuditedTraining(Training):
    """`applied` has the rows of each step so far. It outlives restarts, as the truth about them."""

    def __init__(self, recipe, place, applied):
        super().__init__(recipe.plan, recipe.attachments, place)
        self.applied = applied
        self.leases = 0

    def add(self, left, right):
        return traced(super().add(left, right), left.uses + right.uses)

    def apply(self, gradient, loss, rows, update):
        assert len(gradient.uses) == rows, f"step {self.step} got {len(gradient.uses)} rows"
        before = self.step
        super().apply(gradient, loss, rows, update)
        self._book(gradient.uses, before)

    def load(self, state):
        before = self.step
        super().load(state)
        if "ledger" not in state.facts:  # a lease, and not a checkpoint
            self._book(state.facts["uses"], before)
            self.leases += 1

    def _book(self, uses, before):
        steps = range(before, self.step)
        found = {step for step, _, _ in uses}
        assert found == set(steps) and before == len(self.applied), f"{steps} got rows of {found}"
        self.applied += [[row for at, _, row in uses if at == step] for step in steps]


def check_each_row_once(plan, applied):
    assert len(applied) == plan.steps, f"{len(applied)} steps of {plan.steps} were applied"
    length = plan.geometry.steps_per_epoch
    for epoch in range(plan.epochs):
        rows = [row for step in applied[epoch * length : (epoch + 1) * length] for row in step]
        assert len(rows) == plan.rows
        if plan.spec.order != "iid":
            assert sorted(rows) == list(range(plan.rows)), f"epoch {epoch} used {sorted(rows)}"
