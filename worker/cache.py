"""Rows on the worker's disk, within a bound. What no job is using stays until its room is needed.

All of a worker's processes share the cache, so the folder itself is its only state. An entry is a
data set's folder, named KEY.RANDOM. It is complete if it has its info.json, and in use for as long as
someone holds a lock on the file that gives its size.
"""

import fcntl
import logging
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO

from croupier.base.formats import NewerFormatError
from croupier.base.locks import locked
from croupier.data.dataset import INFO, DamagedRowsError, Dataset, Description
from croupier.data.dataset_writer import DatasetWriter
from croupier.data.rows import Rows

_SIZE = "size"

log = logging.getLogger(__name__)


class RowCache:
    def __init__(self, folder: Path, capacity: int) -> None:
        self.folder = folder
        self.capacity = capacity

    def open(
        self, key: str, size: int, width: int, fetch: Callable[[], Iterable[Rows]]
    ) -> Dataset | None:
        """The rows under `key`, fetched if need be. None if `size` more bytes do not fit."""
        try:
            with locked(self.folder / "lock"):
                if held := self._find(key):
                    return held
                if not self._make_room(size):
                    return None
                entry = Path(tempfile.mkdtemp(prefix=f"{key}.", dir=self.folder))
                lock = _mark_in_use(entry)
                (entry / _SIZE).write_text(str(size))
            return _fill(entry, lock, width, fetch)
        except (OSError, DamagedRowsError) as error:
            log.warning("Cannot cache rows, so they are fetched as needed: %s", error)
            return None

    def discard(self, entry: Path) -> None:
        """Hides an entry, which is deleted once unused. A folder outside the cache is left alone."""
        if entry.parent == self.folder:
            (entry / INFO).unlink(missing_ok=True)

    def _find(self, key: str) -> Dataset | None:
        for info in list(self.folder.glob(f"{key}.*/{INFO}")):
            try:
                data = Dataset(info.parent)
            except (DamagedRowsError, NewerFormatError) as error:
                log.warning("%s. Fetching the rows again", error)
                self.discard(info.parent)
            else:
                info.parent.touch()
                weakref.finalize(data, _mark_in_use(info.parent).close)
                return data
        return None

    def _make_room(self, size: int) -> bool:
        sizes = {path.parent: _size_of(path.parent) for path in self.folder.glob(f"*/{_SIZE}")}
        unused = sorted(filter(_is_unused, sizes), key=lambda entry: entry.stat().st_mtime)
        excess = sum(sizes.values()) + size - self.capacity
        fits = excess <= sum(sizes[entry] for entry in unused)
        for entry in sorted(unused, key=lambda entry: (entry / INFO).exists()):
            if (fits and excess > 0) or not (entry / INFO).exists():
                shutil.rmtree(entry, ignore_errors=True)
                excess -= sizes[entry]
        return fits


def _fill(entry: Path, lock: IO[bytes], width: int, fetch: Callable[[], Iterable[Rows]]) -> Dataset:
    try:
        with DatasetWriter(entry) as writer:
            for rows in fetch():
                writer.append(rows)
            data = writer.finish(Description((width,)))
    except BaseException:
        shutil.rmtree(entry, ignore_errors=True)
        lock.close()
        raise
    weakref.finalize(data, lock.close)
    return data


def _size_of(entry: Path) -> int:
    """The entry's bytes on disk or, while it is being fetched, the bytes reserved for it."""
    reserved = (entry / _SIZE).read_bytes()
    if reserved.isdigit() and not (entry / INFO).exists():
        return int(reserved)
    return sum(path.stat().st_size for path in entry.iterdir())


def _mark_in_use(entry: Path) -> IO[bytes]:
    lock = (entry / _SIZE).open("ab")
    fcntl.flock(lock, fcntl.LOCK_SH)
    return lock


def _is_unused(entry: Path) -> bool:
    with (entry / _SIZE).open("ab") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True
