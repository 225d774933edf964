"""Puts files into a store so that a failure at any moment loses nothing.

Arrow completes an upload when its stream closes, even after an error, so a stump could replace a good
object. Files therefore go to a hidden folder first. A manifest there says that all have arrived, and
only then does the store copy each into place. Whoever finds a manifest can finish that.
"""

import hashlib
import json
import os
import re
import secrets
import shutil
import stat
import tempfile
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from croupier.base.formats import check_format
from croupier.base.locks import locked
from croupier.base.scratch import scratch_folder
from croupier.base.stores.addresses import Address, Location
from croupier.base.stores.buckets import in_parallel
from croupier.base.stores.downloads import RANGE_BYTES, download, reading
from croupier.errors import CroupierError, InputError, StorageError

LARGEST_COPY_BYTES = 5 << 30  # S3's limit
_STAGED = re.compile(r"\.saving-(\d+)-[0-9a-f]+")  # with the time when it was begun
_MANIFEST, _FORMAT = ".manifest.json", 1
_ABANDONED_AFTER_S = 24 * 3600
_LOCK = ".lock"


def _new_staging(out: Address) -> Address:
    return out / f".saving-{int(time.time())}-{secrets.token_hex(4)}"


def _upload(path: Path, target: Address) -> None:
    def send(files: Any) -> None:
        with (
            path.open("rb") as source,
            files.open_output_stream(target.in_arrow, compression=None) as sink,
        ):
            shutil.copyfileobj(source, sink, RANGE_BYTES)
        if files.get_file_info(target.in_arrow).size != path.stat().st_size:
            raise OSError("the upload was cut short")

    target.bucket.call(target, send)


def _delete(target: Address) -> None:
    def delete(files: Any) -> None:
        # Asked anew at each try, since the answer to a deletion may be what was lost.
        kind = files.get_file_info(target.in_arrow).type.name
        with suppress(FileNotFoundError):  # also from GCS, if a folder has no object of its own
            if kind == "File":
                files.delete_file(target.in_arrow)
            elif kind == "Directory":
                files.delete_dir(target.in_arrow)

    target.bucket.call(target, delete)


def _copy(source: Address, target: Address) -> None:
    if (source.size or 0) > LARGEST_COPY_BYTES:
        with reading(source) as path:
            _upload(path, target)
    else:
        target.bucket.call(target, lambda files: files.copy_file(source.in_arrow, target.in_arrow))


def check_writable(out: Address) -> None:
    """By trying it, so that wrong credentials are found before the work and not after."""
    probe = (staging := _new_staging(out)) / "probe"
    out.bucket.call(out, lambda files: files.open_output_stream(probe.in_arrow).close())
    _delete(staging)


def publish(folder: Path, names: Sequence[str], out: Address, stale: Collection[str] = ()) -> None:
    """The files `names` of `folder` replace those in `out`, in that order, after `stale` are deleted."""
    finish_publishing(out)
    staging = _new_staging(out)
    try:
        in_parallel(lambda name: _upload(folder / name, staging / name), names)
    except CroupierError as error:
        raise StorageError(f"cannot upload to {out}, which is unchanged: {error}") from None
    try:
        with scratch_folder() as scratch:
            manifest = {"format": _FORMAT, "names": list(names), "stale": list(stale)}
            (scratch / _MANIFEST).write_text(json.dumps(manifest))
            _upload(scratch / _MANIFEST, staging / _MANIFEST)
        _move_into_place(staging)
    except CroupierError as error:
        raise StorageError(
            f"the new files are in {staging}, but not all are in place: {error}"
        ) from None


def finish_publishing(out: Address) -> None:
    """Completes what a failure left half in place, and deletes uploads that were given up."""
    for staging in sorted(out.iterdir(), key=str):
        if begun := _STAGED.fullmatch(staging.name):
            manifest = (staging / _MANIFEST).as_object()
            if manifest and manifest.size:
                _move_into_place(staging)
            elif time.time() - int(begun[1]) > _ABANDONED_AFTER_S:
                _delete(staging)


def _move_into_place(staging: Address) -> None:
    """Only ever copies, so that it can be repeated, and two processes can both be at it."""
    out, listed = staging.parent, {each: each for each in staging.objects()}
    text = (staging / _MANIFEST).read_bytes()
    try:
        manifest = json.loads(text)
        check_format(manifest["format"], _FORMAT, staging)
        moves = [(listed[staging / name], out / name) for name in manifest["names"]]
        stale = [out / name for name in manifest["stale"]]
    except (ValueError, KeyError, TypeError):
        raise StorageError(f"{staging} is damaged. Delete it") from None
    for target in stale:
        _delete(target)
    for source, target in moves:
        _copy(source, target)
    _delete(staging / _MANIFEST)
    with suppress(CroupierError):  # all is in place, and a later upload sweeps up
        _delete(staging)


@contextmanager
def writing(file: Location) -> Iterator[Path]:
    """Where to write it on this machine. For a file that is quick to make again."""
    if isinstance(file, Path):
        yield file
        return
    with scratch_folder() as folder:
        yield folder / file.name
        publish(folder, [file.name], file.parent)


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
    with working_folder(out) as folder:
        if isinstance(out, Path):
            yield folder
            return
        finish_publishing(out)
        check_writable(out)
        tops = [each for each in out.iterdir() if each.name in names]
        objects = [x for top in tops for x in (top.objects() if top.size is None else [top])]
        stored = {str(x.key.relative_to(out.key)): x for x in objects if ".." not in x.parts}
        with scratch_folder() as scratch:  # so that no file is left half fetched
            wanted = {name: x for name, x in stored.items() if not (folder / name).exists()}
            download({each: scratch / name for name, each in wanted.items()}, scratch)
            for name in wanted:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (scratch / name).replace(folder / name)
        fetched = {name: (folder / name).stat() for name in wanted}
        try:
            yield folder
        except InputError as error:
            raise type(error)(str(error).replace(str(folder), str(out))) from None
        finally:
            # What is just as it came need not be kept, or sent back.
            unchanged = {name for name in fetched if _is_unchanged(folder / name, fetched[name])}
            for name in unchanged:
                (folder / name).unlink()
        files = (each.relative_to(folder) for each in folder.rglob("*") if each.is_file())
        changed = sorted(str(each) for each in files if not each.parts[0].startswith("."))
        try:
            publish(folder, changed, out, stored.keys() - {*changed, *unchanged})
        except CroupierError as error:
            raise StorageError(f"{error}. The files are kept in {folder}") from None
        for each in folder.iterdir():
            if each.name != _LOCK:
                shutil.rmtree(each) if each.is_dir() else each.unlink()


def _is_unchanged(path: Path, before: os.stat_result) -> bool:
    with suppress(FileNotFoundError):
        now = path.stat()
        return (now.st_ino, now.st_mtime_ns) == (before.st_ino, before.st_mtime_ns)
    return False
