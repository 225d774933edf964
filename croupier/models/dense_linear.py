"""A linear model on dense rows. It uses no BLAS, so that its bits are the same on every CPU."""

import numpy as np

from croupier.base.arithmetic import multiply
from croupier.base.arrays import Array
from croupier.base.kernels import compile_now
from croupier.data.rows import Features, as_dense
from croupier.models.base import Model, ModelContext, ShardBatch
from croupier.models.layers import layer_blocks
from croupier.models.signature import Signature


class DenseLinear(Model):
    def __init__(self, signature: Signature, context: ModelContext) -> None:
        super().__init__(signature, context)
        self.blocks = layer_blocks(signature)
        self._features, self._outputs = self.blocks[0].shape
        compile_now(multiply, signature.loss.differentiate)

    def initial(self) -> Array:
        return np.zeros(self.blocks.size)

    def outputs(self, weights: Array, features: Features, steps: int = 0) -> Array:
        rows, count = as_dense(features), self._outputs
        if rows.shape[1] != self._features or len(weights) != self.blocks.size:
            raise ValueError(f"{len(weights)} weights came for {rows.shape[1]} features")
        outputs = np.empty((len(rows), count))
        multiply(rows.ravel(), self._features, 1, weights[:-count], count, outputs.ravel())
        outputs += weights[-count:]
        return outputs

    def gradient(self, weights: Array, batch: ShardBatch, out: Array) -> tuple[float, Array]:
        rows, count = as_dense(batch.features), self._outputs
        slopes = self.outputs(weights, rows)
        losses = self.signature.loss.differentiate(slopes.ravel(), batch.targets.astype(np.float64))
        if batch.row_weights is not None:
            losses *= batch.row_weights
            slopes *= batch.row_weights[:, np.newaxis]
        multiply(rows.ravel(), 1, self._features, slopes.ravel(), count, out[:-count])
        out[-count:] = np.add.reduce(slopes) if self.signature.intercept else 0
        return float(np.add.reduce(losses)), slopes
