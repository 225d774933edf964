"""Local folders that stand for an output in a store while a run or a study writes to it."""

import hashlib
import os
import shutil
import stat
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from croupier.base.locks import locked
from croupier.base.scratch import scratch_folder
from croupier.base.stores.addresses import Address, Location
from croupier.base.stores.downloads import download
from croupier.base.stores.outputs import check_folder_output
from croupier.base.stores.uploads import check_writable, finish_publishing, publish
from croupier.errors import CroupierError, InputError, StorageError

_LOCK = ".lock"


@contextmanager
def working_folder(out: Location) -> Iterator[Path]:
    """Where a run keeps its checkpoints: in `out`, or in a local folder that stands for that address.

    The same address gives the same folder, which stays unless it is left empty.
    """
    if isinstance(out, Path):
        yield out
        return
    digest = hashlib.sha256(f"{os.getuid()} {out.with_options}".encode()).hexdigest()
    folder = Path(tempfile.gettempdir()) / f"croupier-out-{digest[:16]}"
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()  # its name can be foreseen, and anyone may write beside it
    if status.st_uid != os.getuid() or not stat.S_ISDIR(status.st_mode):
        raise InputError(f"{folder} is not a folder of yours. Set TMPDIR to another place")
    with locked(folder / _LOCK, f"another run is writing to {out}"):
        try:
            yield folder
        finally:
            if [each.name for each in folder.iterdir()] == [_LOCK]:
                shutil.rmtree(folder)


@contextmanager
def mirrored(out: Location, names: Collection[str]) -> Iterator[Path]:
    """A local folder with the files and folders `names` of `out`.

    At the end, `out` gets all changes but those to hidden files. After a failure the local folder
    stays, and the next call goes on with it.
    """
    check_folder_output(out)
    with working_folder(out) as folder:
        if isinstance(out, Path):
            yield folder
            return
        finish_publishing(out)
        check_writable(out)
        stored = _objects_by_name(out, names)
        fetched = _fetch_missing(stored, folder)
        try:
            yield folder
        except InputError as error:
            raise type(error)(str(error).replace(str(folder), str(out))) from None
        finally:
            # What is just as it came need not be kept, or sent back.
            unchanged = {name for name in fetched if _is_unchanged(folder / name, fetched[name])}
            for name in unchanged:
                (folder / name).unlink()
        _upload_and_empty(folder, out, stored.keys() - unchanged)


def _objects_by_name(out: Address, names: Collection[str]) -> dict[str, Address]:
    tops = [each for each in out.iterdir() if each.name in names]
    objects = [x for top in tops for x in (top.objects() if top.size is None else [top])]
    return {str(x.key.relative_to(out.key)): x for x in objects if ".." not in x.parts}


def _fetch_missing(stored: Mapping[str, Address], folder: Path) -> dict[str, os.stat_result]:
    wanted = {name: x for name, x in stored.items() if not (folder / name).exists()}
    with scratch_folder() as scratch:  # so that no file is left half fetched
        download({each: scratch / name for name, each in wanted.items()}, scratch)
        for name in wanted:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (scratch / name).replace(folder / name)
    return {name: (folder / name).stat() for name in wanted}


def _upload_and_empty(folder: Path, out: Address, outdated: set[str]) -> None:
    """Those of the `outdated` objects that no file replaces are deleted."""
    files = (each.relative_to(folder) for each in folder.rglob("*") if each.is_file())
    changed = sorted(str(each) for each in files if not each.parts[0].startswith("."))
    try:
        publish(folder, changed, out, outdated - set(changed))
    except CroupierError as error:
        raise StorageError(f"{error}. The files are kept in {folder}") from None
    for each in folder.iterdir():
        if each.is_dir():
            shutil.rmtree(each)
        elif each.name != _LOCK:
            each.unlink()


def _is_unchanged(path: Path, before: os.stat_result) -> bool:
    with suppress(FileNotFoundError):
        now = path.stat()
        return (now.st_ino, now.st_mtime_ns) == (before.st_ino, before.st_mtime_ns)
    return False
