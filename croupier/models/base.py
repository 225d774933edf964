"""What every model offers. A model keeps no weights: each call is handed the flat vector.

To the code that runs a step, a batch is opaque. A source gives it, `encode` prepares it, and the
model alone knows its loss and its metrics.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from croupier.base.arrays import Array
from croupier.data.rows import Features, Rows
from croupier.errors import InputError
from croupier.models.blocks import Blocks
from croupier.models.metrics import Metrics, MetricSums, ranked_rows, sum_metrics
from croupier.models.names import OBJECTS
from croupier.models.own_data import OwnData
from croupier.models.signature import Signature
from croupier.models.traits import Traits

_EVALUATED_ENTRIES, _EVALUATED_NETWORK_ROWS = 1 << 19, 512


class ModelUnavailableError(InputError):
    """This process lacks the model's file, its data, or the library that it needs."""


@dataclass(frozen=True)
class ModelSetup:
    """What the operator gave this process. No job can change it."""

    model_files: tuple[Path, ...] = ()  # Python files, or folders of them
    device: str = "cpu"
    # For a job that runs in its caller's process: what stands in for the file `names.OBJECTS`.
    objects: Mapping[str, Any] = field(default_factory=dict)

    @staticmethod
    def of(model_file: str | os.PathLike[str] | None) -> "ModelSetup":
        return ModelSetup((Path(model_file),) if model_file else ())

    def file(self, module: str) -> Path | None:
        """None for the objects. A job's name is compared with the files', and never becomes a path."""
        if module == OBJECTS and self.objects:
            return None
        for place in self.model_files:
            for path in sorted(place.glob("*.py")) if place.is_dir() else [place]:
                if path.stem == module and path.is_file():
                    return path.absolute()
        raise ModelUnavailableError(
            f"the model file {module}.py is not installed. A worker takes it as "
            "--models FILE, and a local run as --model FILE.py:NAME"
        )

    def file_name(self, module: str) -> str:
        return path.name if (path := self.file(module)) else "your code"


@dataclass(frozen=True)
class ModelContext:
    """What a model needs to know of its job. `Plan` has the meanings."""

    seed: int = 0
    threads: int = 1
    commonest_class: int = 0
    mean_row_weight: float = 1.0
    entries_per_row: float = 0.0
    earlier_steps: int = 0
    by_rows: bool = True
    # The rest are for a user's model.
    build_seed: int | None = None
    keywords: Mapping[str, Any] = field(default_factory=dict)
    own_data: tuple[OwnData, ...] = ()
    whole_columns: Array | None = None
    constants_travel: bool = False
    shards: int = 1
    batch_size: int = 16
    steps_per_epoch: int = 1

    @property
    def module_seed(self) -> int:
        return self.seed if self.build_seed is None else self.build_seed


@dataclass(slots=True)
class ShardBatch:
    """One shard's rows at one step, scaled."""

    features: Features
    targets: Array
    row_weights: Array | None
    step: int  # counted from 0 over the whole job
    shard: int


class DeviceMemory(Protocol):
    """An accelerator's, in which a round's weights and sums can stay."""

    def upload(self, values: Array) -> Any: ...

    def empty(self, length: int) -> Any: ...

    def download(self, values: Any, out: Array) -> None: ...


class Model(ABC):
    blocks: Blocks
    traits = Traits()
    # If set, `gradient` also takes vectors that are in it.
    device_memory: DeviceMemory | None = None
    # Whether it wants `prefetch` called.
    loads_rows = False
    # Tells apart versions of a user's model file. Workers that differ in it never share a job.
    version = ""
    # If set, the vectors that it is handed hold only these rows of its tables, ascending.
    held_rows: Array | None = None

    def __init__(self, signature: Signature, context: ModelContext) -> None:
        self.signature = signature
        self.context = context
        # Libraries beyond NumPy's that decide its bits, and their versions.
        self.libraries: dict[str, str] = {}
        # What else must be the same on all workers, in words, and its SHA-256.
        self.digests: dict[str, str] = {}
        self.unused_keywords = set(context.keywords)
        # How many rows are scored at once changes a score's last bits, so the job alone decides it.
        width = context.entries_per_row if signature.sparse else signature.description.features
        self.scored_at_once = max(1, int(_EVALUATED_ENTRIES / (width + signature.outputs)))
        if signature.is_network:
            self.scored_at_once = min(self.scored_at_once, _EVALUATED_NETWORK_ROWS)

    @abstractmethod
    def initial(self) -> Array: ...

    @abstractmethod
    def gradient(self, weights: Array, batch: Any, out: Array) -> tuple[float, Array]:
        """Writes the sum of the rows' loss gradients to `out`, which is `blocks.pushed` long.

        Returns the summed loss, and the loss's derivatives in each row's outputs.
        """

    @abstractmethod
    def outputs(self, weights: Array, features: Features, steps: int = 0) -> Array:
        """`steps` have been taken, which counters among the weights must show."""

    def rows_to_train(self, batch: Any) -> Array:
        """The rows of its tables that `gradient` would read, ascending."""
        raise NotImplementedError

    def rows_to_score(self, rows: Rows, steps: int) -> Array:
        """The same for `score`."""
        raise NotImplementedError

    def frozen(self) -> dict[str, Array]:
        """The blocks outside the vector, unless they are too large for a model file."""
        return {}

    def set_frozen(self, saved: Mapping[str, Array]) -> None:  # noqa: B027 (most have none)
        """Takes those of a model file."""

    def prefetch(self, rows: Rows, step: int | None) -> None:  # noqa: B027
        """These rows are due soon: at this step, or else to be scored."""

    def summarise(self, totals: Mapping[str, Array]) -> Metrics:
        """A user's own metrics, if `traits.summarises`."""
        return {}

    def close(self) -> None:  # noqa: B027
        """Ends any process that it has started."""

    def encode(self, rows: Rows, step: int, shard: int) -> Any:
        """All the work on a batch that can be done before the weights arrive."""
        features, targets = (
            self.signature.inputs(rows.features),
            self.signature.targets(rows.labels),
        )
        return ShardBatch(
            features, targets, self._row_weights(rows.labels, rows.weights), step, shard
        )

    def _row_weights(self, labels: Array, own: Array | None) -> Array | None:
        weights = self.signature.row_weights(labels, own)
        return None if weights is None else weights / self.context.mean_row_weight

    def score(
        self, weights: Array, rows: Rows, steps: int, numbers: Array, test_rows: int
    ) -> MetricSums:
        """`numbers` are these rows' places among `test_rows`, which is 0 for training rows."""
        outputs = self.outputs(weights, self.signature.inputs(rows.features), steps)
        return self._sums(outputs, None, rows, numbers, test_rows)

    def _sums(
        self, outputs: Array, losses: Array | None, rows: Rows, numbers: Array, test_rows: int
    ) -> MetricSums:
        ranked = ranked_rows(self.signature, numbers, test_rows) if test_rows else None
        commonest = self.context.commonest_class
        return sum_metrics(self.signature, outputs, losses, rows, commonest, ranked)
