"""What an optimiser is: some arrays of state, and a rule that changes the weights in place."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum

import numpy as np

from croupier.base.arrays import Array
from croupier.base.kernels import (
    INT_PAIR,
    OFFSETS,
    REAL,
    REAL_PAIR,
    REALS,
    REALS_OUT,
    Kernel,
    kernel,
)


@dataclass(slots=True)
class Update:
    lr: float
    # What turns the summed gradient into the step's: 1/B, or less where it is clipped.
    share: float
    # λ·r/B, for a step of r rows.
    l2: float
    # Counted from 1, and going on from an earlier job under `--init`. A parameter's unused steps do
    # not count, and the mean of that over local steps may be a fraction.
    number: float
    # Under local steps, the M shards that step side by side. Each should step as far as their whole
    # batch would have, though its gradient's variance is M times that batch's.
    shards: int = 1
    # The weights of L1 and L2, each summed over the job's steps up to the end of this epoch.
    penalties: tuple[float, float] = (0.0, 0.0)


Slots = dict[str, Array]


class Penalty(Enum):
    """What a sparse step does about L2."""

    SCALES = 1  # it multiplies all weights by 1 − ηλ, and the caller keeps that factor
    OWN = 2  # the rule applies it, to the weights that it touches
    NONE = 3  # it needs a step that moves every weight


@dataclass(frozen=True)
class SparseRule:
    """An optimiser's rule once more, for a step that touches only some weights."""

    # Gives how far each of those falls. Its arguments are FALLS.
    falls: Kernel
    penalty: Penalty


@dataclass(frozen=True)
class Optimizer:
    # Takes the weights, the summed gradient (which it may overwrite), the slots, how many of the
    # first weights decay, and the update.
    rule: Callable[[Array, Array, Slots, int, Update], None]
    # Arrays as long as the trained weights that the rule keeps, and the value that each starts at.
    slots: dict[str, float]
    # For linear models and for networks. None derives it from the data's curvature.
    default_lr: tuple[float, float] | None = None
    # Its weight decay is applied apart from the gradient, and so is no part of the objective.
    decoupled: bool = False
    # None if every step must move every weight.
    sparse_rule: SparseRule | None = None
    # Slots that must not fall below 0, as the mean of several might by rounding.
    squares: tuple[str, ...] = ()
    # Slots that count a job's own steps. Under `--init` they start again, as does `Update.number`.
    counts: tuple[str, ...] = ()
    # Under local steps: the most by which its default step size is divided.
    local_shortening: float = 2.0
    # A table's row has one value in each slot. Its `rule` tells that from the slots' length.
    row_wise: bool = False
    applies_l1: bool = False

    def finds_its_slots(self, stored: Slots) -> bool:
        """Whether it can go on from the state that an earlier job stored."""
        return self.slots.keys() <= stored.keys()

    def is_lazy(self, l2: float) -> bool:
        """Whether a step can leave alone the weights without a gradient, but for a common factor."""
        return self.sparse_rule is not None and (
            self.sparse_rule.penalty is not Penalty.NONE or not l2
        )


# The gradient's values and their positions; the weights and two slots, which may be empty; the
# update's share, shards, lr, l2, number and penalties; and the width of the table's rows and where the
# table ends. Only the table decays.
FALLS = (
    REALS,
    OFFSETS,
    REALS,
    REALS_OUT,
    REALS_OUT,
    REAL,
    REAL,
    REAL,
    REAL,
    REAL,
    REAL_PAIR,
    INT_PAIR,
)
_NO_SLOT = np.empty(0)


def two_slots(slots: Iterable[Array]) -> list[Array]:
    return [*slots, _NO_SLOT, _NO_SLOT][:2]


@kernel(*FALLS)
def plain_falls(
    values: Array,
    positions: Array,
    weights: Array,
    first: Array,
    second: Array,
    share: float,
    shards: float,
    lr: float,
    l2: float,
    number: float,
    penalties: tuple[float, float],
    table: tuple[int, int],
) -> Array:
    return share * lr * values


def with_l2(weights: Array, gradient: Array, decayed: int, update: Update) -> Array:
    """The step's gradient, with that of the L2 term, in the place of the summed one."""
    gradient *= update.share
    if update.l2:
        gradient[:decayed] += update.l2 * weights[:decayed]
    return gradient
