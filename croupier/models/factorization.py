"""A factorization machine (Rendle 2010): a linear model, plus a dot product for each pair of features.

    output = bias + Σ w_i x_i + Σ over i < j of ⟨v_i, v_j⟩ x_i x_j

The pairs' sum is (|Σ v_i x_i|² − Σ |v_i x_i|²) / 2, which takes one pass over a row. A feature's row of the
table holds w and then v, once for each output.
"""

from math import sqrt

import numpy as np

from croupier.base.arrays import Array
from croupier.base.kernels import index, kernel
from croupier.base.paged import paged_zeros
from croupier.base.randomness import Purpose, stream, uniform
from croupier.models.sparse_linear import OUTPUTS, SUM_GRADIENTS, Kernels, SparseLinear

# The factors' standard deviation at first. A feature that training never meets keeps its own, as noise.
_FIRST_SPREAD = 0.02
_DRAWS_AT_ONCE = 1 << 18


@kernel(*OUTPUTS)
def _outputs(
    offsets: Array, columns: Array, entries: Array, weights: Array, width: int, count: int
) -> Array:
    outputs, size = np.empty((len(offsets) - 1) * count), index(width // count)
    sums, squares = np.empty(size), np.empty(size)
    for row in range(len(offsets) - 1):
        for output in range(count):
            for k in range(size):
                sums[k] = squares[k] = 0.0
            for entry in range(index(offsets[row]), index(offsets[row + 1])):
                at, x = index(columns[entry] * count + output) * size, entries[entry]
                for k in range(size):
                    term = x * weights[at + k]
                    sums[k] += term
                    squares[k] += term * term
            pairs = 0.0
            for k in range(index(1), size):
                pairs += sums[k] * sums[k] - squares[k]
            bias = weights[len(weights) - count + output]
            outputs[row * count + output] = bias + sums[0] + pairs / 2
    return outputs


@kernel(*SUM_GRADIENTS)
def _sum_gradients(
    offsets: Array,
    columns: Array,
    entries: Array,
    weights: Array,
    slopes: Array,
    width: int,
    count: int,
    intercept: bool,
    bounds: Array,
    additions: Array,
    out: Array,
) -> None:
    """Rows are wide, and few shards share one. So a level of the stack holds only its own features, each
    by its place in `pool`. Adding the zeros that this leaves out would change no bit."""
    features, wide, size = (len(out) - count) // width, index(width), index(width // count)
    most = offsets[bounds[-1]] - offsets[bounds[0]]
    pool, used = np.empty((most + 1) * width), index(0)
    levels = additions.max() + 1
    places = np.zeros((levels, features), np.uint64)  # 0 for a feature that the level lacks
    # The levels' features, one level after another, and where each level's end.
    listed, ends = np.empty(most, np.int32), np.zeros(levels + 1, np.int64)
    biases, sums, depth = np.zeros((levels, count)), np.empty(size), 0
    for shard in range(len(additions)):
        own, end = places[depth], ends[depth]
        biases[depth] = 0
        for row in range(bounds[shard], bounds[shard + 1]):
            first, last = index(offsets[row]), index(offsets[row + 1])
            for entry in range(first, last):
                if not own[index(columns[entry])]:
                    used += wide
                    own[index(columns[entry])], listed[end] = used, columns[entry]
                    end += 1
                    for k in range(wide):
                        pool[used + k] = 0.0
            for output in range(count):
                slope = slopes[row * count + output]
                biases[depth, output] += slope * intercept
                for k in range(size):
                    sums[k] = 0.0
                for entry in range(first, last):
                    at, x = index(columns[entry] * count + output) * size, entries[entry]
                    for k in range(size):
                        sums[k] += x * weights[at + k]
                for entry in range(first, last):
                    at, x = index(columns[entry] * count + output) * size, entries[entry]
                    to, share = own[index(columns[entry])] + index(output) * size, slope * x
                    pool[to] += share
                    for k in range(index(1), size):
                        pool[to + k] += share * (sums[k] - x * weights[at + k])
        ends[depth + 1] = end
        for _ in range(additions[shard]):
            left, right, end = places[depth - 1], places[depth], ends[depth]
            for place in range(ends[depth], ends[depth + 1]):
                feature = index(listed[place])
                to, at = left[feature], right[feature]
                right[feature] = 0
                if to:
                    for k in range(wide):
                        pool[to + k] += pool[at + k]
                else:
                    left[feature], listed[end] = at, feature
                    end += 1
            for output in range(count):
                biases[depth - 1, output] += biases[depth, output]
            ends[depth] = end
            depth -= 1
        depth += 1
    pool[:width] = 0
    for column in range(features):
        to, at = index(column) * wide, places[0, column]
        for k in range(wide):
            out[to + k] = pool[at + k]
    for output in range(count):
        out[features * width + output] = biases[0, output]


class Factorization(SparseLinear):
    kernels = Kernels(_outputs, _sum_gradients)

    def initial(self) -> Array:
        vector, size = paged_zeros(self.blocks.size, np.float64), 1 + self.signature.name.rank
        table, source = (
            vector[: self.blocks.decayed],
            stream(self.context.seed, Purpose.INITIAL_WEIGHTS),
        )
        for start in range(0, len(table), at_once := size * max(_DRAWS_AT_ONCE // size, 1)):
            part = table[start : start + at_once]
            part[:] = (2 * uniform(source, len(part)) - 1) * (_FIRST_SPREAD * sqrt(3))
            part[::size] = 0
        return vector
