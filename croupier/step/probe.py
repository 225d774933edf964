"""Finds a process's arithmetic class for a job, by computing a little of it.

Every process computes the same batch on the same made-up weights. Those that arrive at the same bits
are of one class, whatever their CPUs and libraries are called.
"""

from collections.abc import Callable
from hashlib import sha256

import numpy as np

from croupier.base.arrays import Array
from croupier.base.environment import CLASS_DIGITS
from croupier.base.randomness import Purpose, stream, uniform
from croupier.data.source import RowSource
from croupier.data.splits import Split
from croupier.errors import JobFailedError
from croupier.models.base import Model
from croupier.orders import Order
from croupier.step.exchange import Kind, Pull
from croupier.step.replica import Replica

_MOST_TRIES, _MOST_SCORED_ROWS = 4, 512
_NOISE, _NOISE_LENGTH = 0.01, 65_521


def arithmetic_class(model: Model, order: Order, source: RowSource, with_scores: bool) -> str:
    """Empty if the model's code gives no answer twice. `with_scores` if evaluations decide something."""
    geometry, replica = order.geometry, Replica(model, order, source, {})

    def gradient() -> Array:
        if order.adaptive:  # whose first epoch may be gone
            rows = np.arange(min(geometry.batch_size, geometry.rows), dtype=np.uint32)
        else:  # a user's code is shown no batch that the job does not have
            rows = order.rows(0, 0, 0)
        batch = replica.prepare(0, {0: rows})
        weights = _made_up_weights(model, batch.indices)
        pull = Pull(Kind.GRADIENT, 0, (replica.tree.leaves,), weights, batch.indices)
        values: Array = replica.gradients(pull, batch).sums[0].values
        return values

    def scores() -> Array:
        count = min(model.scored_at_once, geometry.rows, _MOST_SCORED_ROWS)
        rows = source.block(Split.TRAIN, 0, numbers := np.arange(count, dtype=np.uint32))
        model.held_rows = None
        return model.score(_made_up_weights(model, None), rows, 0, numbers, 0).sums

    parts = [gradient, scores] if with_scores and not model.blocks.has_large_tables else [gradient]
    digests = list(map(_repeated_digest, parts))
    return sha256(b"".join(digests)).hexdigest()[:CLASS_DIGITS] if all(digests) else ""


def _repeated_digest(compute: Callable[[], Array]) -> bytes:
    """A worker that errs now and then must land in its true class, where audits can catch it."""
    seen = set()
    for _ in range(_MOST_TRIES):
        try:
            digest = sha256(compute().data).digest()
        except JobFailedError:  # the user's code. If a step meets this too, it is reported there.
            continue
        if digest in seen:
            return digest
        seen.add(digest)
    return b""


def _made_up_weights(model: Model, indices: Array | None) -> Array:
    """With noise, since weights that start at zero would hide every difference."""
    blocks = model.blocks
    trained = blocks.length_for(indices) - (blocks.size - blocks.trained)
    if indices is None:
        weights = model.initial()
    else:  # a table may be too large to hold, so only a pull's worth is made
        weights = np.ones(blocks.length_for(indices), model.signature.dtype)
        weights[:trained] = 0
    noise = (2 * uniform(stream(0, Purpose.ESTIMATE), min(trained, _NOISE_LENGTH)) - 1) * _NOISE
    for start in range(0, trained, _NOISE_LENGTH):
        part = weights[start : min(start + _NOISE_LENGTH, trained)]
        part += noise[: len(part)]
    return weights
