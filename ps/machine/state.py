"""What the scheduler remembers. None of it outlives the master."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import Literal

from croupier.step.exchange import Kind
from croupier.step.position import describe_position
from croupier.step.tree import Tree
from ps.machine.sampling import Sampling
from ps.machine.spreading import NO_WORK, Spreading, Work
from ps.machine.verdicts import Identity, differ


class JobState(StrEnum):
    BETWEEN_ROUNDS = auto()  # not yet begun, or its last round's total is being applied
    COLLECTING = auto()  # a round is open
    AUDITING = auto()  # it has all its answers, and they are being checked
    CLOSED = auto()


class AssignmentState(StrEnum):
    QUEUED = auto()  # the worker is yet to be asked
    LOADING = auto()
    ACTIVE = auto()
    SET_ASIDE = auto()  # it gets shards only if no one else can take them
    REFUSED = auto()


JobEvent = Literal[
    "round opened", "lease failed", "last shard answered", "audit begun", "audit over", "ended"
]
JOB_TRANSITIONS: dict[tuple[JobState, JobEvent], JobState] = {
    (JobState.BETWEEN_ROUNDS, "round opened"): JobState.COLLECTING,
    (JobState.COLLECTING, "lease failed"): JobState.COLLECTING,  # the round is spread instead
    (JobState.COLLECTING, "last shard answered"): JobState.BETWEEN_ROUNDS,
    (JobState.COLLECTING, "audit begun"): JobState.AUDITING,
    (JobState.AUDITING, "audit over"): JobState.BETWEEN_ROUNDS,
    (JobState.AUDITING, "ended"): JobState.CLOSED,
    (JobState.BETWEEN_ROUNDS, "ended"): JobState.CLOSED,
    (JobState.COLLECTING, "ended"): JobState.CLOSED,
}

# An assignment is made when its job or its worker arrives, and goes with either.
AssignmentEvent = Literal["asked", "loaded", "refused", "unloaded", "slow or failing", "time is up"]
ASSIGNMENT_TRANSITIONS: dict[tuple[AssignmentState, AssignmentEvent], AssignmentState] = {
    (AssignmentState.QUEUED, "asked"): AssignmentState.LOADING,
    # The worker has died over the job too often, or an audit has caught it.
    (AssignmentState.QUEUED, "refused"): AssignmentState.REFUSED,
    (AssignmentState.LOADING, "loaded"): AssignmentState.ACTIVE,
    (AssignmentState.LOADING, "refused"): AssignmentState.REFUSED,
    (AssignmentState.LOADING, "unloaded"): AssignmentState.QUEUED,
    (AssignmentState.ACTIVE, "slow or failing"): AssignmentState.SET_ASIDE,
    (AssignmentState.ACTIVE, "refused"): AssignmentState.REFUSED,  # for its arithmetic class
    (AssignmentState.ACTIVE, "unloaded"): AssignmentState.QUEUED,
    (AssignmentState.SET_ASIDE, "slow or failing"): AssignmentState.SET_ASIDE,
    (AssignmentState.SET_ASIDE, "time is up"): AssignmentState.ACTIVE,
    (AssignmentState.SET_ASIDE, "unloaded"): AssignmentState.QUEUED,
    (AssignmentState.REFUSED, "time is up"): AssignmentState.QUEUED,
}


@dataclass(eq=False, slots=True)
class Worker:
    id: int
    name: str
    instance: int
    assignments: list["Assignment"] = field(default_factory=list)
    task: "Task | None" = None
    # Back from a crash. It loads one job at a time and gets no task meanwhile, so that a second crash
    # has one cause.
    recovering: bool = False

    @property
    def identity(self) -> Identity:
        return Identity(self.name, self.instance)

    @property
    def is_loading(self) -> bool:
        return any(each.state is AssignmentState.LOADING for each in self.assignments)


@dataclass(eq=False, slots=True)
class Assignment:
    """One worker's part in one job."""

    worker: Worker
    job: "ScheduledJob"
    state: AssignmentState = AssignmentState.QUEUED
    # The ticket and the time of the latest request to load the job.
    ticket: int = 0
    asked_at: float = 0.0
    refusal: str = ""  # stays while the worker is asked again
    holds_all_rows: bool = False
    arithmetic: str = ""  # its class, once it has loaded the job
    relied_on: bool = False  # an answer of its has counted that no other worker confirmed
    shards: int = 0
    backups: int = 0  # others' overdue shards, for the round in progress
    # Its gradient tasks since the last review of speeds.
    busy_s: float = 0.0
    timed_tasks: int = 0
    suspected: bool = False
    # When its time set aside or refused is up, how often that has happened in a row, and when it last ended.
    until: float = 0.0
    setbacks: int = 0
    back_at: float = 0.0

    def move(self, event: AssignmentEvent) -> None:
        self.state = ASSIGNMENT_TRANSITIONS[self.state, event]

    @property
    def is_loaded(self) -> bool:
        return self.state is AssignmentState.ACTIVE or self.state is AssignmentState.SET_ASIDE


