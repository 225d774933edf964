"""How a worker comes by its rows. In order of preference:

1. It has the whole data set, and can then take any shard of any epoch at no cost. On the master's
   host it maps the master's own files, and elsewhere it caches a copy.
2. Under an order that keeps its shards, it caches just those.
3. It fetches the rows of the next few steps while it computes the ones before.
"""

from collections.abc import Collection, Mapping
from concurrent.futures import Executor, Future
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from croupier.base.arrays import Array
from croupier.data.dataset import DamagedRowsError, Dataset
from croupier.data.rows import Rows, concatenate
from croupier.data.source import WholeData, take_ascending
from croupier.data.splits import Split
from croupier.job.plan import Plan
from croupier.orders import Order
from croupier.step.evaluation import scored_rows_of
from croupier.v1.worker_pb2 import ToWorker
from worker.cache import RowCache
from worker.downloads import Downloader

# Under `local`, a worker fetches only its own shards, unless everything is this small.
_SMALL_BYTES = 64 << 20
# Rows fetched at once for the coming steps, for all shards together.
_WINDOW_BYTES = 16 << 20


def whole_data(
    plan: Plan, opening: ToWorker, cache: RowCache, downloader: Downloader, masters: Path | None
) -> WholeData | None:
    """`masters` is the master's folder of data sets, if this host has it."""
    size = sum(opening.data_bytes)
    if size > cache.capacity:
        return None
    if masters:
        with suppress(OSError, DamagedRowsError):
            return WholeData(
                {split: Dataset(masters / each) for split, each in plan.datasets.items()}
            )
    if plan.spec.order.startswith("local") and size > _SMALL_BYTES:
        return None
    width, held = plan.signature.description.features, {}
    for split, key in plan.datasets.items():
        fetch = partial(downloader.rows, split, None, width)
        if (data := cache.open(key, opening.data_bytes[split], width, fetch)) is None:
            return None
        held[split] = data
    return WholeData(held)


class DealtRows:
    whole: Dataset | None = None

    def __init__(
        self,
        plan: Plan,
        order: Order,
        opening: ToWorker,
        cache: RowCache,
        downloader: Downloader,
        fetcher: Executor,
    ) -> None:
        self._plan = plan
        self._order = order
        self._cache = cache
        self._downloader = downloader
        self._fetcher = fetcher
        self._job = opening.job
        self._width = plan.signature.description.features
        rows = {Split.TRAIN: plan.rows} | plan.scored_rows
        self._row_bytes = {
            split: opening.data_bytes[split] / count for split, count in rows.items()
        }
        self._window_steps = max(
            1, int(_WINDOW_BYTES / self._row_bytes[Split.TRAIN] / plan.geometry.step_rows)
        )
        self._own: Collection[int] = ()
        # By (split, shard): the ascending row numbers, and the rows if they fitted the cache.
        self._kept: dict[tuple[Split, int], tuple[Array, Dataset | None]] = {}
        # By shard, then by (epoch, first step): where each step's rows start, and the rows.
        self._windows: dict[int, dict[tuple[int, int], tuple[Array, Future[Rows]]]] = {}

    def own(self, shards: Collection[int]) -> None:
        self._own = shards
        self._kept = {
            (split, shard): (numbers, data)
            for (split, shard), (numbers, data) in self._kept.items()
            if shard in shards and data
        }
        self._windows = {shard: each for shard, each in self._windows.items() if shard in shards}

    def batches(self, epoch: int, step: int, dealt: Mapping[int, Array]) -> list[Rows]:
        return [self._batch(epoch, step, shard, rows) for shard, rows in dealt.items()]

    def _batch(self, epoch: int, step: int, shard: int, rows: Array) -> Rows:
        if shard not in self._own:
            return self._fetch(Split.TRAIN, rows)
        numbers, data = self._keep(Split.TRAIN, shard)
        if data:
            return data.take(numbers.searchsorted(rows))
        first = step - step % self._window_steps
        held = self._windows.get(shard, {})
        wanted = [(epoch, first), (epoch, first + self._window_steps)]
        self._windows[shard] = held = {
            key: held.get(key) or self._start_window(*key, shard)
            for key in wanted
            if key[1] < self._plan.geometry.steps_per_epoch
        }
        starts, arriving = held[epoch, first]
        return arriving.result()[starts[step - first] : starts[step - first + 1]]

    def block(self, split: Split, shard: int, rows: Array) -> Rows:
        if shard in self._own:
            numbers, data = self._keep(split, shard)
            if data:
                return take_ascending(data, numbers.searchsorted(rows))
        return self._fetch(split, rows)

    def _keep(self, split: Split, shard: int) -> tuple[Array, Dataset | None]:
        if split is Split.TRAIN and not self._order.keeps_shards:
            return np.empty(0), None
        if (split, shard) not in self._kept:
            numbers = (
                np.sort(self._order.home(shard))
                if split is Split.TRAIN
                else scored_rows_of(self._plan.scored_rows[split], self._plan.spec.shards, shard)
            )
            key, size = f"{self._job}-{split}-{shard}", int(len(numbers) * self._row_bytes[split])
            data = self._cache.open(
                key, size, self._width, lambda: self._downloader.rows(split, numbers, self._width)
            )
            self._kept[split, shard] = numbers, data
        return self._kept[split, shard]

    def _start_window(self, epoch: int, first: int, shard: int) -> tuple[Array, Future[Rows]]:
        last = min(first + self._window_steps, self._plan.geometry.steps_per_epoch)
        rows, starts = self._order.run_of_rows(epoch, range(first, last), shard)
        return starts, self._fetcher.submit(self._fetch, Split.TRAIN, rows)

    def _fetch(self, split: Split, numbers: Array) -> Rows:
        return concatenate(list(self._downloader.rows(split, numbers, self._width)))
