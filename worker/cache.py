"""Rows on the worker's disk, within a bound. What no job is using stays until its room is needed."""

import logging
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from croupier.data.dataset import Dataset, DatasetWriter, Description
from croupier.data.rows import Rows

log = logging.getLogger(__name__)


@dataclass
class _Entry:
    folder: Path
    size: int
    # Alive for as long as a job holds the data set.
    user: Callable[[], Dataset | None]


class RowCache:
    def __init__(self, folder: Path, capacity: int) -> None:
        self.folder = folder
        self.capacity = capacity
        self._entries: dict[str, _Entry] = {}  # least recently opened first
        self._arriving = 0  # bytes promised to fetches under way
        self._lock = threading.Lock()

    def open(
        self, key: str, size: int, width: int, fetch: Callable[[], Iterable[Rows]]
    ) -> Dataset | None:
        """The rows under `key`, fetched if need be. None if `size` more bytes do not fit."""
        with self._lock:
            if entry := self._entries.pop(key, None):
                held = entry.user() or Dataset(entry.folder)
                self._entries[key] = _Entry(entry.folder, entry.size, weakref.ref(held))
                return held
            if not self._make_room(size):
                return None
            folder = Path(tempfile.mkdtemp(dir=self.folder))
            self._arriving += size
        data = None
        try:
            with DatasetWriter(folder) as writer:
                for rows in fetch():
                    writer.append(rows)
                data = writer.finish(Description((width,)))
        except OSError as error:
            log.warning("Cannot cache rows, so they are fetched as needed: %s", error)
        finally:
            with self._lock:
                self._arriving -= size
                if data is None:
                    shutil.rmtree(folder, ignore_errors=True)
                else:
                    key = folder.name if key in self._entries else key  # fetched twice at once
                    self._entries[key] = _Entry(folder, data.rows.nbytes, weakref.ref(data))
        return data

    def _make_room(self, size: int) -> bool:
        unused = [key for key, entry in self._entries.items() if entry.user() is None]
        excess = (
            sum(entry.size for entry in self._entries.values())
            + self._arriving
            + size
            - self.capacity
        )
        if excess > sum(self._entries[key].size for key in unused):
            return False
        for key in unused:
            if excess > 0:
                entry = self._entries.pop(key)
                shutil.rmtree(entry.folder, ignore_errors=True)
                excess -= entry.size
        return True
