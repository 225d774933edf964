"""How much memory this process may have."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

_CGROUPS = Path("/sys/fs/cgroup")


def cgroup_limits(
    memberships: Path = Path("/proc/self/cgroup"), root: Path = _CGROUPS
) -> Iterator[int]:
    """Of this process's memory cgroup and those above it, under either version of cgroups.

    A container may see its own cgroup at the root, whatever its path is, so the root counts too.
    """
    for line in memberships.read_text().splitlines() if memberships.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controllers == "" or "memory" in controllers.split(","):
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            own = Path(path.lstrip("/"))
            for group in (own, *own.parents):
                with suppress(OSError, ValueError):  # absent, or "max"
                    yield int((root / controllers / group / name).read_text())


def resident_limit() -> int:
    return min([int(psutil.virtual_memory().total), *cgroup_limits()])


def room_for_files() -> int:
    """The bytes that the page cache can hold for this process, beside what it and others use now."""
    own = psutil.Process().memory_info()
    private = own.rss - getattr(own, "shared", 0)  # which only Linux counts
    return int(min(resident_limit() - private, psutil.virtual_memory().available))
