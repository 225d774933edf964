"""Pulls and pushes as the messages of worker.proto, and back. The master and the workers both use it.

Each becomes a message and a list of arrays, which `frames` sends as its payload without joining them.
Arrays that are in shared memory are left out.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from math import prod
from typing import Any

import numpy as np

from croupier.base.arrays import Array
from croupier.base.tensorfile import Bundle
from croupier.job.plan import Plan
from croupier.models.blocks import Blocks
from croupier.models.metrics import SUMS, MetricSums, ranked_width
from croupier.models.traits import Traits
from croupier.rpc.frames import Payload
from croupier.step.compression import SLOTS, Compression
from croupier.step.exchange import FirstWeights, Gradient, Kind, Pull, Push, Scores, Summary
from croupier.step.replica import Replica
from croupier.step.tree import tree_of
from croupier.training.state import Training
from croupier.v1.worker_pb2 import FromWorker, ToWorker

_KINDS = {int(kind): kind for kind in Kind}


class MalformedPushError(ValueError):
    pass


def encode_pull(
    pull: Pull, training: Training, shared: bool, held_step: int | None
) -> tuple[ToWorker, Sequence[Array]]:
    """`held_step` is that of the published weights which the worker has kept, if any."""
    kind: Any = pull.kind
    message = ToWorker(kind=kind, step=pull.step, nodes=pull.nodes, shared=shared)
    weights = pull.weights
    if pull.totals:
        message.text = _json(pull.totals)
    if shared or weights is None:
        return message, ()
    compression, published = training.compression, training.published
    if not (compression or training.plan.local_steps) or pull.kind is not Kind.GRADIENT:
        return message, (weights,)
    message.weights_length = len(weights)
    if not compression:
        return message, (*pull.slots, weights)
    head = *map(SLOTS.pack, pull.slots), weights[len(weights[compression.of_pull]) :]
    if not published:
        return message, (*head, compression.scheme.pulls.pack(weights[compression.of_pull]))
    if held_step == pull.step:
        message.relative = True
        return message, head
    if published.change and held_step == published.change[0]:
        message.relative = True
        return message, (*head, published.change[1])
    return message, (*head, weights[compression.of_pull])


class PullDecoder:
    """A worker's, for one job. It keeps the weights, where pulls bring only their change."""

    def __init__(self, plan: Plan, replica: Replica) -> None:
        self._dtype, self._compression = plan.signature.dtype, replica.compression
        self._slots = len(plan.optimizer.slots) if plan.local_steps else 0
        blocks = replica.model.blocks
        self._untrained = blocks.size - blocks.trained
        self._slot_blocks = blocks.for_slots(plan.optimizer.row_wise)
        self._kept: Array = np.empty(0)

    def decode(self, message: ToWorker, payload: Payload, indices: Array | None = None) -> Pull:
        """`indices` are the rows of the tables that the worker has named for it."""
        pull = Pull(_KINDS[message.kind], message.step, tuple(message.nodes))
        reader = _Reader(payload)
        if pull.kind is Kind.SUMMARISE:
            pull.totals = {name: _arrays(each) for name, each in json.loads(message.text).items()}
        if length := message.weights_length:
            pull.slots = [self._take_slot(reader, indices) for _ in range(self._slots)]
        if not (length and self._compression):
            pull.weights = reader.take(self._dtype)
            return pull
        weights, scheme = np.empty(length, self._dtype), self._compression.scheme
        rounded = weights[: length - self._untrained]
        weights[len(rounded) :] = reader.take(self._dtype, self._untrained)
        if not scheme.pulls_changes:
            scheme.pulls.unpack(reader.take(np.uint8, scheme.pulls.size(len(rounded))), rounded)
        elif not message.relative:
            rounded[:] = reader.take(self._dtype)
        elif reader.offset < len(payload):
            scheme.pulls.unpack(reader.take(np.uint8, scheme.pulls.size(len(rounded))), rounded)
            rounded += self._kept
        else:
            rounded[:] = self._kept
        pull.weights, self._kept = weights, rounded
        return pull

    def _take_slot(self, reader: "_Reader", indices: Array | None) -> Array:
        length = self._slot_blocks.length_for(indices)
        return reader.take_slot(self._compression, self._dtype, length)


