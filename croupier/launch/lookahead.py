"""Prepares a job's next batches on a second core, while the first takes the steps."""

from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from itertools import chain

from croupier import algorithm
from croupier.base.threads import read_ahead
from croupier.job.plan import Plan
from croupier.step.replica import Batch, Replica

# In a step. A smaller one would lose more by the threads' turns at the interpreter than it gains.
_FEWEST_ENTRIES = 1 << 14
# With a smaller table a step waits little for memory, and moving its batch between cores undoes the gain.
_FEWEST_WEIGHTS = 1 << 19
_ENTRIES_AT_ONCE = 1 << 18


@contextmanager
def lookahead(plan: Plan, replica: Replica) -> Iterator[Callable[[int], Batch] | None]:
    """Gives the `batch_at` of `algorithm.run`, if one pays."""
    entries = plan.geometry.step_rows * plan.entries_per_row
    weights = plan.blocks.tabled if plan.blocks else 0
    if plan.local_steps or entries < _FEWEST_ENTRIES or weights < _FEWEST_WEIGHTS:
        yield None
        return
    steps_per_epoch, shards = plan.geometry.steps_per_epoch, range(plan.spec.shards)
    at_once = max(int(_ENTRIES_AT_ONCE / entries), 1)

    def runs(first: int) -> Generator[list[Batch], None, None]:
        """Only to the end of the epoch, since the next one's order may depend on this one."""
        end = first - first % steps_per_epoch + steps_per_epoch
        while first < end:
            steps = range(first, first := min(first + at_once, end))
            yield [algorithm.prepare(replica, step, shards) for step in steps]

    ahead, batches = runs(plan.steps), iter(list[Batch]())

    def batch_at(step: int) -> Batch:
        nonlocal ahead, batches
        if (batch := next(batches, None)) is None:
            batch = next(batches := chain.from_iterable(ahead := read_ahead(runs(step))))
        return batch

    try:
        yield batch_at
    finally:
        ahead.close()
