"""The tensors' side of one job on the master: it writes pulls, and adds up the pushes that count."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from math import inf
from operator import add
from typing import Any

from croupier import algorithm
from croupier.base.arrays import Array
from croupier.base.tensorfile import Bundle
from croupier.errors import CroupierError
from croupier.rpc.codec import decode_push, decode_returned_lease, encode_pull, encode_state
from croupier.rpc.frames import Payload, frames
from croupier.step.exchange import ONE_SHARD, Kind, Pull
from croupier.step.tree import ROOT, TreeSum, tree_of
from croupier.training.leases import lend, take_back
from croupier.training.roster import Roster
from croupier.training.state import Round, Training
from croupier.v1.worker_pb2 import FromWorker, ToWorker
from ps.driver import checksums
from ps.driver.shared_memory import SharedPushes, SharedWeights
from ps.machine.effects import Apply, Compute
from ps.machine.spreading import NO_WORK, Spreading, Work


@dataclass(slots=True)
class StepTimes:
    """Where the time of `steps` steps went, in seconds."""

    steps: int = 0
    # Until the first answer: computing, and all else.
    computing: float = 0.0
    transfer: float = 0.0
    waiting: float = 0.0  # from the first answer to the last
    updating: float = 0.0


@dataclass(slots=True)
class Peer:
    """A worker that has loaded the job."""

    machine: tuple[dict[str, str], str] | None  # its environment and class, until they are recorded
    may_share: bool
    # The table's rows that it has named, by step and nodes.
    indices: dict[tuple[int, tuple[int, ...]], Array] = field(default_factory=dict)
    rows_to_score: Array | None = None  # what its evaluation has just asked for
    buffer: SharedPushes | None = None
    attached: bool = False
    held_step: int | None = None  # of the published weights that it has kept
    # Its latest task, with the pull and the places in shared memory that go with it.
    task: tuple[Compute, Pull, list[Array] | None] | None = None

    def reset_after_error(self, answer_was_wanted: bool) -> None:
        """The error may have come before it read the pull, or may be that of its shared memory."""
        self.held_step, self.attached = None, False
        if answer_was_wanted:
            self.may_share = False


@dataclass(eq=False)
class RunningJob:
    handle: int
    name: str
    training: Training
    opening: ToWorker
    shared: SharedWeights
    always_spread: bool = False
    # Hears the job's failure, or None for success.
    on_end: Callable[[CroupierError | None], object] = lambda _: None
    # Hears the model's size in bytes, from each worker that builds it.
    on_loaded: Callable[[int], object] = lambda _: None
    on_pinned: Callable[[], object] = lambda: None  # the roster has got its arithmetic class
    roster: Roster = field(default_factory=Roster)
    peers: dict[int, Peer] = field(default_factory=dict)
    times: StepTimes = field(default_factory=StepTimes)
    first_work: Work = NO_WORK  # of the round's first answer
    checksum: int = 0  # of the latest answer, in an audited round
    # Set while another thread changes `training`: who waits for that to end.
    waiting_for_update: list[Callable[[], object]] | None = None

    def __post_init__(self) -> None:
        plan, refusal = self.training.plan, "as --spread always asks" if self.always_spread else ""
        self._tree = tree_of(plan.spec.shards)
        self.spreading = Spreading(refusal, len(plan.round_at(0)))

    def open_round(self) -> Round | None:
        if round := self.training.next_round():
            self._round, self._loss = round, 0.0
            self._stepping = round.kind is Kind.GRADIENT
            self._has_table = self._stepping and bool(self.training.parameters.blocks.tables)
            if self._has_table and self.training.parameters.blocks.has_large_tables:
                self.spreading.refusal = "since its tables are too large to lease"
            adding: Any = self.training.add if self._stepping else add
            root = self._tree.leaves if round.kind in ONE_SHARD else ROOT
            self._sum = TreeSum(self._tree, adding, root)
            self._returned: Bundle | None = None  # by a lease
            self._answered: dict[int, int] = {}  # shards by worker, in an audited round
            self.first_work = NO_WORK
        return round

    def pull_for(self, task: Compute) -> Iterator[bytes]:
        """The frames may read the live weights late. If those have changed, the answer is late too."""
        peer = self.peers[task.worker]
        message, parts = self._lease(task, peer) if task.lease_steps else self._pull(task, peer)
        message.job, message.ticket = self.handle, task.ticket
        if self._stepping:
            for part in parts:
                self.training.record.bytes_exchanged += part.nbytes
        return frames(message, parts)

    def _lease(self, task: Compute, peer: Peer) -> tuple[ToWorker, Sequence[Array]]:
        step, (text, state) = self._round.step, encode_state(lend(self.training))
        peer.task = task, Pull(Kind.LEASE, step, (ROOT,)), None
        message = ToWorker(kind=ToWorker.LEASE, step=step, nodes=[ROOT], text=text)
        message.lease_steps = task.lease_steps
        return message, state

    def _pull(self, task: Compute, peer: Peer) -> tuple[ToWorker, Sequence[Array]]:
        round, training, nodes = self._round, self.training, self._tree.cover(task.shards)
        held_step, slots = peer.held_step, None
        if not self._stepping:
            pull = training.pull_to_complete(round, nodes, peer.rows_to_score)
            peer.rows_to_score = None
        elif (indices := peer.indices.pop((round.step, nodes), None)) is None and self._has_table:
            pull = Pull(Kind.PREPARE, round.step, nodes)
        else:
            pull, peer.held_step = training.pull(nodes, indices), round.step
        if (
            peer.may_share
            and not (task.is_repeat and task.shards & self._answered.get(task.worker, 0))
            and pull.weights is not None
            and pull.weights is training.parameters.weights
            and not training.parameters.blocks.tables
        ):
            slots = self._slots(peer, pull, task.backup)
        message, parts = encode_pull(pull, training, slots is not None, held_step)
        if task.backup:
            message.backup = True
        if slots is not None and peer.buffer and not peer.attached:
            peer.attached = True
            message.weights.CopyFrom(peer.buffer.weights)
            message.pushes.CopyFrom(peer.buffer.pushes)
        peer.task = task, pull, slots
        return message, parts

    def _slots(self, peer: Peer, pull: Pull, backup: bool) -> list[Array] | None:
        """A slot belongs to a shard, and a worker that is asked for a shard again in the round gets
        no slots. So it never writes over a sum that the master still holds."""
        shards = [self._tree.spans[node].start for node in pull.nodes if pull.kind is Kind.GRADIENT]
        # A buffer with slots that are no longer in use is given up, to free them.
        if peer.buffer is None or (shards and not backup and peer.buffer.exceeds(shards)):
            length = self.training.parameters.blocks.pushed
            peer.buffer, peer.attached = self.shared.push_buffer(self._tree.leaves, length), False
            peer.may_share = peer.buffer is not None
        return peer.buffer.slots(shards) if peer.buffer else None

    def collect(self, worker: int, message: FromWorker, payload: Payload) -> Compute | None:
        """Adds an answer that counts. If it only named the rows to pull, returns its task, to go on."""
        peer, total, training = self.peers[worker], self._sum, self.training
        assert peer.task
        task, pull, slots = peer.task
        if self._stepping:
            training.record.bytes_exchanged += len(payload)
            if slots:
                shared = len(slots) * slots[0].nbytes + training.parameters.weights.nbytes
                training.record.bytes_exchanged += shared
        if task.lease_steps:
            returned = decode_returned_lease(message, payload, training)
            if task.audited:
                self.checksum = checksums.of_lease(returned)
            if not task.is_repeat:
                times = message.compute_seconds, message.step_seconds, message.evaluation_seconds
                self._returned, self.first_work = returned, Work(*times, message.stopped_short)
            return None
        push = decode_push(message, payload, pull, training, slots)
        if push.next_indices is not None:
            if pull.kind is Kind.EVALUATE:
                peer.rows_to_score = push.next_indices
                return task
            if len(peer.indices) > 2:
                peer.indices = {
                    key: each for key, each in peer.indices.items() if key[0] >= pull.step
                }
            if pull.kind is Kind.PREPARE:
                peer.indices[pull.step, pull.nodes] = push.next_indices
                return task
            peer.indices[training.plan.step_after(pull.step), pull.nodes] = push.next_indices
        peer.task = None
        if task.audited:
            self.checksum = checksums.of_push(push)
            if task.is_repeat:
                return None
            self._answered[worker] = self._answered.get(worker, 0) | task.shards
        if not total.covered:
            seconds = message.compute_seconds
            self.first_work = Work(seconds, seconds)
        self._loss += push.loss * (task.shards & ~total.covered).bit_count()
        for node, value in zip(pull.nodes, push.sums, strict=True):
            total.put(node, value)
        return None

    def close_round(self) -> tuple[Callable[[], None], float]:
        """Once every shard has answered. Gives what applies the total, and how many weights that touches."""
        training = self.training
        if returned := self._returned:
            self._returned = None
            return partial(take_back, training, returned), training.parameters.blocks.size
        total, loss = self._sum.take_total(), self._loss / self._tree.all.bit_count()
        if self._stepping:
            touched = training.parameters.updated_by(total)
            return partial(algorithm.update, training, total, loss), touched
        return partial(algorithm.complete, training, self._round, total), inf

    def count_time(self, round: Apply, now: float) -> None:
        """Books the round that has just been applied, if it took steps."""
        steps, record = self.training.step - self._round.step, self.training.record
        if audit := round.audit:
            record.audits += audit.completed
            record.audits_given_up += not audit.completed
            record.audited_steps += steps
            record.audit_seconds += audit.cost_s
        if steps:
            times, work, audit_s = self.times, self.first_work, audit.took_s if audit else 0
            began = round.began + work.evaluation_s
            times.steps += steps
            times.computing += work.step_s + audit_s
            times.transfer += max(round.first_answer - began - work.step_s, 0)
            times.waiting += round.last_answer - round.first_answer
            times.updating += now - round.last_answer - audit_s
            record.train_seconds += now - began
