"""Set-up of the commands, the master and the worker. It imports nothing heavy, since it must run first."""

import ctypes
import json
import logging
import os
import platform
import resource
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

from croupier.base.wording import one_line

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_MOST_OPEN_FILES = 1 << 16
LOG_FORMATS = ("text", "json")
# Pass these in `extra` to have them as fields of the JSON form.
_LOG_FIELDS = ("event", "job", "worker")


def tune_process() -> None:
    """Call before importing NumPy or gRPC."""
    # gRPC logs each failed handshake itself. Croupier reports them once, in its own words.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    # Its fork handlers would start threads in a PyTorch job's loader, which break the job's connection.
    os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
    for library in "OPENBLAS_NUM", "OMP_NUM", "MKL_NUM", "VECLIB_MAXIMUM":
        os.environ[f"{library}_THREADS"] = "1"
    if platform.libc_ver()[0] == "glibc":
        # By default each tensor-sized buffer is mapped and unmapped, at a page fault per 4 kB.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 64 << 20)
        if resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY:
            libc.mallopt(_M_ARENA_MAX, 1)  # each takes 64 MiB of address space, for good
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    most = _MOST_OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _MOST_OPEN_FILES)
    with suppress(ValueError):  # macOS may refuse what it advertises
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, most), hard))


def tune_service() -> None:
    """For the master and the workers, where a small step is mostly threads waking each other."""
    tune_process()
    # gRPC's poller then reads the sockets itself, with no pool thread between. A release that has
    # dropped these switches ignores them.
    switches = "-event_engine_client,-event_engine_for_all_other_endpoints"
    os.environ.setdefault("GRPC_EXPERIMENTS", switches)
    if sys.platform == "linux":
        # A thread that is woken no longer interrupts its waker, which is about to sleep anyway.
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def release_memory() -> None:
    """Hands what has been freed back to the system, which glibc seldom does by itself."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def when_closed(descriptor: int, action: Callable[[], object]) -> None:
    """Runs `action` once a pipe's other end has closed, as it does however its process dies."""

    def wait() -> None:
        while os.read(descriptor, 1):
            pass
        action()

    threading.Thread(target=wait, daemon=True).start()


class _LogFormatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        level, message = record.levelname.lower(), record.getMessage()
        if record.exc_info:
            message += "\n" + self.formatException(record.exc_info)
        if not self._as_json:
            return f"{time} {level} {one_line(message)}"
        fields = {name: value for name in _LOG_FIELDS if (value := getattr(record, name, None))}
        return json.dumps({"time": time, "level": level, "message": message} | fields)


def start_logging(log_format: str, level: str) -> None:
    """A service logs one line for each event worth knowing, and none per step."""
    handler = logging.StreamHandler()
    handler.setFormatter(_LogFormatter(log_format == "json"))
    logging.basicConfig(level=level.upper(), handlers=[handler])
    logging.captureWarnings(True)  # so that libraries' warnings have the same format
