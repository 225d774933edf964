"""Finds jobs by their words and state, among all that the master has.

Parsing every record at each poll would hold up the steps. So this keeps a line of text for each job,
and reads older records only when a search gets that far.
"""

import asyncio
from collections import OrderedDict
from itertools import islice
from typing import NamedTuple

from croupier.rpc.descriptions import state_of
from croupier.rpc.messages import UNFINISHED
from croupier.v1.master_pb2 import Job
from ps.machine.effects import Notice
from ps.monitoring.timeline import ENDINGS
from ps.storage.records import Records

STATES = ("unfinished", *ENDINGS)
_NEWEST = 10**18
# A few milliseconds of parsing, after which the steps get their turn.
_READ_AT_ONCE = 20
# With more changes than this since the last search, it is quicker to start afresh.
_MOST_CHANGES = 50


class Entry(NamedTuple):
    name: str
    created: float
    state: str
    text: str

    @classmethod
    def of(cls, job: Job) -> "Entry":
        state = "unfinished" if job.state in UNFINISHED else state_of(job)
        words = job.name, job.data_name, job.spec.model, job.spec.order
        return cls(job.name, job.created, state, " ".join(words).casefold())

    def matches(self, words: list[str], state: str) -> bool:
        return state in ("", self.state) and all(word in self.text for word in words)


class JobIndex:
    def __init__(self, records: Records) -> None:
        self._records = records
        self._entries: OrderedDict[str, Entry] = OrderedDict()  # newest first
        self._unread_before = _NEWEST  # a record's number, or 0 once all are read
        self._changes: list[Notice] = []

    def hear(self, notice: Notice) -> None:
        if notice.event in ("created", "deleted", *ENDINGS):
            self._changes.append(notice)
        if len(self._changes) > _MOST_CHANGES:
            self._entries, self._unread_before, self._changes = OrderedDict(), _NEWEST, []

    def _catch_up(self) -> None:
        for notice in self._changes:
            if (found := self._records.find(notice.job)) is None:
                self._entries.pop(notice.job, None)
            elif notice.event == "created":
                self._entries[notice.job] = Entry.of(found[0])
                self._entries.move_to_end(notice.job, last=False)
            elif notice.job in self._entries:
                self._entries[notice.job] = Entry.of(found[0])
        self._changes.clear()

    def _read_more(self) -> list[Entry]:
        page = self._records.page(self._unread_before, _READ_AT_ONCE)
        self._unread_before = page[-1][0] if len(page) == _READ_AT_ONCE else 0
        entries = [Entry.of(job) for _, job in page]
        self._entries.update((each.name, each) for each in entries)
        return entries

    async def finished(self, words: list[str], state: str, count: int) -> list[Entry]:
        """The newest `count` finished jobs that match."""

        def wanted(entry: Entry) -> bool:
            return entry.state in ENDINGS and entry.matches(words, state)

        while True:
            self._catch_up()
            found = list(islice(filter(wanted, self._entries.values()), count))
            missing = count - len(found)
            if not missing or not self._unread_before or state == "unfinished":
                return found
            while missing > 0 and self._unread_before:
                missing -= sum(map(wanted, self._read_more()))
                await asyncio.sleep(0)
