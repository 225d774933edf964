"""Checks that an output is the kind of thing that will be written, on a disk or in a store.

A store lets an object and a folder share a name, and one then hides the other.
"""

import os
from contextlib import suppress
from pathlib import Path

from croupier.base.stores.addresses import Address, Location
from croupier.errors import AccessError, InputError


def check_folder_output(out: Location) -> None:
    if _is_file(out):
        raise InputError(f"--out: {out} is a file, not a folder")
    _check_parents(out)


def check_file_output(out: Location) -> None:
    _check_parents(out)
    if _is_bucket(out) or out.is_dir():
        raise InputError(f"--out: {out} is a folder, not a file")


def check_parent_exists(out: Location) -> None:
    """A store needs no folders."""
    if isinstance(out, Path) and not out.parent.is_dir():
        raise InputError(f"--out: there is no folder {out.parent}")


def make_output_folder(out: Path) -> None:
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"--out: cannot make the folder {out}: {error.strerror}") from None
    if not os.access(out, os.W_OK):
        raise InputError(f"--out: cannot write to {out}")


def _check_parents(out: Location) -> None:
    for parent in out.parents:
        if _is_file(parent):
            raise InputError(f"--out: {out} would lie below {parent}, which is a file")


def _is_bucket(place: Location) -> bool:
    return isinstance(place, Address) and not place.key.parts


def _is_file(place: Location) -> bool:
    # The user's rights may begin further down. If they do not, the writing says so.
    with suppress(AccessError, PermissionError):
        return not _is_bucket(place) and place.is_file()
    return False
