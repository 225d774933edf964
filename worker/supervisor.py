"""Computes in a child process, and starts another when that one crashes.

To the master, a crash and a lost connection look the same, yet only a crash may count against a
batch. So if the child dies at work and this process does not, the next child tells the master what
the last was computing.
"""

import logging
import os
import select
import shutil
import signal
import sys
from collections.abc import Callable
from pathlib import Path

from croupier.base.process import when_closed
from croupier.base.scratch import scratch_folder
from worker.activity import Activity, Death, describe_exit
from worker.processes import fork, wait_or_kill

REFUSED = 78  # the child's exit status when trying again cannot help
_RESTART_PAUSE_S, _IDLE_RESTART_PAUSE_S = 0.05, 1.0
# After this many crashes while idle, a local cluster's worker gives up, and its command fails.
_LOCAL_IDLE_DEATHS = 5
# How long a child that is stopped may take to tell the master so.
_FAREWELL_S = 0.5
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)

log = logging.getLogger(__name__)

# The last argument is a descriptor that becomes readable when the worker is stopped.
Work = Callable[[Path, Activity, Death | None, int], int]


def supervise(work: Work, cache_root: Path | None, tethered: bool) -> int:
    stop_reader, stop_writer = os.pipe()
    for number in _handled_signals():
        signal.signal(number, lambda *_: os.write(stop_writer, b"."))
    stops = [stop_reader, *([sys.stdin.fileno()] if tethered else [])]
    death, idle_deaths = None, 0
    with scratch_folder(cache_root) as cache:
        while True:
            activity = Activity()
            status = _run_child(work, cache, activity, death, stops, 0 if tethered else _FAREWELL_S)
            if status is None or select.select(stops, [], [], 0)[0]:
                log.info("Stopped. The master hands this worker's shards to others")
                return 0
            if status == REFUSED:
                return 2
            death = activity.death(status)
            # A kill comes from outside, and says nothing about the worker's health.
            idle_deaths = 0 if death or status == -signal.SIGKILL else idle_deaths + 1
            if tethered and idle_deaths == _LOCAL_IDLE_DEATHS:
                log.error("The computing process keeps dying (%s)", describe_exit(status))
                return 1
            log.warning("The computing process died (%s). Starting another", describe_exit(status))
            pause_s = _RESTART_PAUSE_S if death else _IDLE_RESTART_PAUSE_S
            if select.select(stops, [], [], pause_s)[0]:
                return 0


def _handled_signals() -> list[signal.Signals]:
    under_nohup = signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
    return [number for number in _STOP_SIGNALS if not (under_nohup and number == signal.SIGHUP)]


def _run_child(
    work: Work,
    cache: Path,
    activity: Activity,
    death: Death | None,
    stops: list[int],
    grace_s: float,
) -> int | None:
    """On a stop request the child ends at once: it has no state, and its shards are reassigned."""
    parent_gone, parent_alive = os.pipe()

    def leave() -> None:
        shutil.rmtree(cache, ignore_errors=True)
        os._exit(0)

    def drop_handlers() -> None:
        for number in _handled_signals():
            signal.signal(number, signal.SIG_DFL)

    def be_child() -> int:
        os.close(parent_alive)
        # It keeps the handlers, to outlive a signal to the whole process group. Its children do not.
        os.register_at_fork(after_in_child=drop_handlers)
        when_closed(parent_gone, leave)
        return work(cache, activity, death, stops[0])

    try:
        return wait_or_kill(fork(be_child), stops, grace_s)
    finally:
        os.close(parent_gone)
        os.close(parent_alive)
