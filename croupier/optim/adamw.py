"""AdamW, as `torch.optim` has it, with λ as its weight decay."""

from functools import partial
from math import sqrt

import numpy as np

from croupier.base.arithmetic import power
from croupier.base.arrays import Array
from croupier.errors import InputError
from croupier.optim.base import Optimizer, Slots, Update

_EPSILON, _BETAS = 1e-8, (0.9, 0.999)


def adamw(_: float, *betas: float) -> Optimizer:
    if betas and (len(betas) != 2 or max(betas) >= 1):
        raise InputError("--betas takes two numbers from 0 to below 1, as in 0.9,0.99")
    return Optimizer(
        partial(_rule, betas or _BETAS),
        {"mean": 0, "mean_square": 0},
        (0.01, 0.001),
        decoupled=True,
        squares=("mean_square",),
    )


def _rule(
    betas: tuple[float, ...],
    weights: Array,
    gradient: Array,
    slots: Slots,
    decayed: int,
    update: Update,
) -> None:
    first, second = betas
    mean, spread = slots["mean"], slots["mean_square"]
    gradient *= update.share
    mean += (1 - first) * (gradient - mean)
    spread += (1 - second) * (gradient * gradient - spread)
    size = np.sqrt(spread, out=gradient)
    size /= sqrt(1 - power(second, update.number))
    size += _EPSILON
    weights[:decayed] *= 1 - update.lr * update.l2
    weights -= update.lr * sqrt(update.shards) / (1 - power(first, update.number)) * mean / size
