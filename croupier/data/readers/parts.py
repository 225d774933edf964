"""Which files a name stands for, on this machine or in object storage, and in which order."""

import glob
import re
import stat
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TypeVar

from croupier.base.stores import Address, Location
from croupier.base.stores.buckets import in_parallel
from croupier.data.readers import files, lakehouse
from croupier.errors import InputError

L = TypeVar("L", Path, Address)

_WILDCARD = re.compile(r"[*?[]")


def named_outright(name: Location, part: Sequence[str]) -> int:
    """How many names at the start of a part's path are just as the user typed them."""
    same = [ours == theirs for ours, theirs in zip(name.parts, part, strict=False)]
    return [*same, False].index(False)


def local_parts(name: str, path: Path) -> tuple[Path, ...]:
    with files.errors_about(name):
        if path.is_file():
            return (path,)
        if name and path.is_dir():
            found = _parts_in(path)
        elif name and path.exists():
            raise InputError(
                f"{name}: not a regular file; data is read more than once, so save it first"
            )
        else:
            matches = [Path(each) for each in glob.glob(str(path), recursive=True)]  # noqa: PTH207
            if not name or not matches:
                raise InputError(f"{name}: no such file or folder")
            matches = [each for each in matches if _has_only_asked_markers(each.parts, path.parts)]
            found = {each for each in matches if _is_part(each) and not _is_marker(each.name)}
            found.update(*(_parts_in(each) for each in matches if each.is_dir()))
        lakehouse.refuse_table_files(name, found)
    return _in_order(name, found)


def stored_parts(address: Address) -> tuple[Address, ...]:
    """Those that `local_parts` would find in a copy of the bucket."""
    if single := address.as_object():
        return (single,)
    root, pattern, listing = address, address.key.parts[:0], address.objects()
    wild = [at for at, name in enumerate(address.key.parts) if _WILDCARD.search(name)]
    if wild and not listing:
        pattern = address.key.parts[wild[0] :]
        root = address.parents[len(pattern) - 1]
        listing = _objects_under(root, pattern[0])
    matched = {each: _matched(each.parts[len(root.parts) :], pattern) for each in listing}
    if not any(matched.values()):
        raise InputError(f"{address}: no such object or folder")
    found = {
        each
        for each, rests in matched.items()
        # Hadoop stands for a folder by an empty object of such a name.
        if not (_is_marker(each.name) or each.name.endswith("_$folder$"))
        and _has_only_asked_markers(each.key.parts, address.key.parts)
        and any(not any(map(_is_marker, rest)) for rest in rests)
    }
    lakehouse.refuse_table_objects(str(address), found, root, listing)
    return _in_order(str(address), found)


def _objects_under(root: Address, first: str) -> list[Address]:
    """Lists no folder that the pattern's first name rules out."""
    if first == "**":
        return root.objects()
    entries = [each for each in root.iterdir() if fnmatchcase(each.name, first)]
    below = in_parallel(lambda each: each.objects() if each.size is None else [each], entries)
    return [each for objects in below for each in objects]


def _matched(names: tuple[str, ...], pattern: tuple[str, ...]) -> list[tuple[str, ...]]:
    """For each way in which the pattern matches an object or a folder above it, the names left over."""
    if not pattern:
        return [names]
    if not names:
        return []
    if pattern[0] == "**":
        return _matched(names, pattern[1:]) + _matched(names[1:], pattern)
    return _matched(names[1:], pattern[1:]) if fnmatchcase(names[0], pattern[0]) else []


def _parts_in(folder: Path) -> set[Path]:
    """Unlike `rglob`, follows links, and raises for a folder that it cannot read."""
    found, seen = set(), set()
    plain, linked = [folder], list[Path]()
    while plain or linked:
        # Links come last, so that `latest`, pointing at a folder beside it, adds nothing.
        current = plain.pop() if plain else linked.pop()
        if (real := current.resolve()) in seen:
            continue
        seen.add(real)
        with files.errors_about(current):
            entries = sorted(each for each in current.iterdir() if not _is_marker(each.name))
        for entry in entries:
            if _is_part(entry):
                found.add(entry)
            elif entry.is_dir():
                (linked if entry.is_symlink() else plain).append(entry)
    return found


def _is_part(path: Path) -> bool:
    """Raises for a link to nothing, whose rows would be missing."""
    with files.errors_about(path):
        return stat.S_ISREG(path.stat().st_mode)


def _has_only_asked_markers(names: Sequence[str], pattern: Sequence[str]) -> bool:
    """A folder such as _temporary counts only where the pattern asks for it."""
    asked = list(filter(_is_marker, pattern))
    return all(any(fnmatchcase(name, each) for each in asked) for name in filter(_is_marker, names))


def _is_marker(name: str) -> bool:
    """Spark and Hadoop leave _SUCCESS and .crc files beside the parts."""
    return name.startswith((".", "_"))


def _in_order(name: str, found: set[L]) -> tuple[L, ...]:
    if not found:
        raise InputError(f"{name}: there is no data file in it")
    return tuple(sorted(found, key=_natural_order))


def _natural_order(path: Location) -> tuple[str, str]:
    """Puts part-2 before part-10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path)), str(path)
