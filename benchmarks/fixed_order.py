"""What `mlp` would pay for the linear models' fixed-order matrix product in place of BLAS."""

import timeit
from itertools import pairwise
from statistics import median
from unittest.mock import patch

import numba
import numpy as np

from benchmarks.harness import CIFAR
from croupier.base import arithmetic, intrinsics

NETWORKS = [((64, 32, 16), 8), ((64, 32, 16), 20), ((64, 32, 16), 512), ((1024, 1024), 512)]


def _for_float32():
    """With as many lanes as fill the same registers."""
    intrinsics.import_numba()
    with patch.object(arithmetic, "LANES", 16), patch.object(intrinsics, "LANES", 16):
        compiled = numba.njit(arithmetic.multiply._function)
        compiled(one := np.ones(1, "f"), 1, 1, one, 1, one.copy())
    return compiled


def _products_s(widths, rows, multiply):
    """The seconds that a shard's products take by BLAS, and in fixed order."""
    totals = np.zeros(2)
    for depth, (inputs, outputs) in enumerate(pairwise(widths)):
        x, w, delta = (
            np.ones(each, "f") for each in [(rows, inputs), (inputs, outputs), (rows, outputs)]
        )
        for left, right in [(x, w), (x.T, delta), (delta, w.T)][: 2 + bool(depth)]:
            out, steps = left @ right, [each // 4 for each in left.strides]

            def fixed(left=left, right=right, out=out, steps=steps):
                multiply(left.ravel("K"), *steps, right.ravel(), right.shape[1], out.ravel())

            for place, way in enumerate(
                [lambda a=left, b=right, out=out: np.dot(a, b, out), fixed]
            ):
                totals[place] += median(timeit.repeat(way, number=1, repeat=15))
    return totals


def fixed_order(harness):
    multiply = _for_float32()
    print(
        "| Network | b | A step | Its products by BLAS | In fixed order | The step would grow by |"
    )
    for hidden, rows in NETWORKS:
        model = f"mlp:{','.join(map(str, hidden))}"
        job = harness.run(
            harness.job(CIFAR, model=model, shards=2, batch_size=rows, epochs=2), 0
        ).job
        step_ms = 1000 * job["train_seconds"] / job["steps"]
        blas_ms, fixed_ms = 2000 * _products_s((3072, *hidden, 10), rows, multiply)
        figures = " | ".join(f"{each:.3g} ms" for each in (step_ms, blas_ms, fixed_ms))
        print(
            f"| `{model}` | {rows} | {figures} | {(fixed_ms - blas_ms) / step_ms:.0%} |", flush=True
        )