def encode_push(
    push: Push, task: ToWorker, compression: Compression | None
) -> tuple[FromWorker, list[Array]]:
    message = FromWorker(kind=FromWorker.ANSWER, job=task.job, ticket=task.ticket)
    message.task, message.loss = task.kind, push.loss
    parts: list[Array] = []
    for each in push.sums:
        if isinstance(each, Gradient):
            if compression:
                rounded = each.values[compression.of_push]
                parts += [each.values[len(rounded) :], compression.scheme.pushes.pack(rounded)]
            elif not task.shared:
                parts.append(each.values)
            parts += map(SLOTS.pack, each.slots) if compression else each.slots
            if each.derivatives is not None:
                parts.append(each.derivatives)
            if each.indices is not None and task.weights_length:
                message.decay.append(each.decay)
        elif isinstance(each, Scores):
            for sums in each.by_split.values():
                parts += [sums.sums, *map(np.ascontiguousarray, sums.ranked)]
                message.ranked.append(sum(map(len, sums.ranked)))
        elif isinstance(each, Summary):
            message.text = _json(each.metrics)
        else:
            message.text = _json([each.blocks.to_json(), asdict(each.traits), bool(each.frozen)])
            parts += [each.weights, *(x.reshape(-1).view(np.uint8) for x in each.frozen.values())]
    if message.ranked:
        message.text = _json([sums.terms for each in push.sums for sums in each.by_split.values()])
    if push.next_indices is not None:
        message.has_next_indices = True
        parts.append(push.next_indices)
    return message, parts


def decode_push(
    message: FromWorker,
    payload: Payload,
    pull: Pull,
    training: Training,
    slots: Sequence[Array] | None,
) -> Push:
    """For a pull of the round in progress. `slots` are its nodes' places in shared memory.

    Raises MalformedPushError for whatever the master could not safely use.
    """
    if message.task != int(pull.kind):
        raise MalformedPushError("the answer is to another kind of task")
    reader, push = _Reader(payload), Push([], message.loss)
    if pull.kind is Kind.GRADIENT:
        push.sums = _gradients(reader, pull, training, slots)
        if pull.indices is not None and training.plan.local_steps:
            if len(message.decay) != len(push.sums):
                raise MalformedPushError("the decays do not fit their task")
            for gradient, decay in zip(push.sums, message.decay, strict=True):
                gradient.decay = decay
    elif pull.kind is Kind.EVALUATE and not message.has_next_indices:
        push.sums = _scores(reader, message, len(pull.nodes), training.plan)
    elif pull.kind is Kind.SUMMARISE:
        with _reading("the metrics"):
            push.sums = [Summary({name: float(x) for name, x in json.loads(message.text).items()})]
    elif pull.kind is Kind.INITIALISE:
        push.sums = [_first_weights(reader, message.text, training)]
    if message.has_next_indices or pull.kind is Kind.PREPARE:
        push.next_indices = reader.take(np.int32)
        if pull.kind is Kind.INITIALISE or not training.parameters.has_rows(push.next_indices):
            raise MalformedPushError("the indices are not those of the model's table")
    reader.check_all_taken()
    return push


def encode_state(state: Bundle) -> tuple[str, list[Array]]:
    """A lease's, as text and arrays. The widest numbers come first, so that all are aligned."""
    tensors = sorted(state.tensors.items(), key=lambda each: -each[1].itemsize)
    contents = [(name, array.dtype.name, len(array)) for name, array in tensors]
    return json.dumps([state.facts, contents]), [array for _, array in tensors]


def decode_state(text: str, payload: Payload) -> Bundle:
    reader, (facts, contents) = _Reader(payload), json.loads(text)
    tensors = {name: reader.take(dtype, length) for name, dtype, length in contents}
    reader.check_all_taken()
    return Bundle(tensors, facts)


def decode_returned_lease(message: FromWorker, payload: Payload, training: Training) -> Bundle:
    try:
        state, plan = decode_state(message.text, payload), training.plan
        arrays = training.arrays() | {"good": training.parameters.weights}
        fits = training.step <= state.facts["step"] <= plan.steps and all(
            (state.tensors[name].shape, state.tensors[name].dtype) == (array.shape, array.dtype)
            for name, array in arrays.items()
            if name != "good" or name in state.tensors
        )
    except (ValueError, KeyError, TypeError):
        fits = False
    if not fits:
        raise MalformedPushError("the state that came back from a lease is not the job's")
    return state


