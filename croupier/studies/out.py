"""A study's `--out`, which may be in object storage."""

from contextlib import AbstractContextManager
from pathlib import Path

from croupier.base.stores import Location, mirrored

# What a study reads of an earlier one, or looks for so as not to replace a stranger's.
_READ = ("runs", "report.html", "figures", "results.csv", "trials.csv")


def study_folder(out: Location) -> AbstractContextManager[Path]:
    """Where on this machine to run the study. `out` has all of it at the end."""
    return mirrored(out, _READ)
