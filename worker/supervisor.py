"""Computes in a child process, and starts another when that one crashes.

To the master, a crash and a lost connection look the same, yet only a crash may count against a
batch. The child keeps a trail in shared memory of what it is computing. If it dies and this process
does not, the next child tells the master where the trail ended. A preemption takes both processes,
and so is never reported.
"""

import logging
import mmap
import os
import select
import shutil
import signal
import struct
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from croupier.process import when_closed
from croupier.scratch import scratch_folder

REFUSED = 78  # the child's exit status when trying again cannot help
_RESTART_PAUSE_S, _IDLE_RESTART_PAUSE_S = 0.05, 1.0
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_ENTRY = struct.Struct("QQii")  # job, step, kind of work, shard

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Death:
    job: int
    step: int
    kind: int
    shard: int
    cause: str


class Trail:
    """A line for the compute loop, and one for the thread that loads jobs. Kind 0 is idle."""

    COMPUTING, LOADING = 0, _ENTRY.size

    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, 2 * _ENTRY.size)

    def mark(self, line: int, job: int = 0, step: int = 0, kind: int = 0, shard: int = 0) -> None:
        _ENTRY.pack_into(self._memory, line, job, step, kind, shard)

    def ending(self, cause: str) -> Death | None:
        entries = (
            _ENTRY.unpack_from(self._memory, line) for line in (self.COMPUTING, self.LOADING)
        )
        return next(
            (Death(job, step, kind, shard, cause) for job, step, kind, shard in entries if kind),
            None,
        )


Work = Callable[[Path, Trail, Death | None], int]


def supervise(work: Work, cache_root: Path | None, tethered: bool) -> int:
    stop_reader, stop_writer = os.pipe()
    for number in _heeded_signals():
        signal.signal(number, lambda *_: os.write(stop_writer, b"."))
    stops = [stop_reader, *([sys.stdin.fileno()] if tethered else [])]
    death = None
    while True:
        trail = Trail()
        with scratch_folder(cache_root) as cache:
            status = _run_child(work, cache, trail, death, stops)
        # A signal to the whole process group may reach the child first.
        if status is None or -status in _STOP_SIGNALS:
            log.info("Stopped. The master hands this worker's shards to others")
            return 0
        if status == REFUSED:
            return 2
        cause = _cause(status)
        death = trail.ending(cause)
        log.warning("The computing process died (%s). Starting another", cause)
        if select.select(stops, [], [], _RESTART_PAUSE_S if death else _IDLE_RESTART_PAUSE_S)[0]:
            return 0


def _heeded_signals() -> list[signal.Signals]:
    under_nohup = signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
    return [number for number in _STOP_SIGNALS if not (under_nohup and number == signal.SIGHUP)]


def _cause(status: int) -> str:
    if status >= 0:
        return f"exit status {status}"
    if status == -signal.SIGKILL:
        return "SIGKILL, as when memory runs out"
    return next((each.name for each in signal.Signals if each == -status), f"signal {-status}")


def _run_child(
    work: Work, cache: Path, trail: Trail, death: Death | None, stops: list[int]
) -> int | None:
    """Returns its exit status, or None if it was told to stop."""
    # Each process holds the writing end of one pipe, so the other sees it go.
    parent_gone, parent_alive = os.pipe()
    child_gone, child_alive = os.pipe()
    if (child := os.fork()) == 0:
        os.close(parent_alive)
        _be_child(lambda: work(cache, trail, death), cache, parent_gone)
    os.close(child_alive)
    stopped = select.select([child_gone, *stops], [], [])[0] != [child_gone]
    if stopped:
        # It keeps nothing that matters, and the end of its stream hands its shards back at once.
        os.kill(child, signal.SIGKILL)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    for descriptor in (parent_gone, parent_alive, child_gone):
        os.close(descriptor)
    return None if stopped else status


def _be_child(work: Callable[[], int], cache: Path, parent_gone: int) -> NoReturn:
    def leave() -> None:
        shutil.rmtree(cache, ignore_errors=True)
        os._exit(0)

    for number in _heeded_signals():
        signal.signal(number, signal.SIG_DFL)
    when_closed(parent_gone, leave)
    try:
        os._exit(work())
    except BaseException:
        log.exception("The worker met an internal error")
    finally:
        os._exit(1)
