"""Copies objects to this machine, whole and unmixed, or not at all.

Data is read several times, and a store charges a round trip for each look. So it is fetched once,
in many ranges at a time, and a broken connection costs only the range that it carried.
"""

import shutil
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Literal

from croupier.base import wording
from croupier.base.scratch import scratch_folder
from croupier.base.stores.addresses import Address, Location
from croupier.base.stores.buckets import in_parallel
from croupier.errors import CroupierError, DiskError, InputError, StorageError

RANGE_BYTES = 8 << 20


def download(targets: Mapping[Address, Path], folder: Path) -> None:
    """Each address has its size, and each path lies in `folder`."""
    needed, free = sum(each.size or 0 for each in targets), shutil.disk_usage(folder).free
    remedy = "Set TMPDIR to a folder on a larger disk"
    if needed > free:
        sizes = f"takes {wording.size(needed)}, and {folder.parent} has {wording.size(free)} free"
        raise DiskError(f"the download {sizes}. {remedy}")
    versions: dict[Address, set[object]] = {each: set() for each in targets}

    def fetch(piece: tuple[Address, int]) -> None:
        address, start = piece
        version, data = _read_range(address, start, min(RANGE_BYTES, (address.size or 0) - start))
        versions[address].add(version)
        with targets[address].open("r+b") as file:
            file.seek(start)
            file.write(data)

    def check(address: Address) -> None:
        if versions[address] != {_read_range(address, 0, 0)[0]}:
            raise _changed(address)

    try:
        for path in targets.values():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(b"")
        in_parallel(fetch, ((x, at) for x in targets for at in range(0, x.size or 1, RANGE_BYTES)))
    except OSError as error:
        raise DiskError(f"cannot download into {folder}: {error.strerror}. {remedy}") from None
    in_parallel(check, targets)


def _read_range(address: Address, start: int, count: int) -> tuple[object, bytes]:
    """The object's version as it was opened, and the bytes."""

    def read(files: Any) -> tuple[object, bytes | None]:
        with files.open_input_file(address.in_arrow) as file:
            if file.size() != address.size:
                return None, None
            data = file.read_at(count, start) if count else b""
            if len(data) != count:
                raise OSError(f"got {len(data):,} of {count:,} bytes")
            facts = file.metadata()
            return (facts.get("ETag"), facts.get("generation")), data

    version, data = address.bucket.call(address, read)
    if data is None:
        raise _changed(address)
    return version, data


def _changed(address: Address) -> StorageError:
    return StorageError(f"{address} was replaced while it was being read. Repeat the command")


class Downloads:
    """A temporary folder that lasts for as long as anything refers to it, or to a file in it."""

    def __init__(self) -> None:
        stack = ExitStack()
        self.folder = stack.enter_context(scratch_folder())
        weakref.finalize(self, stack.close)

    def fetch(self, objects: Sequence[Address]) -> tuple["Download", ...]:
        # By number, since a key need not be a name that this disk allows.
        paths = {each: self.folder / str(number) for number, each in enumerate(objects)}
        download(paths, self.folder)
        return tuple(Download(each, paths[each], self) for each in objects)


@dataclass(frozen=True)
class Download:
    """Opens as the local copy, and is named as the object."""

    address: Address
    _copy: Path
    _owner: Downloads  # which keeps the copy

    def __str__(self) -> str:
        return str(self.address)

    def __fspath__(self) -> str:
        return str(self._copy)

    def open(self, mode: Literal["rb"]) -> IO[bytes]:
        return self._copy.open(mode)

    @property
    def name(self) -> str:
        return self.address.name

    @property
    def suffix(self) -> str:
        return self.address.suffix

    @property
    def suffixes(self) -> list[str]:
        return self.address.key.suffixes

    @property
    def parts(self) -> tuple[str, ...]:
        return self.address.parts


@contextmanager
def reading(file: Location) -> Iterator[Path]:
    """The file on this machine. An error about a copy names the object."""
    if isinstance(file, Path):
        yield file
        return
    if not (found := file.as_object()):
        raise InputError(f"{file}: no such object")
    with scratch_folder() as folder:
        download({found: (copy := folder / "object")}, folder)
        try:
            yield copy
        except CroupierError as error:
            raise type(error)(str(error).replace(str(copy), str(file))) from None
