"""What passes between the master and a worker in one round: a pull, and the push that answers it.

`--workers 0` hands these values over directly, and `croupier.rpc.codec` puts them on the wire.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from croupier.base.arrays import Array
from croupier.data.splits import Split
from croupier.models.blocks import Blocks
from croupier.models.metrics import Metrics, MetricSums
from croupier.models.traits import Traits


class Kind(IntEnum):
    """The numbers are those of `ToWorker.Kind`."""

    INITIALISE = 4  # answered by FirstWeights
    PREPARE = 5  # answered by `next_indices` alone, which a gradient's pull needs
    GRADIENT = 6  # answered by a Gradient for each node
    # Answered by Scores for each node. Large tables are pulled a part at a time: until it has those
    # Scores, the worker answers with `next_indices` alone.
    EVALUATE = 7
    LEASE = 8  # the job's whole state goes to one worker, and comes back some steps on
    SUMMARISE = 9  # answered by a Summary, for a user's own metrics


# These fall to the holder of shard 0 alone.
ONE_SHARD = (Kind.INITIALISE, Kind.SUMMARISE)
# An evaluation's `MetricSums.totals`, by the prefix of its metrics.
Totals = dict[str, dict[str, Array]]


@dataclass(slots=True)
class Pull:
    kind: Kind
    step: int
    nodes: tuple[int, ...]  # of the tree over the shards
    # All of them. For a model with tables: their rows `indices`, and then its other blocks.
    weights: Array | None = None
    indices: Array | None = None
    # Under local steps: the optimiser's state, laid out as `Blocks.for_slots` says.
    slots: Sequence[Array] = ()
    totals: Totals | None = None


@dataclass(slots=True)
class Push:
    sums: list[Any]
    loss: float = 0.0  # the mean over its rows
    # The table's rows that the worker will need next, which saves a round trip at each step.
    next_indices: Array | None = None


@dataclass(slots=True)
class FirstWeights:
    blocks: Blocks
    weights: Array
    traits: Traits = field(default_factory=Traits)
    frozen: dict[str, Array] = field(default_factory=dict)


@dataclass(slots=True)
class Gradient:
    """The summed loss gradient of one node, laid out as its pull's weights.

    Under local steps, what stands for a shard's gradient is its number of rows times how far its
    weights fell.
    """

    values: Array
    indices: Array | None = None
    # For an adaptive order: each row's loss derivatives, shard after shard.
    derivatives: Array | None = None
    # Under local steps, and times the rows too: the change of the optimiser's state, and the share
    # of a table that L2 decay took, which `values` leave out.
    slots: Sequence[Array] = ()
    decay: float = 0.0


@dataclass(slots=True)
class Scores:
    by_split: dict[Split, MetricSums]

    def __add__(self, other: "Scores") -> "Scores":
        return Scores(
            {split: each + other.by_split[split] for split, each in self.by_split.items()}
        )


@dataclass(slots=True)
class Summary:
    metrics: Metrics
