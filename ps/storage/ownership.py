"""Makes this process the only master that writes to the state folder.

By default a lock does that, and a second master refuses to start. With `--take-over-as`, the second
master fences the first: see `generations`.
"""

import logging
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from croupier.base.locks import locked
from croupier.errors import InputError
from ps.storage.generations import Generations, ReplacedError

# Time for a master that is stopping to save its jobs.
_LOCK_WAIT_S = 5.0
_HEARTBEAT_S, _SILENCE_S = 1.0, 30.0
_LOCK, _DATABASE = "lock", "jobs.sqlite"
_FORMAT_WITH_GENERATIONS = 2
# Taking over needs room for a copy of the list of jobs. This much is for some thousands of new ones.
_RESERVE_BYTES = 8 << 20

log = logging.getLogger(__name__)


@contextmanager
def owning(
    state_dir: Path,
    instance: str | None,
    on_replaced: Callable[[], object],
    staying: Collection[Path],
) -> Iterator[Path]:
    """Gives the folder that holds the jobs and the uploads. Another thread calls `on_replaced`.

    Those of the paths `staying` that lie in `state_dir` are not moved into a generation.
    """
    generations = Generations(state_dir)
    lock, busy = state_dir / _LOCK, f"another master is using {state_dir}"
    if instance is None:
        with locked(lock, busy):
            if generations.path.exists() or _partial(generations).exists():
                raise InputError(f"{state_dir} has been used with --take-over-as, and now needs it")
            yield state_dir
        return
    with ExitStack() as stack:
        if generations.path.exists():
            _wait_while_replaced(generations, instance)
        has_lock = _wait_for_lock(stack, lock, busy)
        if not generations.path.exists():
            if not has_lock:  # its holder knows nothing of generations, and cannot be fenced
                raise InputError(busy)
            _begin_generations(state_dir, generations, staying)
        _bar_earlier_releases(state_dir)
        (reserve := generations.path / "reserve").unlink(missing_ok=True)
        claim, leaving = generations.claim(instance), threading.Event()
        stack.callback(leaving.set)
        heartbeat = generations, claim, leaving, on_replaced
        threading.Thread(target=_beat, args=heartbeat, daemon=True).start()
        generations.take_over(claim)
        _fill_reserve(reserve, claim)
        log.info("Took over the state folder, as generation %s", claim.name)
        yield claim
        generations.check(claim)


def _beat(
    generations: Generations,
    claim: Path,
    leaving: threading.Event,
    on_replaced: Callable[[], object],
) -> None:
    while not leaving.wait(_HEARTBEAT_S):
        try:
            generations.check(claim)
            os.utime(claim)
        except OSError:
            continue  # a disk that fails for a while is no reason to stop
        except ReplacedError:
            on_replaced()
            return


def _fill_reserve(reserve: Path, claim: Path) -> None:
    """Lets the next master start on a full disk, where someone can then delete jobs."""
    with suppress(OSError):
        copied = sum(each.stat().st_size for each in claim.iterdir() if each.is_file())
        reserve.write_bytes(os.urandom(_RESERVE_BYTES + copied))  # random, so never compressed


def _wait_for_lock(stack: ExitStack, lock: Path, busy: str) -> bool:
    deadline = time.monotonic() + _LOCK_WAIT_S
    while time.monotonic() < deadline:
        with suppress(InputError):
            stack.enter_context(locked(lock, busy))
            return True
        time.sleep(_LOCK_WAIT_S / 50)
    return False


def _wait_while_replaced(generations: Generations, instance: str) -> None:
    """A node that is cut off restarts its fenced master, which must not fence its successor."""
    if generations.has_replaced(instance):
        log.warning("This master has been replaced. It waits for as long as its successor runs")
        before, now = None, _last_heartbeat(generations)
        while now != before:
            time.sleep(_SILENCE_S)
            before, now = now, _last_heartbeat(generations)


def _last_heartbeat(generations: Generations) -> tuple[Path, int]:
    claim = generations.latest()
    with ExitStack() as stack, suppress(FileNotFoundError):
        descriptor = os.open(claim, os.O_RDONLY)  # opening makes NFS ask the server
        stack.callback(os.close, descriptor)
        return claim, os.fstat(descriptor).st_mtime_ns
    return claim, 0


def _partial(generations: Generations) -> Path:
    return generations.path.with_suffix(".partial")


def _begin_generations(
    state_dir: Path, generations: Generations, staying: Collection[Path]
) -> None:
    """What the folder holds becomes generation 0."""
    partial = _partial(generations)
    (first := partial / "0.first").mkdir(parents=True, exist_ok=True)
    for entry in sorted(state_dir.iterdir()):
        # Hidden names, such as .snapshot, and lost+found are the file system's.
        stays = entry.name in (_LOCK, partial.name, "lost+found") or entry.name.startswith(".")
        if not stays and not any(_leads_to(entry, each) for each in staying):
            entry.rename(first / entry.name)
    partial.rename(generations.path)


def _leads_to(entry: Path, path: Path) -> bool:
    """Whether `path` needs `entry`, as a folder on its way or as the target of a link."""
    steps = path.absolute(), *path.absolute().parents, path.resolve(), *path.resolve().parents
    return entry.resolve() in map(Path.resolve, steps)


def _bar_earlier_releases(state_dir: Path) -> None:
    """They would take the folder for an empty one. This has them say that it is too new."""
    path = state_dir / _DATABASE
    if not path.exists() or not path.stat().st_size:
        with closing(sqlite3.connect(path)) as database:
            database.execute(f"PRAGMA user_version = {_FORMAT_WITH_GENERATIONS}")
