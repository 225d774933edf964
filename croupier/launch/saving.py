"""Saves a result that took long to make, and keeps it elsewhere if `--out` fails."""

import shutil
import tempfile
from dataclasses import replace

from croupier.base.stores import Location
from croupier.client.result import Result
from croupier.errors import CroupierError


def save_or_keep(result: Result, out: Location, overwrite: bool) -> None:
    try:
        result.save(out, overwrite)
    except (CroupierError, OSError) as error:
        _save_elsewhere(result, error)
        raise


def _save_elsewhere(result: Result, error: Exception) -> None:
    """The temporary folder may be on another disk than --out. `error` gets a note of the place."""
    folder = None
    try:
        folder = tempfile.mkdtemp(prefix="croupier-result-")
        replace(result, plot=None).save(folder)  # a plotter draws only once
    except (CroupierError, OSError):
        if folder:
            shutil.rmtree(folder, ignore_errors=True)
    else:
        error.add_note(f"The result is saved in {folder} instead. Move it to a lasting place.")
