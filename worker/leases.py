"""A lease: the worker is handed a job's state, and runs the loop of `--workers 0` on it for a while.

It makes the very additions and updates that the master would, so the bits are the same.
"""

from time import perf_counter

from croupier import algorithm
from croupier.base.arrays import Array
from croupier.data.dataset import Dataset
from croupier.errors import JobFailedError
from croupier.job.plan import Plan
from croupier.orders import Sequences
from croupier.rpc.codec import decode_state, encode_state
from croupier.rpc.frames import Payload
from croupier.step.replica import Replica
from croupier.training.attachments import Attachments
from croupier.training.leases import borrow, give_back
from croupier.training.state import Phase, Training
from croupier.v1.worker_pb2 import FromWorker, ToWorker

# Their metrics come back in one message.
_MOST_EVALUATIONS = 10_000


class Leases:
    def __init__(self, plan: Plan, masters_sequences: Sequences) -> None:
        self._plan = plan
        self._masters_sequences = masters_sequences
        self._training: Training | None = None
        self._serving = False

    def sequence(self, epoch: int) -> Array:
        """Under a lease, an adaptive order's next sequences are made here."""
        if self._serving and self._training and self._training.sequences.adaptive:
            return self._training.sequences(epoch)
        return self._masters_sequences(epoch)

    def serve(
        self, task: ToWorker, payload: Payload, replica: Replica, data: Dataset | None
    ) -> tuple[FromWorker, list[Array]]:
        began = perf_counter()
        training = self._training = self._training or Training(self._plan, Attachments(data))
        borrow(training, decode_state(task.text, payload), replica.model)
        reply = FromWorker(kind=FromWorker.ANSWER, job=task.job, ticket=task.ticket)
        seconds_before, self._serving = training.record.train_seconds, True
        try:
            self._run(training, replica, task.step + task.lease_steps, reply)
        except JobFailedError:  # raised before the round that failed changed anything
            reply.stopped_short = True
        finally:
            self._serving = False
        reply.step_seconds = training.record.train_seconds - seconds_before
        reply.text, parts = encode_state(give_back(training))
        reply.compute_seconds = perf_counter() - began
        return reply, parts

    def _run(self, training: Training, replica: Replica, until: int, reply: FromWorker) -> None:
        # An evaluation takes about as long as an epoch. If that outlasts a lease, it gets a round of its own.
        evaluates = until - training.step >= self._plan.geometry.steps_per_epoch
        evaluating_since = None
        for _ in algorithm.run(training, replica):
            if evaluating_since:
                reply.evaluation_seconds += perf_counter() - evaluating_since
                evaluating_since = None
            if training.phase is Phase.EVALUATE:
                if not evaluates or len(training.history) == _MOST_EVALUATIONS:
                    return
                evaluating_since = perf_counter()
            elif training.step >= until:
                return
