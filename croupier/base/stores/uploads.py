"""Puts files into a store so that a failure at any moment loses nothing.

Arrow completes an upload when its stream closes, even after an error, so a stump could replace a good
object. Files therefore go to a hidden folder first. A manifest there says that all have arrived, and
only then does the store copy each into place. Whoever finds a manifest can finish that.
"""

import json
import re
import secrets
import shutil
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from croupier.base.formats import check_format
from croupier.base.scratch import scratch_folder
from croupier.base.stores.addresses import Address, Location
from croupier.base.stores.buckets import in_parallel
from croupier.base.stores.downloads import RANGE_BYTES, reading
from croupier.base.stores.outputs import check_file_output, make_output_folder
from croupier.errors import CroupierError, StorageError

LARGEST_COPY_BYTES = 5 << 30  # S3's limit
_STAGED = re.compile(r"\.saving-(\d+)-[0-9a-f]+")  # with the time when it was begun
_MANIFEST, _FORMAT = ".manifest.json", 1
_ABANDONED_AFTER_S = 24 * 3600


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


def check_writable(out: Location) -> None:
    """So that wrong rights are found before the work and not after. A local folder is made."""
    if isinstance(out, Path):
        make_output_folder(out)
        return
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
        _copy_into_place(staging)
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
                _copy_into_place(staging)
            elif time.time() - int(begun[1]) > _ABANDONED_AFTER_S:
                _delete(staging)


def _copy_into_place(staging: Address) -> None:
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
    check_file_output(file)
    if isinstance(file, Path):
        yield file
        return
    with scratch_folder() as folder:
        yield folder / file.name
        publish(folder, [file.name], file.parent)
