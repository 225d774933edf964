"""What the scheduler asks of the world. Workers are named by their ids, and jobs by their handles."""

from dataclasses import dataclass
from typing import NamedTuple

from ps.machine.verdicts import Identity


@dataclass(slots=True)
class Load:
    """Answered by `loaded` or `refused`, and at some later time perhaps by `unloaded`."""

    worker: int
    job: int
    ticket: int


@dataclass(slots=True)
class Unload:
    worker: int
    job: int


@dataclass(slots=True)
class Compute:
    """These shards of the open round. Answered by `answered` or `raised`."""

    worker: int
    job: int
    ticket: int
    shards: int
    backup: bool  # they are not the worker's own, or it must not look ahead
    lease_steps: int  # unless 0, the worker has all shards, and takes so many steps by itself
    audited: bool = False  # so `answered` needs the answer's checksum
    is_repeat: bool = False  # of an audit. Its answer is not added.


class AuditCost(NamedTuple):
    took_s: float
    cost_s: float  # that, and the extra transfer of a lease that was cut short
    completed: bool  # or else given up


@dataclass(slots=True)
class Apply:
    """Every shard has answered. Followed by `round_opened` or `job_ended`."""

    job: int
    # The times of the round's first task and of its first answer.
    began: float
    first_answer: float
    last_answer: float
    audit: AuditCost | None = None  # which follows the last answer


@dataclass(slots=True)
class Reopen:
    """The round's answers are to be thrown away. Followed by `round_opened` or `job_ended`."""

    job: int


@dataclass(slots=True)
class Rely:
    """After this step, the job's state rests on this worker's word alone."""

    job: int
    name: str
    step: int


@dataclass(slots=True)
class Doubt:
    """An audit found answers that differ, and no worker to blame. The job goes on."""

    job: int
    reason: str


@dataclass(slots=True)
class Drop:
    """These workers compute wrongly. The job has closed, and must go back to before their answers."""

    job: int
    reasons: dict[Identity, str]


@dataclass(slots=True)
class Pin:
    """Only workers of this arithmetic class will compute the job."""

    job: int
    arithmetic: str
    example: str  # one such worker's name


@dataclass(slots=True)
class Fail:
    """The job has closed."""

    job: int
    reason: str


@dataclass(frozen=True)
class Notice:
    """Something that an operator would want to know."""

    event: str  # one of the kinds of master.proto's Event
    text: str
    worker: str = ""
    job: str = ""


Effect = Load | Unload | Compute | Apply | Reopen | Rely | Doubt | Drop | Pin | Fail | Notice
