"""Checks that an output is the kind of thing that will be written, on a disk or in a store.

A store lets an object and a folder share a name, and one then hides the other.
"""

from contextlib import suppress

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
