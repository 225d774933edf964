"""Which jobs may run at once: as many as fit the master's memory, up to a fixed number."""

import asyncio
from dataclasses import dataclass

from croupier.base.wording import size
from croupier.errors import LimitError
from croupier.job.plan import Plan
from croupier.orders import order_kind

# Each running job takes memory on every worker too.
RUNNING_JOBS = 32
# Set aside for libraries that load later, and for messages on their way.
_OVERHEAD_BYTES = 192 << 20
# So that a master in a small container still runs small jobs.
_LEAST_CAPACITY_BYTES = 16 << 20
# Scaling and curvature are fitted with several float64 numbers for each feature.
PLANNING_BYTES_PER_FEATURE = 96
_FEWEST_WORKERS = 2


def known_model_bytes(plan: Plan) -> int:
    """0 for a user's model, which only a worker can build."""
    return int(plan.blocks.size * plan.signature.dtype.itemsize) if plan.blocks else 0


def job_bytes(plan: Plan, model_bytes: int, workers: int = _FEWEST_WORKERS) -> int:
    """The master's peak for a job whose shards are spread over so many workers."""
    spec, signature, slots = plan.spec, plan.signature, len(plan.optimizer.slots)
    # In copies of the weights. Their average is in float64.
    state = 1 + slots + (8 // signature.dtype.itemsize if spec.average else 0)
    state += 1 if spec.outer_momentum else 0
    state += 2 if spec.compress == "int8" else 0  # the published weights, and their change
    state += 1 if spec.keep_best else 0
    # A worker pushes one sum for each run of its shards. A table's pushes are small, and there the
    # update's temporaries are what counts.
    pushes = 1 + slots if plan.sparse_path else min(spec.shards, workers * 3 // 2)
    if plan.local_steps:  # whose pushes carry the optimiser's slots too
        pushes *= 1 + slots
    # The state and a checkpoint's copy of it, the last good weights, and those being evaluated.
    copies = 2 * state + 2 + max(pushes, state + 1)  # or what a lease returns
    # Under an adaptive order: two sequences and each row's derivatives, and a checkpoint's copy.
    per_row = 8 + 16 * signature.outputs if order_kind(spec.order).adaptive else 0
    sequences = plan.epochs if spec.sequences or (per_row and spec.record_order) else 0
    scaling = 16 * signature.description.features
    return int(copies * model_bytes + plan.rows * (per_row + 4 * sequences) + scaling)


@dataclass(frozen=True)
class _Request:
    size: int
    is_job: bool  # and so counts towards RUNNING_JOBS
    granted: asyncio.Future[None]


class Admission:
    """Jobs are let in in order of arrival, but one that fits does not wait for one that does not."""

    def __init__(self, free_bytes: int) -> None:
        self.capacity = max(free_bytes - _OVERHEAD_BYTES, _LEAST_CAPACITY_BYTES)
        self.arrivals = asyncio.Lock()  # held while a job is sized, to keep the order
        self._held: dict[str, _Request] = {}
        self._waiting: dict[str, _Request] = {}

    def check(self, needed: int) -> None:
        if needed > self.capacity:
            raise LimitError(
                f"the job needs about {size(needed)} of the master's memory, and the master has "
                f"{size(self.capacity)} for jobs. Give it more, or train a smaller model"
            )

    def most_workers(self, plan: Plan, model_bytes: int) -> int:
        """As many as have room for their pushes."""
        workers = plan.spec.shards
        while workers > _FEWEST_WORKERS and job_bytes(plan, model_bytes, workers) > self.capacity:
            workers = max(workers // 2, _FEWEST_WORKERS)
        return workers

    def request(self, name: str, needed: int, *, is_job: bool = True) -> asyncio.Future[None]:
        """A job that has been let in may ask again, for another amount."""
        granted: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiting[name] = _Request(needed, is_job, granted)
        self._grant()
        return granted

    def release(self, name: str) -> None:
        self._held.pop(name, None)
        self._waiting.pop(name, None)
        self._grant()

    def why_waiting(self, name: str) -> str:
        if (request := self._waiting.get(name)) is None:
            return ""
        needs = f"It needs about {size(request.size)}"
        if request.size > self.capacity:
            return (
                f"Waiting for a master with more memory. {needs}, and this one has "
                f"{size(self.capacity)} for jobs."
            )
        if request.size > (free := self._free_for(name)):
            return (
                f"Waiting for memory on the master. {needs}, and running jobs leave {size(free)} "
                f"of {size(self.capacity)}."
            )
        return "Waiting for one of the running jobs to finish."

    def largest(self) -> str:
        held = self._held.copy()  # another thread asks
        return max(held, key=lambda name: held[name].size, default="")

    def _free_for(self, name: str) -> int:
        return self.capacity - sum(each.size for key, each in self._held.items() if key != name)

    def _grant(self) -> None:
        for name, request in list(self._waiting.items()):
            running = sum(each.is_job for key, each in self._held.items() if key != name)
            has_turn = running < RUNNING_JOBS or not request.is_job
            if has_turn and request.size <= self._free_for(name):
                self._held[name] = self._waiting.pop(name)
                request.granted.set_result(None)
