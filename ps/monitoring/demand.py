"""How many workers the jobs could use, for an autoscaler."""

from collections.abc import Mapping

from ps.machine.views import JobView


class Demand:
    """A job can use a worker for each shard, unless it is known to run faster on one.

    A lone worker is leased any job, which says nothing of what two would do. So a job keeps what was
    seen while it had a choice. Otherwise an autoscaler would add and remove its workers for ever.
    """

    def __init__(self) -> None:
        self._faster_on_one: set[int] = set()  # by handle

    def workers(self, jobs: Mapping[int, tuple[int, JobView]]) -> int:
        """`jobs` has each job's shards and view, by its handle."""
        self._faster_on_one &= jobs.keys()
        wanted = 0
        for handle, (shards, view) in jobs.items():
            if len(view.holders) > 1:
                self._faster_on_one.discard(handle)
            elif view.lease_s and any(each.reason == "spare" for each in view.assignments):
                self._faster_on_one.add(handle)
            # More workers of the same kind would refuse the job too.
            wanted += 1 if handle in self._faster_on_one or view.refused_by_all else shards
        return wanted
