"""Spreads shards over workers: evenly, in aligned runs, and moving few.

An aligned run is one node of the tree, so its worker pushes one sum for all of it.
"""

from collections.abc import Sequence


def spread(shards: int, held: Sequence[int]) -> list[int]:
    """Given each worker's set of shards now, returns each one's new set. Ties go to the first."""
    by_holding = sorted(range(len(held)), key=lambda worker: -held[worker].bit_count())
    share, larger = divmod(shards, len(held))
    quotas = {worker: share + (rank < larger) for rank, worker in enumerate(by_holding)}
    dealt = [0] * len(held)
    free = (1 << shards) - 1
    # Each quota is a sum of powers of two. Placing the longest runs first leaves no gaps.
    for length in (1 << power for power in reversed(range(shards.bit_length()))):
        runs = (((1 << length) - 1) << start for start in range(0, shards, length))
        open_runs = [run for run in runs if run & free == run]
        wanting = [worker for worker, quota in quotas.items() if quota & length]
        claims = [
            (-kept, worker, run)
            for worker in wanting
            for run in open_runs
            if (kept := (held[worker] & run).bit_count())
        ]
        chosen: dict[int, int] = {}
        for _, worker, run in sorted(claims):
            if worker not in chosen and run & free:
                chosen[worker] = run
                free &= ~run
        unclaimed = (run for run in open_runs if run & free)
        for worker in wanting:
            run = chosen.get(worker) or next(unclaimed)
            dealt[worker] |= run
            free &= ~run
    return dealt


def members(shards: int) -> list[int]:
    return [shard for shard in range(shards.bit_length()) if shards >> shard & 1]
