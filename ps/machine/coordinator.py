"""The state machine. Call an event's method, then carry out and clear `effects`."""

from collections import Counter

from croupier.errors import CroupierError
from croupier.rpc.frames import Payload
from croupier.step.calculator import add_tallies
from croupier.step.tree import TreeSum
from croupier.training import Conclusion, Phase
from croupier.v1.worker_pb2 import Crash, FromWorker, Hello, Ready, ToWorker
from ps.machine import pace, tasks
from ps.machine.effects import Conclude, Effect, Expel, Finished, Notice, Send
from ps.machine.spread import spread
from ps.machine.state import Job, Round, Seat, Task, Worker
from ps.machine.tasks import EVALUATE, GRADIENT, INITIALISE, PREPARE, MisshapenError

TICK_S = 0.05  # how often `tick` is due while there are jobs

_STRIKES = 2  # failures of one shard alone, after the failure that had it singled out
_START_WITHIN_S = 2.0
# If a batch kills workers, the first to come back says so. Until then, spare the rest.
_PAUSE_AFTER_LOSSES, _PAUSE_S = 2, 0.6
_ANSWER = FromWorker.ANSWER


class Coordinator:
    def __init__(self) -> None:
        self.workers: dict[int, Worker] = {}
        self.jobs: dict[int, Job] = {}
        self.effects: list[Effect] = []
        self._tickets = 0

    # ---- Events ----

    def add_job(self, job: Job, now: float) -> None:
        self.jobs[job.handle] = job
        for worker in self.workers.values():
            self._offer(job, worker)
        self._next_round(job, now)

    def remove_job(self, job: Job, now: float) -> None:
        if self.jobs.pop(job.handle, None) is None:
            return
        for seat in job.seats.values():
            seat.worker.seats.remove(seat)
        job.round, job.holders, job.seats = None, [], {}
        for worker in self.workers.values():
            self.effects.append(Send(worker.id, ToWorker(kind=ToWorker.CLOSE, job=job.handle)))
            self._serve(worker, now)

    def joined(self, worker_id: int, hello: Hello, now: float) -> None:
        worker = Worker(worker_id, hello.name, dict(hello.environment))
        self.effects.append(Notice("joined", f"Worker {worker.name} joined", worker.name))
        if hello.HasField("crash"):
            self._crashed(worker, hello.crash, now)
        self.workers[worker_id] = worker
        for job in self.jobs.values():
            self._offer(job, worker)

    def left(self, worker_id: int, now: float) -> None:
        """For whatever reason. A lost connection never counts against a batch."""
        if (worker := self.workers.pop(worker_id, None)) is None:
            return
        self.effects.append(Notice("left", f"Worker {worker.name} left", worker.name))
        if task := worker.task:
            task.round.losses += 1
            if task.round.losses >= _PAUSE_AFTER_LOSSES:
                task.round.paused_until = now + _PAUSE_S
        for job in self.jobs.values():
            job.loading.discard(worker_id)
            job.refusals.pop(worker_id, None)
            job.seats.pop(worker_id, None)
        worker.seats = []
        for job in self.jobs.values():
            self._deal(job, now)

    def received(self, worker_id: int, message: FromWorker, payload: Payload, now: float) -> None:
        if (worker := self.workers.get(worker_id)) is None:
            return
        kind, task = message.kind, worker.task
        if kind != _ANSWER and kind != FromWorker.ERROR:
            self._loaded(worker, message, now)
        elif task and task.ticket == message.ticket:
            worker.task = None
            job = task.seat.job
            try:
                self._answered(task, message, payload, now)
            except MisshapenError as error:
                self.effects.append(Expel(worker_id, str(error)))
                self.left(worker_id, now)
            except CroupierError as error:
                self.finish(job, str(error), now)
            self._serve(worker, now)

    def concluded(self, job: Job, conclusion: Conclusion, now: float) -> None:
        if job.handle in self.jobs:
            job.training.accept(conclusion)
            self._next_round(job, now)

    def finish(self, job: Job, failure: str, now: float) -> None:
        if job.handle in self.jobs:
            self.remove_job(job, now)
            self.effects.append(Finished(job, failure))

    def tick(self, now: float) -> None:
        for job in self.jobs.values():
            changed = not job.holders
            for seat, slowness in pace.find_stragglers(job, now):
                pace.set_aside(seat, now)
                name, changed = seat.worker.name, True
                text = (
                    f"Worker {name} is {slowness:.0f} times slower than the rest, and is set aside"
                )
                self.effects.append(Notice("slow", text, name, job.name))
            for seat in job.seats.values():
                if seat.aside_until is not None and seat.aside_until <= now:
                    seat.aside_until, changed = None, True
            if changed:
                self._deal(job, now)
            if job.round and pace.is_overdue(job, job.round, now):
                self._lend(job, job.round)
        for worker in self.workers.values():
            self._serve(worker, now)

    # ---- Who holds which shards ----

    def _offer(self, job: Job, worker: Worker) -> None:
        job.loading.add(worker.id)
        self.effects.append(Send(worker.id, job.opening_message))

    def _loaded(self, worker: Worker, message: FromWorker, now: float) -> None:
        job = self.jobs.get(message.job)
        if job is None or worker.id not in job.loading:
            return
        job.loading.remove(worker.id)
        refusal = (
            self._seat(job, worker, message.ready)
            if message.kind == message.READY
            else message.text
        )
        if refusal:
            job.refusals[worker.id] = refusal
            text = f"Worker {worker.name} cannot take job {job.name}: {refusal}"
            self.effects.append(Notice("error", text, worker.name, job.name))
        if message.kind == message.BROKEN and not job.seats and not job.loading:
            self.finish(job, f"loading the job failed on worker {worker.name}:\n{refusal}", now)
        else:
            self._deal(job, now)

    def _seat(self, job: Job, worker: Worker, ready: Ready) -> str:
        """Returns the reason, if the worker may not serve the job."""
        ledger = job.training.ledger
        ledger.model_version = ledger.model_version or ready.model_version
        if ready.model_version != ledger.model_version:
            versions = (
                f"{ready.model_version[:12]}, but the job runs on {ledger.model_version[:12]}"
            )
            return f"its version of the model file is {versions}"
        seat = Seat(worker, job, worker.environment | dict(ready.libraries), ready.holds_all_rows)
        seat.may_share = worker.shared_memory = ready.shared_memory
        job.seats[worker.id] = seat
        worker.seats.append(seat)
        return ""

    def _deal(self, job: Job, now: float) -> None:
        if not job.seats:
            job.holders = []
            return
        if job.start_by is None:
            job.start_by = now + _START_WITHIN_S
        if not job.holders:
            if job.loading and now < job.start_by:
                return
            # Time spent without workers earns no credit against other jobs.
            others = [other.served_s for other in self.jobs.values() if other.holders]
            job.served_s = max(job.served_s, min(others, default=0))
        seats = list(job.seats.values())
        able = [seat for seat in seats if seat.aside_until is None] or seats
        able.sort(key=lambda seat: sum(bool(each.shards) for each in seat.worker.seats))
        dealt = spread(job.training.plan.spec.shards, [seat.shards for seat in able])
        for seat in seats:
            seat.shards = 0
        for seat, shards in zip(able, dealt, strict=True):
            seat.shards = shards
        job.holders = [seat for seat in seats if seat.shards]
        for seat in job.holders:
            self._serve(seat.worker, now)

    def _lend(self, job: Job, round: Round) -> None:
        """Gives overdue shards to idle workers as well. The first answer counts."""
        idle = [seat for seat in job.seats.values() if seat.worker.task is None]
        if not idle:
            return
        round.lendings += 1
        idle = [seat for seat in idle if seat.aside_until is None] or idle
        for turn, node in enumerate(job.tree.cover(round.missing)):
            idle[turn % len(idle)].borrowed |= job.tree.masks[node]

    # ---- Rounds ----

    def _next_round(self, job: Job, now: float) -> None:
        training, tree = job.training, job.tree
        if job.round and job.round.lendings:
            for seat in job.seats.values():
                seat.borrowed = 0
        if training.phase is Phase.STEP:
            job.round = Round(GRADIENT, tree.all, TreeSum(tree, training.learner.add))
        elif training.phase is Phase.EVALUATE:
            job.round = Round(
                EVALUATE, tree.all, TreeSum(tree, add_tallies), training.learner.result()
            )
        elif training.phase is Phase.INITIALISE:
            job.round = Round(INITIALISE, 1, TreeSum(tree, max))  # falls to the holder of shard 0
        else:
            self.finish(job, "", now)
        for seat in job.holders:
            self._serve(seat.worker, now)

    def _serve(self, worker: Worker, now: float) -> None:
        """Gives an idle worker its next task, from the job that has had the least time."""
        if worker.task:
            return
        shared = len(self.jobs) > 1
        for seat in sorted(worker.seats, key=lambda s: s.job.served_s) if shared else worker.seats:
            job, round = seat.job, seat.job.round
            if round is None or now < round.paused_until:
                continue
            # Its own shards first and apart, as it has prepared them.
            shards = seat.shards & round.missing or seat.borrowed & round.missing
            opens = round.began is None
            if not shards or (opens and shared and pace.must_yield(job, now)):
                continue
            if round.singly:
                shards &= -shards
            self._tickets += 1
            worker.task, send = tasks.write_task(seat, round, shards, self._tickets, now)
            self.effects.append(send)
            job.active_at = now
            if opens:
                round.began = now
                for other in job.holders if shared else ():
                    self._serve(other.worker, now)
            return

    def _answered(self, task: Task, message: FromWorker, payload: Payload, now: float) -> None:
        seat, round, kind = task.seat, task.round, task.kind
        job, took_s = seat.job, now - task.sent_at
        seat.worker.answers += 1
        job.served_s += took_s
        if kind == GRADIENT:
            seat.busy_s += took_s
            seat.timed_tasks += 1
        if round is not job.round or not task.shards & round.missing:
            return
        job.active_at = now
        if message.kind != _ANSWER:
            pace.set_aside(seat, now)  # in case the fault is the worker's own
            single = task.shards.bit_length() - 1 if task.shards.bit_count() == 1 else -1
            self._strike(
                job, single, seat.worker, "error", f"raised an error:\n{message.text}", now
            )
            if job.round:
                self._deal(job, now)
        elif kind == PREPARE:
            tasks.read_forecast(task, task.step, payload, 0)
        elif kind == INITIALISE:
            job.training.initialise(*tasks.read_initial(task, message, payload))
            self._count_contribution(seat)
            self._next_round(job, now)
        else:
            self._collect(task, message, payload, now)

    def _collect(self, task: Task, message: FromWorker, payload: Payload, now: float) -> None:
        round, job = task.round, task.seat.job
        stepping = task.kind == GRADIENT
        sums = (
            tasks.read_gradients(task, payload)
            if stepping
            else tasks.read_tallies(task, message, payload)
        )
        for node, value in zip(task.nodes, sums, strict=True):
            round.sum.put(node, value)
        round.missing &= ~task.shards
        if not task.seat.contributed:
            self._count_contribution(task.seat)
        assert round.began is not None
        if round.first_answer is None:
            round.first_answer, took_s = now, now - task.sent_at
            job.usual_s[round.kind] = 0.8 * job.usual_s.get(round.kind, took_s) + 0.2 * took_s
            if stepping:
                computing = message.compute_seconds
                job.times.computing += computing
                job.times.not_computing += now - round.began - computing
                job.loss += (message.loss - job.loss) * (0.02 if job.loss else 1)
        if round.missing:
            return
        total = round.sum.take_total()
        if stepping:
            job.training.apply(total)
            job.training.ledger.train_seconds += now - round.began
            job.times.waiting += now - round.first_answer
            job.times.steps += 1
            self._next_round(job, now)
        else:
            assert round.weights is not None
            job.round = None
            for seat in job.seats.values():
                seat.borrowed = 0
            self.effects.append(Conclude(job, total, round.weights))

    def _count_contribution(self, seat: Seat) -> None:
        seat.contributed = True
        environments = seat.job.training.ledger.environments
        if seat.environment not in environments:
            environments.append(seat.environment)

    # ---- Batches that fail ----

    def _crashed(self, worker: Worker, crash: Crash, now: float) -> None:
        job, kind = self.jobs.get(crash.job), GRADIENT if crash.kind == PREPARE else crash.kind
        if job and crash.kind == ToWorker.OPEN:
            job.crashes_loading += 1
            if job.crashes_loading > _STRIKES:
                self.finish(job, f"loading the job keeps crashing workers ({crash.cause})", now)
        elif job and job.round and (job.round.kind, job.training.step) == (kind, crash.step):
            self._strike(job, crash.shard, worker, "crash", f"crashed ({crash.cause})", now)

    def _strike(
        self, job: Job, shard: int, worker: Worker, event: str, deed: str, now: float
    ) -> None:
        """`shard` is -1 if the task had several."""
        round = job.round
        assert round is not None
        verb = {INITIALISE: "initialising", GRADIENT: "computing", EVALUATE: "evaluating"}[
            round.kind
        ]
        what = f"{verb} {'shards' if shard < 0 else f'shard {shard}'} at {job.training.position()}"
        text = f"{what}, worker {worker.name} {deed}"
        self.effects.append(Notice(event, f"Job {job.name}: {text}", worker.name, job.name))
        if round.strikes is None:
            round.singly, round.strikes = True, Counter()
        elif shard >= 0:
            round.strikes[shard] += 1
            if round.strikes[shard] >= _STRIKES:
                self.finish(job, f"one batch keeps failing: {text}", now)
