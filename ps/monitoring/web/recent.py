"""The trouble of the last ten minutes, for the headline, however many other events there were."""

import time
from collections import deque
from collections.abc import Iterable
from typing import Any

from croupier.v1.master_pb2 import Event
from ps.machine.effects import Notice

RECENT_S = 600


class RecentTrouble:
    def __init__(self, earlier: Iterable[Event]) -> None:
        # By kind: when it happened and to which job, oldest first.
        self._events: dict[str, deque[tuple[float, str]]] = {
            kind: deque() for kind in ("left", "failed", "audit")
        }
        for event in earlier:
            self._add(event.kind, event.job, event.time)

    def hear(self, notice: Notice) -> None:
        self._add(notice.event, notice.job, time.time())

    def _add(self, kind: str, job: str, now: float) -> None:
        if kind in self._events:
            self._events[kind].append((now, job))
        elif kind == "deleted":
            for each in ("failed", "audit"):
                self._events[each] = deque(x for x in self._events[each] if x[1] != job)
        self._forget(now)

    def _forget(self, now: float) -> None:
        for events in self._events.values():
            while events and events[0][0] <= now - RECENT_S:
                events.popleft()

    def summary(self, now: float) -> dict[str, Any]:
        """For each kind, how many there were and the job of the latest."""
        self._forget(now)
        return {"seconds": RECENT_S} | {
            kind: {"count": len(events), "job": events[-1][1] if events else ""}
            for kind, events in self._events.items()
        }
