"""One job on a worker: tasks go in, and answers come out. It prepares its next batch ahead of time."""

from collections.abc import Callable
from time import perf_counter

import numpy as np

from croupier import algorithm
from croupier.base.arrays import Array
from croupier.data.source import RowSource
from croupier.job.plan import Plan
from croupier.models.base import Model
from croupier.orders import Order, Sequences
from croupier.rpc.codec import PullDecoder, encode_push
from croupier.rpc.frames import Payload
from croupier.rpc.segments import attach, slot_bytes
from croupier.step.exchange import Pull, Push
from croupier.step.probe import arithmetic_class
from croupier.step.replica import Batch
from croupier.v1.worker_pb2 import FromWorker, ToWorker
from worker.leases import Leases

Answer = tuple[FromWorker, list[Array]]


class LoadedJob:
    def __init__(
        self,
        plan: Plan,
        model: Model,
        sequences: Sequences,
        source_for: Callable[[Order], RowSource],
    ) -> None:
        """`sequences` are those that the master holds."""
        self.plan = plan
        self._leases = leases = Leases(plan, sequences)
        order = plan.order(leases.sequence)
        self.source = source_for(order)
        self._replica = plan.replica(model, order, self.source)
        self._decoder = PullDecoder(plan, self._replica)
        self._own_nodes: tuple[int, ...] = ()
        self._own_shards: list[int] = []
        self._prepared: dict[int, Batch] = {}  # by step, for `_own_nodes`
        self._next_to_prepare: int | None = None
        self._dtype = plan.signature.dtype
        self._shared_weights: Array = np.empty(0)
        self._shared_pushes: Array = np.empty(0)

    def probe(self) -> str:
        replica = self._replica
        return arithmetic_class(replica.model, replica.order, self.source, self.plan.spec.selects)

    def answer(self, task: ToWorker, payload: Payload) -> Answer:
        began, self._next_to_prepare = perf_counter(), None
        if task.HasField("weights"):
            self._shared_weights = attach(task.weights, writable=False).view(self._dtype)
            self._shared_pushes = attach(task.pushes, writable=True)
        if task.kind == ToWorker.LEASE:
            return self._leases.serve(task, payload, self._replica, self.source.whole)
        nodes = tuple(task.nodes)
        if nodes != self._own_nodes and not (task.backup or task.kind == ToWorker.SUMMARISE):
            self._own_nodes, self._prepared = nodes, {}
            self._own_shards = self._shards(nodes)
            self.source.own(set(self._own_shards))
        if task.kind == ToWorker.GRADIENT:
            push = self._gradients(task, payload, self._batch(task.step, nodes))
        elif task.kind == ToWorker.PREPARE:
            push = Push([], next_indices=self._batch(task.step, nodes).indices)
        else:
            push = self._replica.answer(self._pull(task, payload))
        message, parts = encode_push(push, task, self._replica.compression)
        message.compute_seconds = perf_counter() - began
        return message, parts

    def _pull(self, task: ToWorker, payload: Payload, indices: Array | None = None) -> Pull:
        pull = self._decoder.decode(task, payload, indices)
        if task.shared:
            pull.weights = self._shared_weights
        return pull

    def _gradients(self, task: ToWorker, payload: Payload, batch: Batch) -> Push:
        pull = self._pull(task, payload, batch.indices)
        slots = [self._slot(node) for node in pull.nodes] if task.shared else None
        push = self._replica.gradients(pull, batch, slots)
        if not task.backup:
            self._prepared.pop(pull.step, None)
            step = self._next_to_prepare = self.plan.step_after(pull.step)
            if batch.indices is not None and (following := self._look_ahead(step)):
                push.next_indices = following.indices
                self._next_to_prepare = self.plan.step_after(step)
        return push

    def lone_shard(self, task: ToWorker) -> int:
        """The task's shard if it has just one, or else -1."""
        span = self._replica.tree.spans[(nodes := task.nodes)[0]]
        return span.start if len(span) == len(nodes) == 1 else -1

    def work_ahead(self) -> None:
        """For the time between an answer and the next task."""
        if self._next_to_prepare is not None:
            self._look_ahead(self._next_to_prepare)

    def _look_ahead(self, step: int) -> Batch | None:
        if step in self._prepared:
            return self._prepared[step]
        opens_epoch = step % self.plan.geometry.steps_per_epoch == 0
        if step >= self.plan.steps or (opens_epoch and self._replica.order.adaptive):
            return None
        try:
            return self._batch(step, self._own_nodes)
        except Exception:  # it comes up again when the step is due, and is reported then
            return None

    def _batch(self, step: int, nodes: tuple[int, ...]) -> Batch:
        if nodes != self._own_nodes:
            return algorithm.prepare(self._replica, step, self._shards(nodes))
        if step not in self._prepared:
            batch = algorithm.prepare(self._replica, step, self._own_shards)
            if len(self._prepared) > 2:
                oldest = step - (self.plan.local_steps or 1)
                self._prepared = {at: each for at, each in self._prepared.items() if at >= oldest}
            self._prepared[step] = batch
        return self._prepared[step]

    def _shards(self, nodes: tuple[int, ...]) -> list[int]:
        return [shard for node in nodes for shard in self._replica.tree.spans[node]]

    def _slot(self, node: int) -> Array:
        size = self._replica.model.blocks.pushed * self._dtype.itemsize
        start = self._replica.tree.spans[node].start * slot_bytes(size)
        slot: Array = self._shared_pushes[start : start + size].view(self._dtype)
        return slot
