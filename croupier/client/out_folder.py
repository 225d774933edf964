"""Keeps `--out` from destroying anything: a model, the training data, or a file of the user's.

A new result is written whole into a hidden folder, and then moved into place. At every moment the
files in `--out` belong to one model, and a folder that had a model has one. Object storage has no
renaming, so there the files are replaced one by one, with the model last.
"""

import json
import logging
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from croupier.base import stores
from croupier.base.locks import locked
from croupier.base.scratch import scratch_folder
from croupier.base.stores import Address, Location
from croupier.base.tensorfile import read_bundle, sync
from croupier.errors import InputError, StorageError
from croupier.inference.modelfile import MODEL
from croupier.training.folder import STATE, STATE_KIND

JOB, METRICS, ORDER, CURVES = "job.json", "metrics.csv", "order.csv", "curves.png"
EXPLANATION = "explanation.png"
_OTHER_FILES = (JOB, METRICS, CURVES, STATE)
_PENDING, _LOCK = ".saving", "lock"

log = logging.getLogger(__name__)


def _written_by_job(out: Location) -> tuple[str, ...]:
    """The files besides the model that a job wrote here, going by its job.json."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        job = json.loads((out / JOB).read_bytes())
        if "weights_sha256" in job:
            return (*_OTHER_FILES, ORDER) if job["spec"]["record_order"] else _OTHER_FILES
    return ()


def trained_on(out: Location) -> str | None:
    """The id of the data set that the folder's model was trained on. None if it has no model."""
    if not (out / STATE).exists():
        return "" if (out / MODEL).exists() else None
    with stores.reading(out / STATE) as state:
        return str(read_bundle(state, STATE_KIND).facts["plan"]["dataset"])


def check_out_folder(
    out: Location, overwrite: bool, record_order: bool = False, inputs: Iterable[object] = ()
) -> None:
    stores.check_folder_output(out)
    finish_saving(out)
    names = {MODEL, *_OTHER_FILES, ORDER} if record_order else {MODEL, *_OTHER_FILES}
    ours = set(_written_by_job(out))
    for source in (stores.location(each).resolve() for each in inputs if stores.is_name(each)):
        if source.parent == out.resolve() and source.name in names | ours:
            raise InputError(f"--out would replace the data file {source}. Choose another folder")
        if source in (out.resolve(), *out.resolve().parents) and source.is_dir():
            raise InputError(f"--out lies inside the data folder {source}. Choose another folder")
    if (out / MODEL).exists() and not overwrite:
        raise InputError(f"{out} already holds a model. Choose another --out, or pass --overwrite")
    for path in (out / name for name in sorted(names - ours)):
        if path.exists() and not overwrite:
            raise InputError(f"{path} exists. Choose another --out, or pass --overwrite")
    for path in (out / name for name in sorted(names)):
        if path.is_dir():
            raise InputError(f"{path} is a folder. Move it, or choose another --out")
    stores.check_writable(out)


@contextmanager
def replacing_result(out: Location) -> Iterator[Path]:
    """Gives a folder for a model and its other files, which then replace the result in `out`."""
    with _uploading(out) if isinstance(out, Address) else _staging(out) as staged:
        yield staged
    beside: list[Location] = [*out.iterdir()]
    for path in beside:
        if path.suffix == ".onnx":
            log.warning("%s was exported from the model before this one. Export again", path)
        elif path.name == EXPLANATION:
            log.warning("%s is of the model before this one. Explain again", path)


@contextmanager
def _uploading(out: Address) -> Iterator[Path]:
    with scratch_folder() as staged:
        yield staged
        names = [name for name in (*_OTHER_FILES, ORDER, MODEL) if (staged / name).exists()]
        stale = {STATE, *_written_by_job(out)} - set(names)
        stores.publish(staged, names, out, sorted(stale))


@contextmanager
def _staging(out: Path) -> Iterator[Path]:
    try:
        with scratch_folder(out) as scratch:
            (staged := scratch / "result").mkdir()
            yield staged
            staged.rename(out / _PENDING)  # from here on, the new result is safe
            sync(out)
    except OSError as error:
        raise StorageError(f"cannot write to {out}: {error}") from error
    finally:
        finish_saving(out)


def finish_saving(out: Location) -> None:
    """Moves a whole new result into place, if one waits. It completes a move that was killed."""
    if isinstance(out, Address):
        stores.finish_publishing(out)
        return
    pending = out / _PENDING
    if not os.path.isdir(pending):  # noqa: PTH112, since Path.is_dir raises on a closed folder
        return
    try:
        # If the folder vanishes, another process has done the work.
        with suppress(FileNotFoundError), locked(pending / _LOCK):
            _rename_into_place(pending, out)
            shutil.rmtree(pending, ignore_errors=True)
    except OSError as error:
        raise StorageError(f"cannot move the result in {pending} to {out}: {error}") from error


def _rename_into_place(pending: Path, out: Path) -> None:
    # job.json says which files are ours, so it is the last to go and the first to come.
    names = [name for name in (*_OTHER_FILES, ORDER) if (pending / name).exists()]
    if (pending / MODEL).exists():
        for name in sorted({STATE, *names, *_written_by_job(out)}, key=lambda name: name == JOB):
            (out / name).unlink(missing_ok=True)
        sync(out)
        (pending / MODEL).replace(out / MODEL)
        (pending / MODEL).unlink(missing_ok=True)  # which stays if both were links to one file
        sync(out)
    for name in names:
        (pending / name).replace(out / name)
    sync(out)
