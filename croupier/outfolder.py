"""Keeps `--out` from destroying anything: a model, the training data, or a file of the user's."""

import json
import logging
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from croupier.errors import InputError
from croupier.jobfolder import MODEL, STATE

JOB, METRICS, ORDER, CURVES = "job.json", "metrics.csv", "order.csv", "curves.png"
_COMPANIONS = (JOB, METRICS, CURVES, STATE)

log = logging.getLogger(__name__)


def _ours(out: Path) -> tuple[str, ...]:
    """The files besides the model that a job wrote here, going by its job.json."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        job = json.loads((out / JOB).read_bytes())
        if "weights_sha256" in job:
            return (*_COMPANIONS, ORDER) if job["spec"]["record_order"] else _COMPANIONS
    return ()


def check_out_folder(
    out: Path, overwrite: bool, record_order: bool = False, inputs: Iterable[object] = ()
) -> None:
    names, ours = {MODEL, *_COMPANIONS, *[ORDER] * record_order}, set(_ours(out))
    for source in (Path(each).resolve() for each in inputs if isinstance(each, str | os.PathLike)):
        if source.parent == out.resolve() and source.name in names | ours:
            raise InputError(f"--out would replace the data file {source}. Choose another folder")
        if source.is_dir() and out.resolve().is_relative_to(source):
            raise InputError(f"--out lies inside the data folder {source}. Choose another folder")
    if (out / MODEL).exists() and not overwrite:
        raise InputError(f"{out} already holds a model. Choose another --out, or pass --overwrite")
    for path in (out / name for name in sorted(names - ours)):
        if path.exists() and not overwrite:
            raise InputError(f"{path} exists. Choose another --out, or pass --overwrite")
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"--out: cannot make the folder {out}: {error.strerror}") from None
    if not os.access(out, os.W_OK):
        raise InputError(f"--out: cannot write to {out}")


def clear_out_folder(out: Path, keep: Iterable[str] = ()) -> None:
    """Removes the files that describe a model which is being replaced."""
    for name in set(_ours(out)) - set(keep):
        (out / name).unlink(missing_ok=True)
    for export in out.glob("*.onnx"):
        log.warning("%s was exported from the model before this one. Export again", export)
