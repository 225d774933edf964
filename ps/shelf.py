"""Uploaded data sets and attachments, each under the hash of its content."""

import logging
import re
import secrets
import shutil
import tempfile
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from croupier.data.dataset import Dataset
from croupier.errors import NotFoundError
from croupier.tensorfile import sync

# How long a data set counts as sound after it was read through, if no file of it is written to.
_TRUSTED_FOR_S = 3600.0
# What opening a damaged data set raises.
DAMAGE = (FileNotFoundError, ValueError, KeyError, TypeError, AttributeError)

log = logging.getLogger(__name__)


def _last_written(folder: Path) -> dict[str, int]:
    return {path.name: path.stat().st_mtime_ns for path in folder.iterdir()}


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink()


class Shelf:
    def __init__(self, state_dir: Path) -> None:
        self._datasets, self._attachments = state_dir / "datasets", state_dir / "attachments"
        # Whatever is here is half written or half deleted, and belongs to nobody after a restart.
        self._transit = state_dir / "transit"
        shutil.rmtree(self._transit, ignore_errors=True)
        for folder in (self._datasets, self._attachments, self._transit):
            folder.mkdir(exist_ok=True)
        self._checked: dict[Path, tuple[dict[str, int], float]] = {}

    @contextmanager
    def workspace(self) -> Iterator[Path]:
        folder = self.new_workspace()
        try:
            yield folder
        finally:
            remove(folder)

    def new_workspace(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._transit))

    def free_bytes(self) -> int:
        return shutil.disk_usage(self._transit).free

    def keep_dataset(self, data: Dataset) -> None:
        with suppress(NotFoundError):
            self.dataset(data.id)
            return
        for path in (*data.folder.iterdir(), data.folder):
            sync(path)
        target = self._datasets / data.id
        try:
            data.folder.rename(target)
        except OSError:
            if not target.exists():  # or else another upload got there first
                raise
        sync(self._datasets)
        self._checked[target] = _last_written(target), time.monotonic()

    def keep_attachment(self, path: Path, digest: str) -> None:
        sync(path)
        path.replace(self._attachments / digest)
        sync(self._attachments)

    def _find(self, folder: Path, what: str, identifier: str) -> Path:
        if not (re.fullmatch("[0-9a-f]{64}", identifier) and (folder / identifier).exists()):
            raise NotFoundError(f"the master holds no {what} {identifier[:80]!r}")
        (folder / identifier).touch()
        return folder / identifier

    def dataset_folder(self, identifier: str) -> Path:
        """Counts as a use."""
        return self._find(self._datasets, "data set", identifier)

    def dataset(self, identifier: str) -> Dataset:
        """May read all of it. A damaged one is removed, so that the next client sends it again."""
        folder = self.dataset_folder(identifier)
        written = _last_written(folder)
        written_then, checked_at = self._checked.get(folder, ({}, 0.0))
        with suppress(*DAMAGE):
            data = Dataset(folder)
            if written == written_then and time.monotonic() - checked_at < _TRUSTED_FOR_S:
                return data
            if data.content_id() == data.id == identifier:
                self._checked[folder] = written, time.monotonic()
                return data
        with suppress(FileNotFoundError):
            if _last_written(folder) == written:  # or else it has been replaced meanwhile
                log.warning("The data set %s is damaged, and is removed", identifier)
                remove(self.discard(folder))
        raise NotFoundError(f"the master's copy of the data set {identifier} was damaged")

    def attachment(self, identifier: str) -> Path:
        return self._find(self._attachments, "attachment", identifier)

    def dataset_folders(self) -> list[Path]:
        return sorted(self._datasets.iterdir())

    def discard(self, path: Path) -> Path:
        """Takes it off the shelf at once, on a full disk too. The caller may `remove` it at leisure."""
        self._checked.pop(path, None)
        return path.rename(self._transit / secrets.token_hex(8))

    def stale(self, needed: Collection[str], age_s: float) -> list[Path]:
        """What no job needs, and nothing has used for that long."""
        found = []
        for path in (*self._datasets.iterdir(), *self._attachments.iterdir()):
            if path.name in needed:
                path.touch()
            elif time.time() - path.stat().st_mtime > age_s:
                found.append(path)
        return found