class _Reader:
    __slots__ = ("_payload", "offset")

    def __init__(self, payload: Payload) -> None:
        self._payload, self.offset = payload, 0

    def take(self, dtype: Any, count: int = -1) -> Array:
        """All that is left, unless `count` is given."""
        try:
            array = np.frombuffer(self._payload, dtype, count, self.offset)
        except ValueError:
            size = len(self._payload)
            raise MalformedPushError(f"a payload of {size} bytes does not fit its task") from None
        self.offset += array.nbytes
        return array

    def take_slot(self, compression: Compression | None, dtype: Any, count: int) -> Array:
        if compression is None:
            return self.take(dtype, count)
        values = np.empty(count, dtype)
        SLOTS.unpack(self.take(np.uint8, SLOTS.size(count)), values)
        return values

    def check_all_taken(self) -> None:
        if self.offset != (size := len(self._payload)):
            raise MalformedPushError(f"a payload of {size} bytes is too long for its task")


def _gradients(
    reader: _Reader, pull: Pull, training: Training, slots: Sequence[Array] | None
) -> list[Gradient]:
    plan, length, gradients = training.plan, training.parameters.push_length(pull.indices), []
    dtype = plan.signature.dtype
    for place, node in enumerate(pull.nodes):
        if compression := training.compression:
            values, number_format = np.empty(length, dtype), compression.scheme.pushes
            count = len(values[compression.of_push])
            values[count:] = reader.take(dtype, length - count)
            number_format.unpack(reader.take(np.uint8, number_format.size(count)), values[:count])
        else:
            values = slots[place] if slots else reader.take(dtype, length)
        gradients.append(gradient := Gradient(values, pull.indices))
        if pull.slots:
            gradient.slots = [
                reader.take_slot(compression, dtype, len(each)) for each in pull.slots
            ]
        if training.sequences.adaptive:  # whose steps fill their shards one after another
            span = tree_of(plan.spec.shards).spans[node]
            rows, size = training.rows_in_round(), plan.geometry.batch_size
            count = min(span.stop * size, rows) - min(span.start * size, rows)
            gradient.derivatives = reader.take(np.float64, count * plan.signature.outputs)
    return gradients


def _scores(reader: _Reader, message: FromWorker, nodes: int, plan: Plan) -> list[Scores]:
    def take(lines: int, terms: dict[str, Any]) -> MetricSums:
        sums, width = reader.take(np.float64, SUMS), ranked_width(plan.signature)
        ranked = [reader.take(np.float64, lines * width).reshape(lines, width)] if lines else []
        return MetricSums(sums, ranked, _arrays(terms))

    if len(message.ranked) != nodes * len(plan.datasets):
        raise MalformedPushError("the scores do not fit their task")
    with _reading("the scores"):
        every = iter(
            [take(*each) for each in zip(message.ranked, json.loads(message.text), strict=True)]
        )
    return [Scores({split: next(every) for split in plan.datasets}) for _ in range(nodes)]


def _first_weights(reader: _Reader, text: str, training: Training) -> FirstWeights:
    with _reading("the model's blocks"):
        layout, traits, has_frozen = json.loads(text)
        blocks = Blocks.from_json(layout)
        if training.plan.blocks not in (None, blocks):
            raise MalformedPushError("the blocks are not the model's")
        weights = reader.take(training.plan.signature.dtype, blocks.size)
        frozen = {
            each.name: reader.take(each.dtype, prod(each.shape)).reshape(each.shape)
            for each in blocks.frozen
            if has_frozen
        }
        return FirstWeights(blocks, weights, Traits.from_dict(traits), frozen)


def _json(value: object) -> str:
    """Python writes each float so that it reads back exactly."""
    return json.dumps(value, default=lambda array: array.tolist())


def _arrays(plain: dict[str, Any]) -> dict[str, Array]:
    return {name: np.array(values, np.float64) for name, values in plain.items()}


@contextmanager
def _reading(what: str) -> Iterator[None]:
    try:
        yield
    except MalformedPushError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError):
        raise MalformedPushError(f"{what} cannot be read") from None
