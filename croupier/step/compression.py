"""Compression that gives the same bits whoever computes what.

Which nodes of the tree cross the wire depends on the workers. So every node's sum is rounded, wherever
it is computed and in one process too. Statistics are never rounded. Under local steps the
optimiser's state travels too, as bfloat16 under either scheme: a shared scale would lose its small values.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from croupier.base.arrays import Array
from croupier.base.kernels import compile_now
from croupier.models.blocks import Blocks
from croupier.step.exchange import Pull
from croupier.step.formats import BFLOAT16, FLOAT8, INT8, NumberFormat


@dataclass(frozen=True)
class Scheme:
    pushes: NumberFormat
    pulls: NumberFormat
    # Workers keep the weights, and pull only their change. Rounded weights would be too coarse.
    pulls_changes: bool = False


# For a dense model, and for one with a table. A table's rows come in an order that depends on the
# workers, so they cannot share a scale by blocks. Nor can a worker keep them, as each step has others.
SCHEMES = {
    "bf16": (Scheme(BFLOAT16, BFLOAT16), Scheme(BFLOAT16, BFLOAT16)),
    "int8": (Scheme(INT8, INT8, pulls_changes=True), Scheme(FLOAT8, BFLOAT16)),
}


SLOTS = BFLOAT16
# A round may take this much of a mean square. The rounding of a larger fall could exceed what is left.
MOST_FALL = 15 / 16


def compile_scheme(name: str) -> None:
    for scheme in SCHEMES.get(name, ()):
        compile_now(
            scheme.pushes.packer, scheme.pushes.unpacker, scheme.pulls.packer, scheme.pulls.unpacker
        )


class Compression:
    def __init__(self, name: str, blocks: Blocks) -> None:
        self.scheme = SCHEMES[name][bool(blocks.tables)]
        # The parts of a pull and of a push that are rounded.
        self.of_pull = slice(blocks.trained - blocks.size or None)
        self.of_push = slice(blocks.trained - blocks.pushed or None)

    def round_push(self, values: Array, slots: Sequence[Array] = ()) -> None:
        self.scheme.pushes.round(values[self.of_push])
        for slot in slots:
            SLOTS.round(slot)

    def round_pull(self, pull: Pull) -> None:
        """Gives it what a worker has, once it has crossed the wire."""
        pull.slots = [each.copy() for each in pull.slots]
        for slot in pull.slots:
            SLOTS.round(slot)
        if pull.weights is not None and not self.scheme.pulls_changes:
            pull.weights = pull.weights.copy()
            self.scheme.pulls.round(pull.weights[self.of_pull])


def compression_for(name: str, blocks: Blocks) -> Compression | None:
    return Compression(name, blocks) if name in SCHEMES else None


class PublishedWeights:
    """The weights as the workers have them. They follow the master's by rounded changes, and what one
    change leaves out is part of the next."""

    def __init__(self, compression: Compression, weights: Array) -> None:
        self._format, self._rounded = compression.scheme.pulls, compression.of_pull
        self.weights = weights.copy()
        # The last change, packed, and the step that the weights were from before it.
        self.change: tuple[int, Array] | None = None

    def follow(self, weights: Array, step: int) -> None:
        """Makes new arrays, since the old ones may be on their way to a worker that keeps them."""
        before, after = self.weights[self._rounded], weights.copy()
        packed = self._format.pack(
            np.subtract(after[self._rounded], before, out=after[self._rounded])
        )
        self._format.unpack(packed, after[self._rounded])
        after[self._rounded] += before
        self.weights, self.change = after, (step, packed)
