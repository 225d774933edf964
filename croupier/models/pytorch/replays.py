"""Catches state that a user's code keeps between batches.

Such state must not change the results, since each worker sees other batches. So some batches are
replayed on the module as it was built, and must agree.
"""

from collections.abc import Callable
from functools import partial
from types import ModuleType

import numpy as np
from torch import nn

from croupier.base.arrays import Array
from croupier.errors import JobFailedError
from croupier.models.pytorch.runtime import Runtime
from croupier.models.pytorch.snapshot import Snapshot

_REPLAY_EVERY = 128  # batches, so that replays take under 1% of a long job


class Replayer:
    def __init__(
        self,
        file: ModuleType,
        module: nn.Module,
        is_weight: Callable[[object], bool],
        runtime: Runtime,
    ) -> None:
        """Make it while the module is as it was built."""
        self._snapshot = partial(Snapshot, file, module, is_weight)
        self._as_built = self._snapshot()
        self._runtime = runtime
        # A counter may take effect at any batch, so code that keeps one has every batch replayed.
        self._keeps_counter = False
        self._finding = ""

    def is_due(self, count: int) -> bool:
        """For the count-th batch. Most faults show at once, so the 2nd, 4th, 8th and so on are due too."""
        is_power_of_two = count > 1 and count.bit_count() == 1
        return self._keeps_counter or is_power_of_two or count % _REPLAY_EVERY == 0

    def raise_any_finding(self) -> None:
        """A task that is tried again must fail too."""
        if self._finding:
            raise JobFailedError(self._finding)

    def replay(self, compute: Callable[[], list[Array]], expected: list[Array], what: str) -> None:
        used = self._snapshot(self._as_built)
        self._as_built.restore()
        self._runtime.reset_settings()
        found = compute()
        replayed = self._snapshot(self._as_built)
        if not all(map(partial(np.array_equal, equal_nan=True), found, expected)):
            suspects = ", ".join(used.differences(self._as_built)[:5])
            self._finding = (
                f"{what} changes when it is computed again, so the model would depend on the "
                "workers. The model file keeps state between batches"
                + (f" ({suspects})" if suspects else ", or has a random generator of its own")
                + ". Keep state in a persistent buffer, and draw from the global generators"
            )
            raise JobFailedError(self._finding)
        self._keeps_counter |= used.has_other_numbers(replayed)
        used.restore()
