"""Shuffled epochs over more rows than memory holds, with the disk read and written only in long runs.

An epoch is cut into windows of steps, whose rows fit in memory. One sweep over the data set copies each
row to its window's part of a temporary file. Each window is then read back while the one before it is used.
"""

import os
import shutil
import tempfile
from collections.abc import Generator, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager

import numpy as np

from croupier.base.arrays import Array
from croupier.base.memory import room_for_files
from croupier.base.threads import read_ahead
from croupier.data.dataset import CheckedRows, Dataset
from croupier.data.rows import Csr, Features, Rows, offsets_of
from croupier.data.source import WholeData
from croupier.data.splits import Split
from croupier.data.trimming import TrimmedCsr
from croupier.orders import Order

# Two windows are held at a time, and the sweep needs room in the page cache.
_WINDOWS_IN_MEMORY, _LARGEST_WINDOW_BYTES = 6, 4 << 30
_CACHED_RUN_BYTES = 1 << 17  # what the system reads at least, wherever a row is asked for


def outgrows_memory(train: Dataset) -> bool:
    return train.stored_bytes > room_for_files()


@contextmanager
def local_source(data: Mapping[Split, Dataset], order: Order) -> Iterator[WholeData]:
    """The fastest for a process that takes all the steps. The rows are the same from either."""
    train = data[Split.TRAIN]
    if outgrows_memory(train) and shutil.disk_usage(train.folder).free > 1.5 * train.stored_bytes:
        window_bytes = min(room_for_files() // _WINDOWS_IN_MEMORY, _LARGEST_WINDOW_BYTES)
        with closing(ExternalShuffle(data, order, window_bytes)) as source:
            yield source
    else:
        yield WholeData(data)


class ExternalShuffle(WholeData):
    def __init__(self, data: Mapping[Split, Dataset], order: Order, window_bytes: int) -> None:
        super().__init__(data)
        self.whole, self._order = None, order
        row_bytes = self._train.stored_bytes / len(self._train)
        self._window_steps = max(int(window_bytes / row_bytes / order.geometry.step_rows), 1)
        self._window_rows = self._window_steps * order.geometry.step_rows
        self._run_rows = max(int(_CACHED_RUN_BYTES / row_bytes), 1)
        self._file = tempfile.TemporaryFile(dir=self._train.folder)  # noqa: SIM115
        self._reader = ThreadPoolExecutor(1)
        self._epoch = -1
        # By window: its rows' numbers, ascending, and for each of its arrays the (start, size) of its parts.
        self._numbers: list[Array] = []
        self._extents: list[dict[str, list[tuple[int, int]]]] = []
        self._windows: dict[int, Future[CheckedRows]] = {}

    def close(self) -> None:
        self._reader.shutdown()
        self._windows, self._numbers = {}, []
        self._file.close()

    def take(self, epoch: int, step: int, numbers: Array) -> Rows:
        if epoch != self._epoch:
            self._begin(epoch)
        if not self._extents:
            return self._train.take(numbers)
        now = step // self._window_steps
        self._windows = {at: each for at, each in self._windows.items() if at in (now, now + 1)}
        for at in range(now, min(now + 2, len(self._numbers))):
            if at not in self._windows:
                self._windows[at] = self._reader.submit(self._read, at)
        places = self._numbers[now].searchsorted(numbers).astype(np.uint32)
        assert (self._numbers[now][places] == numbers).all(), "these are not that step's rows"
        return self._windows[now].result().take(places)

    def _begin(self, epoch: int) -> None:
        self._reader.submit(int).result()  # so that no read of the last epoch is under way
        self._epoch, self._windows, self._extents = epoch, {}, []
        self._numbers = [self._rows_of(epoch, each) for each in self._steps_by_window()]
        runs = 1 + np.count_nonzero(np.diff(self._numbers[0] // self._run_rows))
        if (
            runs * self._run_rows > 2 * self._window_rows
        ):  # or the order reads in long runs by itself
            self._sweep()

    def _steps_by_window(self) -> list[range]:
        steps, size = range(self._order.geometry.steps_per_epoch), self._window_steps
        return [steps[first : first + size] for first in steps[::size]]

    def _rows_of(self, epoch: int, steps: range) -> Array:
        shards = range(self._order.geometry.shards)
        return np.sort(
            np.concatenate([self._order.run_of_rows(epoch, steps, m)[0] for m in shards])
        )

    def _sweep(self) -> None:
        train, size = self._train, max(self._window_rows // 2, 1)
        self._file.seek(0)
        self._extents = [{} for _ in self._numbers]

        def cached_spans() -> Generator[int, None, None]:
            for start in range(0, len(train), size):
                # Read in order, it enters the page cache quickly.
                train.take(slice(start, start + size))
                yield start

        for start in read_ahead(cached_spans()):
            span = np.array([start, min(start + size, len(train))], np.uint32)
            for numbers, extents in zip(self._numbers, self._extents, strict=True):
                own = numbers[slice(*numbers.searchsorted(span))]
                for name, array in _arrays(train.take(own), train.checksums[own]).items():
                    extents.setdefault(name, []).append((self._file.tell(), array.nbytes))
                    self._file.write(array.reshape(-1).data)
        self._file.flush()

    def _read(self, window: int) -> CheckedRows:
        train, arrays = self._train, {}
        for name, like in _arrays(train.rows[:1], train.checksums).items():
            extents, end = self._extents[window][name], 0
            whole = np.empty(sum(size for _, size in extents), np.uint8)
            for start, size in extents:  # a short read shows in the checksums
                os.preadv(self._file.fileno(), [whole[end : (end := end + size)].data], start)
            arrays[name] = whole.view(like.dtype).reshape(-1, *like.shape[1:])
        features: Features
        if "dense" in arrays:
            features = arrays["dense"]
        else:
            indptr, valptr = offsets_of(arrays["lengths"]), offsets_of(arrays["kept_lengths"])
            width = train.description.features
            features = TrimmedCsr(indptr, arrays["indices"], valptr, arrays["kept"], width)
        rows = Rows(features, arrays["labels"], arrays.get("weights"))
        return CheckedRows(rows, arrays["checksums"], train.folder)


def _arrays(rows: Rows, checksums: Array) -> dict[str, Array]:
    """In a form whose parts can be joined end to end."""
    features, arrays = rows.features, {"labels": rows.labels, "checksums": checksums}
    if rows.weights is not None:
        arrays["weights"] = rows.weights
    if not isinstance(features, Csr):
        return arrays | {"dense": features}
    trimmed = TrimmedCsr.of(features)
    lengths = {"lengths": np.diff(trimmed.indptr), "kept_lengths": np.diff(trimmed.valptr)}
    return arrays | lengths | {"indices": trimmed.indices, "kept": trimmed.kept}
