"""How much memory the master may have, and whether it is about to run out."""

import resource
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

from croupier.base.memory import resident_limit

# Allocating can take a gigabyte a second, and a kill for memory gives no warning.
_SAMPLE_EVERY_S = 0.02
_PRESSURE = 0.75
# Address space that LLVM and the threads' stacks take later, beyond the memory that they use.
_LATER_MAPPINGS_BYTES = 320 << 20


def free_bytes() -> int:
    """What the tightest limit leaves of memory, beyond what this process holds now."""
    held = psutil.Process().memory_info()
    left = [resident_limit() - held.rss]
    for kind, used in (
        (resource.RLIMIT_AS, held.vms + _LATER_MAPPINGS_BYTES),
        (resource.RLIMIT_DATA, held.rss),
    ):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            left.append(limit - used)
    return max(min(left), 0)


class PressureMarker:
    """A file that names the largest job for as long as the master is close to its limit.

    The kernel kills without a word. If the next master finds the file, memory was the likely cause.
    """

    def __init__(self, path: Path, largest_job: Callable[[], str]) -> None:
        self._path = path
        self._largest_job = largest_job
        self._wanted = threading.Event()
        self._lock = threading.Lock()
        self._marked = ""
        self._status = Path("/proc/self/status")
        # The job that the last master died of, and how many masters in a row have.
        self.suspect, self.deaths = "", 0
        with suppress(OSError, ValueError):
            deaths, _, self.suspect = path.read_text().partition(" ")
            self.deaths = int(deaths)
        path.unlink(missing_ok=True)
        if self._status.exists():
            threading.Thread(target=self._watch, daemon=True).start()

    def watch(self, wanted: bool) -> None:
        """Without jobs there is nothing to watch."""
        with self._lock:
            if wanted:
                self._wanted.set()
            else:
                self._wanted.clear()
                self._mark("")

    def _mark(self, job: str) -> None:
        if job != self._marked:
            self._marked, deaths = job, self.deaths + 1 if job == self.suspect else 1
            with suppress(OSError):
                if job:
                    self._path.write_text(f"{deaths} {job}")
                else:
                    self._path.unlink()

    def _held_bytes(self) -> int:
        """Mapped files are left out, since the kernel can drop their pages."""
        lines = self._status.read_text().splitlines()
        held = (line for line in lines if line.startswith(("RssAnon", "RssShmem")))
        return sum(int(line.split()[1]) for line in held) << 10

    def _watch(self) -> None:
        limit = resident_limit()
        while self._wanted.wait():
            room = _PRESSURE * limit - self._held_bytes()
            with self._lock:
                self._mark(self._largest_job() if room < 0 and self._wanted.is_set() else "")
            time.sleep(min(max(room / 10e9, _SAMPLE_EVERY_S), 1))
