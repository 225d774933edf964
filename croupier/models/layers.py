"""The built-in models: fully connected layers with ReLU between. A linear model has one layer."""

from itertools import pairwise
from math import sqrt
from typing import Any

import numpy as np

from croupier.base.arrays import Array
from croupier.base.randomness import Purpose, stream, uniform
from croupier.data.rows import Csr, Features
from croupier.models.base import Model, ModelContext, ShardBatch
from croupier.models.blocks import Block, Blocks, Role
from croupier.models.signature import Signature

_DRAWS_AT_ONCE = 1 << 20


def layer_blocks(signature: Signature, by_rows: bool = True) -> Blocks:
    widths = [signature.description.features, *signature.name.widths, signature.outputs]
    blocks, dtype = [], signature.dtype.name
    role = Role.ROWS if by_rows and signature.sparse and not signature.is_network else Role.DENSE
    if rank := signature.name.rank:
        table = Block("embeddings", (*widths, 1 + rank), dtype, role, decays=True)
        return Blocks([table, Block("bias", (signature.outputs,), dtype, Role.DENSE)])
    for depth, shape in enumerate(pairwise(widths)):
        prefix = "" if signature.is_linear else f"layers.{depth}."
        # Inputs come first in memory, so that a sparse row touches whole runs of weights.
        blocks.append(Block(f"{prefix}weight", shape, dtype, role, decays=True, transposed=True))
        blocks.append(Block(f"{prefix}bias", shape[1:], dtype, Role.DENSE))
    return Blocks(blocks)


def split_first_layer(blocks: Blocks, vector: Array) -> tuple[Array, Array]:
    """Views of weights or an optimiser's slot: a row for each feature, and all that follows those."""
    end = len(vector) - (blocks.size - blocks[0].size)
    return vector[:end].reshape(blocks[0].shape[0], -1), vector[end:]


class Layers(Model):
    def __init__(self, signature: Signature, context: ModelContext) -> None:
        super().__init__(signature, context)
        self.blocks = layer_blocks(signature, context.by_rows)
        places = [(self.blocks.slices[each.name], each.shape) for each in self.blocks]
        depth = len(places) // 2
        self._layers = [
            (weight, shape, bias)
            for (weight, shape), (bias, _) in zip(places[:depth], places[depth:], strict=True)
        ]

    def initial(self) -> Array:
        """Zero for a linear model. A network gets Glorot's uniform weights and zero biases."""
        vector = np.zeros(self.blocks.size, self.signature.dtype)
        if not self.signature.is_linear:
            source = stream(self.context.seed, Purpose.INITIAL_WEIGHTS)
            for weight, shape, _ in self._layers:
                bound = sqrt(6 / sum(shape))
                for start in range(0, shape[0] * shape[1], _DRAWS_AT_ONCE):
                    part = vector[weight][start : start + _DRAWS_AT_ONCE]
                    part[:] = (2 * uniform(source, len(part)) - 1) * bound
        return vector

    def outputs(self, weights: Array, features: Features, steps: int = 0) -> Array:
        outputs: Array = self._activations(weights, features)[-1]
        return outputs

    def gradient(self, weights: Array, batch: ShardBatch, out: Array) -> tuple[float, Array]:
        activations = self._activations(weights, batch.features)
        losses, derivatives = self.signature.loss.evaluate(activations.pop(), batch.targets)
        if batch.row_weights is not None:
            losses = losses * batch.row_weights
            derivatives *= batch.row_weights[:, np.newaxis]
        delta = derivatives
        for weight, shape, bias in reversed(self._layers):
            inputs = activations.pop()
            if isinstance(inputs, np.ndarray):
                np.dot(inputs.T, delta, out=out[weight].reshape(shape))
            else:
                out[weight] = (inputs.T @ delta).reshape(-1)
            if self.signature.intercept:
                np.add.reduce(delta, axis=0, out=out[bias])
            else:
                out[bias] = 0
            if activations:
                delta = delta @ weights[weight].reshape(shape).T
                delta *= inputs > 0
        return float(losses.sum()), derivatives

    def _activations(self, weights: Array, features: Features) -> list[Any]:
        """Each layer's input, and then the last layer's output."""
        activations = [features.to_scipy(weights.dtype) if isinstance(features, Csr) else features]
        for weight, shape, bias in self._layers:
            if len(activations) > 1:
                np.maximum(activations[-1], 0, out=activations[-1])
            sums = activations[-1] @ weights[weight].reshape(shape)
            sums += weights[bias]
            activations.append(sums)
        return activations
