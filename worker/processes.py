"""Forks a child, and waits for it to end or for a reason to kill it."""

import logging
import os
import select
import signal
from collections.abc import Callable, Sequence

log = logging.getLogger(__name__)


def fork(work: Callable[[], int]) -> int:
    """The child exits with the status that `work` returns. gRPC must not have started."""
    if child := os.fork():
        return child
    try:
        os._exit(work())
    except BaseException:
        log.exception("The worker met an internal error")
    finally:
        os._exit(1)


def wait_or_kill(child: int, stops: Sequence[int], grace_s: float = 0.0) -> int | None:
    """Returns its exit status, or None if it was still there when one of `stops` became readable.
    It then has `grace_s` to end by itself.

    It waits for SIGCHLD and not for a pipe to close, since a grandchild could hold that open.
    """
    woken, wake = os.pipe()
    signal.signal(signal.SIGCHLD, lambda *_: os.write(wake, b"."))
    try:
        stopping = False
        while not (ended := os.waitpid(child, os.WNOHANG))[0]:
            if stopping:
                select.select([woken], [], [], grace_s)
                os.kill(child, signal.SIGKILL)
                os.waitpid(child, 0)
                return None
            stopping = select.select([woken, *stops], [], [])[0] != [woken]
            if not stopping:
                os.read(woken, 1)
        return os.waitstatus_to_exitcode(ended[1])
    finally:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        os.close(woken)
        os.close(wake)
