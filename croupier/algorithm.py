"""Algorithm 1 of Meng et al.: distributed SGD with shuffling.

    for each epoch:
        shuffle the n rows, and cut them into M shards                   the order
        for each step k of the epoch:
            each shard m takes its next b rows, D_m                      deal
            pulls w, and pushes g_m = Σ over i in D_m of ∇loss_i(w)      step
            w ← w − η_k · (Σ over m of g_m + |D|·λw) / B                 update

`run` is what `--workers 0` runs, and what a worker runs under a lease. When a job is spread, the workers
call `prepare` for their shards, and the master calls `update`. Under `--local-steps`, each shard takes
several steps by itself before it pushes: see `step.local`.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from time import perf_counter

from croupier.optim.base import Update
from croupier.orders import Order
from croupier.step.exchange import FirstWeights, Gradient, Kind, Scores, Summary
from croupier.step.local import LocalReplica
from croupier.step.replica import Batch, Dealt, Replica
from croupier.step.tree import ROOT
from croupier.training.state import Round, Training


def run(
    training: Training, replica: Replica, batch_at: Callable[[int], Batch] | None = None
) -> Iterator[None]:
    """Trains to the end. Yields after each round, when a checkpoint may be taken."""
    batch_at = batch_at or partial(prepare, replica, shards=range(training.plan.spec.shards))
    while round := training.next_round():
        if round.kind is Kind.GRADIENT:
            began = perf_counter()
            step(training, replica, batch_at(training.step))
            training.record.train_seconds += perf_counter() - began
        else:  # the first weights, or an evaluation
            push = replica.answer(training.pull_to_complete(round, (ROOT,)))
            while not push.sums:
                push = replica.answer(training.pull_to_complete(round, (ROOT,), push.next_indices))
            complete(training, round, push.sums[0])
        yield


def deal(order: Order, step: int, shards: Iterable[int]) -> Dealt:
    epoch, place = divmod(step, order.geometry.steps_per_epoch)
    return {m: rows for m in shards if len(rows := order.rows(epoch, place, m))}


def prepare(replica: Replica, step: int, shards: Iterable[int]) -> Batch:
    if isinstance(replica, LocalReplica):
        return replica.prepare_round(step, shards)
    return replica.prepare(step, deal(replica.order, step, shards))


def step(training: Training, replica: Replica, batch: Batch) -> None:
    pull = training.pull((ROOT,), batch.indices)
    if replica.compression:
        replica.compression.round_pull(pull)
    push = replica.gradients(pull, batch)  # each shard's g_m, added up in the fixed tree
    update(training, push.sums[0], push.loss)


def update(training: Training, gradient: Gradient, loss: float) -> None:
    """Gives the optimiser η_k, 1/B and λ. The paper's own rule is `_plain`, in `optim.sgd`."""
    plan, k, rows = training.plan, training.step + 1, training.rows_in_round()
    if plan.local_steps:  # w ← w + outer η · the shards' mean change, by row count
        rule = Update(plan.spec.outer_lr or 1.0, 1 / rows, gradient.decay / rows, k)
    else:
        share = 1 / plan.geometry.step_rows  # 1/B, for an epoch's short last step too
        l2, number = plan.l2 * rows * share, training.earlier_updates + k
        rule = Update(plan.step_size(k), share, l2, number, 1, plan.penalties(training.step))
    training.apply(gradient, loss, rows, rule)


def complete(training: Training, round: Round, total: FirstWeights | Scores | Summary) -> None:
    """Ends a round that takes no step, with its total over all shards."""
    if isinstance(total, Scores):
        training.evaluate(round, total)
    elif isinstance(total, Summary):
        training.summarise(total)
    else:
        training.initialise(total)