@dataclass(eq=False, slots=True)
class Check:
    """The audit of one task."""

    author: Assignment
    shards: int
    answers: dict[Identity, list[int]]  # their checksums
    asked: Assignment | None = None  # for the next answer
    failed: set[Identity] = field(default_factory=set)  # to give one
    is_settled: bool = False

    @property
    def is_disputed(self) -> bool:
        return differ(self.answers)

    @property
    def was_repeated(self) -> bool:
        return sum(map(len, self.answers.values())) > 1


@dataclass(eq=False, slots=True)
class Audit:
    checks: list[Check] = field(default_factory=list)
    began: float = 0.0
    took_s: float = 0.0
    shortened_lease: bool = False


@dataclass(eq=False, slots=True)
class OpenRound:
    kind: Kind
    missing: int  # shards
    lease_steps: int = 0
    work: Work = NO_WORK  # of its first answer, and as if that had had all shards
    began: float | None = None  # when its first task went out
    first_answer: float | None = None
    ended: float = 0.0
    backups_sent: int = 0
    losses: int = 0  # workers that left while computing for it
    paused_until: float = 0.0
    # By shard, from the round's first failure on. Shards then go out one at a time.
    failures: Counter[int] | None = None
    audit: Audit | None = None
    newcomers: tuple[Assignment, ...] = ()  # that have answered, and were not yet relied on


@dataclass(eq=False, slots=True)
class Task:
    assignment: Assignment
    round: OpenRound
    ticket: int
    step: int
    shards: int
    sent_at: float
    check: Check | None = None  # if it is a repeat

    @property
    def lone_shard(self) -> int:
        """Its shard if it has just one, or else -1."""
        return self.shards.bit_length() - 1 if self.shards.bit_count() == 1 else -1


@dataclass(frozen=True)
class WorkerRules:
    """Which workers a job must not use."""

    dropped: Mapping[str, str]  # why, by name. It is the job's roster that keeps them.
    one_arithmetic: bool = False
    # Under that, once the job has begun: its class, and the name of a worker that had it.
    arithmetic: str = ""
    example: str = ""


@dataclass(slots=True)
class Deaths:
    """What has become of the workers of one name over one job."""

    first_step: int
    while_loading: list[str] = field(default_factory=list)  # the causes
    # Those for no known reason, since it last got work done.
    unexplained: list[str] = field(default_factory=list)
    # The worker's instance when its connection last ended while it worked on the job.
    lost_instance: int | None = None


@dataclass(eq=False)
class ScheduledJob:
    handle: int
    name: str
    tree: Tree
    steps_per_epoch: int
    step: int
    spreading: Spreading
    sampling: Sampling
    rules: WorkerRules
    most_workers: int = 1  # that may hold shards
    state: JobState = JobState.BETWEEN_ROUNDS
    round: OpenRound | None = None  # while COLLECTING or AUDITING
    last_round: OpenRound | None = None
    assignments: dict[int, Assignment] = field(default_factory=dict)  # by worker
    holders: list[Assignment] = field(default_factory=list)  # those with shards
    deaths: dict[str, Deaths] = field(default_factory=dict)
    # Its first shards are dealt when all workers have loaded it, or at this time.
    start_by: float | None = None
    # When backups were last sent, until the shards' holders have been heard from.
    backed_up_at: float | None = None
    # The workers' time that it has had, and when it last had any.
    served_s: float = 0.0
    active_at: float = 0.0
    # How long a round's first answer has lately taken, by kind of round.
    usual_s: dict[Kind, float] = field(default_factory=dict)
    reviewed_at: float = 0.0
    reopenings: int = 0  # of the round in progress, as its audit could not be finished

    def move(self, event: JobEvent, round: OpenRound | None = None) -> None:
        self.state, self.round = JOB_TRANSITIONS[self.state, event], round

    @property
    def loaded(self) -> list[Assignment]:
        return [each for each in self.assignments.values() if each.is_loaded]

    @property
    def is_loading(self) -> bool:
        return any(not (each.is_loaded or each.refusal) for each in self.assignments.values())

    @property
    def refused_by_all(self) -> bool:
        return bool(self.assignments) and all(each.refusal for each in self.assignments.values())

    @property
    def last_unaffected_step(self) -> int:
        """Of the checkpoints that the open round's answers cannot reach. An evaluation takes no step."""
        return self.step - 1 if self.is_evaluating else self.step

    def position(self) -> str:
        return describe_position(self.step, self.steps_per_epoch, self.is_evaluating)

    @property
    def is_evaluating(self) -> bool:
        return bool(self.round and self.round.kind in (Kind.EVALUATE, Kind.SUMMARISE))
