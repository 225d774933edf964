"""The master's real driver and its workers in one thread, on a clock that jumps from event to event.

As in a real cluster, a worker reads the weights when it gets to its task, by when they may have
moved on. One that the master has given up on may still wake, and write to its push buffer.
"""

import heapq
import json
from collections import deque
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import count
from random import Random
from unittest.mock import patch

import numpy as np

from croupier.errors import CroupierError
from croupier.job.scheduling import Scheduling
from croupier.models.base import ModelSetup
from croupier.rpc.frames import Assembler
from croupier.step.tree import tree_of
from croupier.training import checkpoints
from croupier.training.folder import first_answers
from croupier.training.roster import Roster
from croupier.training.state import Phase
from croupier.v1.worker_pb2 import Crash, FromWorker, Hello, Ready, Segment, ToWorker
from ps.driver import driver, running_job
from ps.driver.running_job import RunningJob
from ps.driver.shared_memory import SharedWeights
from tests.ps.simulation.audit import AuditedTraining, check_each_row_once, traced, watch
from tests.ps.simulation.lies import bend
from tests.ps.simulation.recipes import Recipe, outcome_of
from worker.loaded_job import LoadedJob

RESTART_S = 1.5  # of a crashed worker


@dataclass(eq=False)
class Run:
    """A job, over all the master's lives."""

    name: str
    recipe: Recipe
    shared: bool = False
    always_spread: bool = True
    cost: float = 1.0  # of its shards, against the usual
    poison: tuple[int, int] | None = None  # the step and shard that no worker gets through
    poison_raises: bool = False  # and does not crash
    poison_kills: object = None  # takes the link, in place of a crash
    audit: float = 0.0
    one_arithmetic: bool = False
    roster: Roster = field(default_factory=Roster)
    lied_to_by: set = field(default_factory=set)  # workers' names
    job: RunningJob | None = None
    checkpoints: list = field(default_factory=list)
    applied: list = field(default_factory=list)
    failure: str | None = None  # "" once it has succeeded
    ended_at: float | None = None

    @property
    def step(self):
        return self.job.training.step

    @property
    def record(self):
        return self.job.training.record

    def check_success(self):
        assert self.failure == "", self.failure
        check_each_row_once(self.recipe.plan, self.applied)
        assert outcome_of(self.job.training) == self.recipe.undisturbed, "the bits differ"


@dataclass
class Push:
    message: FromWorker
    payload: bytes = b""
    uses: list = field(default_factory=list)


class Link:
    """One connection of one worker. To the driver, it is that worker's outbox."""

    def __init__(self, world, name, shard_s, load_s, holds_all_rows, shares, arithmetic):
        self.world, self.id, self.name = world, None, name
        self.shard_s, self.load_s = shard_s, load_s
        self.ready = Ready(
            holds_all_rows=holds_all_rows, shared_memory=shares, arithmetic=arithmetic
        )
        self.alive = True
        self.frozen_until = 0.0
        # Each is applied to one coming answer, and gives what is sent in its place.
        self.tamperings = deque()
        self.load = lambda run: None  # may give a message in place of READY, or kill the worker
        self._jobs = {}
        self._inbox = deque()
        self._busy = False
        self._assembler = Assembler(ToWorker)

    def put(self, frames):
        self._inbox.append(frames)
        self._next()

    def expel(self, reason):
        self.world.expelled.append(self.id)
        self.world.after(0.1, self.world.links.pop(self.id).reconnect)

    def _next(self):
        if self._inbox and not self._busy:
            self._busy = True
            self._later(self.world.latency_s(), self._read)

    def _read(self):
        *_, (message, payload) = map(self._assembler.take, self._inbox.popleft())
        delay_s = 0
        if message.kind in (ToWorker.GRADIENT, ToWorker.EVALUATE, ToWorker.LEASE):
            run = self.world.by_handle[message.job]
            plan, steps = run.recipe.plan, 1
            if message.kind != ToWorker.EVALUATE:
                steps = message.lease_steps or len(plan.round_at(message.step))
                steps = min(steps, plan.steps - message.step)
            spans = tree_of(plan.spec.shards).spans
            delay_s = self.shard_s * run.cost * steps * sum(len(spans[n]) for n in message.nodes)
        self._later(delay_s, lambda: self._handle(message, bytes(payload), delay_s))

    def _later(self, delay_s, action):
        def when_awake():
            if self.alive and self.frozen_until > self.world.now:
                self.world.at(self.frozen_until, when_awake)
            elif self.alive:
                action()

        self.world.after(delay_s, when_awake)

    def _handle(self, message, payload, took_s):
        run = self.world.by_handle.get(message.job)
        if message.kind == ToWorker.OPEN:
            self._later(
                self.load_s, lambda training=run.job.training: self._open(message, training)
            )
        elif message.kind == ToWorker.CLOSE:
            self._jobs.pop(message.job, None)
        elif message.kind != ToWorker.WELCOME and (push := self._answer(run, message, payload)):
            # In place of the real clock's times, which no seed would repeat.
            push.message.compute_seconds = push.message.step_seconds = took_s
            push.message.evaluation_seconds = 0
            self._push(self.tamperings.popleft()(push) if self.tamperings else push)
        self._busy = False
        self._next()

    def _open(self, opening, training):
        run = self.world.by_handle[opening.job]
        plan, source = run.recipe.plan, run.recipe.source
        loaded = LoadedJob(plan, plan.model(ModelSetup()), training.sequences, lambda _: source)
        bend(loaded._replica, self, run)
        self._jobs[opening.job] = loaded, watch(loaded._replica)
        reply = self.load(run) or FromWorker(kind=FromWorker.READY, ready=self.ready)
        reply.job, reply.ticket = opening.job, opening.ticket
        if self.alive:
            self._push(Push(reply))

    def _answer(self, run, task, payload):
        loaded, computed = self._jobs[task.job]
        computed.clear()
        try:
            reply, parts = loaded.answer(task, payload)
        except LookupError:  # the master no longer holds that epoch's sequence
            assert run.recipe.spec.order == "balanced"
            return as_error(Push(task))
        if run.poison and _meets_poison(run, task, reply):
            if run.poison_raises:
                return as_error(Push(task))
            if run.poison_kills:
                return run.poison_kills(self)
            self.crash(task.job, task.kind, task.step, loaded.lone_shard(task))
            return None
        push = Push(reply, b"".join(parts), list(computed))
        loaded.work_ahead()
        return push

    def _push(self, push):
        self.world.after(self.world.latency_s(), lambda: self.world.deliver(self, push))

    def crash(self, job, kind, step=0, shard=0):
        self.world.kill(self)
        report = Crash(job=job, kind=kind, step=step, shard=shard, cause="SIGSEGV")
        self.world.after(RESTART_S, lambda: self.reconnect(report))

    def reconnect(self, crash=None, restarted=False):
        ready = self.ready
        how = self.shard_s, self.load_s, ready.holds_all_rows, ready.shared_memory
        instance = self.instance + restarted
        link = self.world.add_worker(
            *how, name=self.name, crash=crash, instance=instance, arithmetic=ready.arithmetic
        )
        link.load = self.load


def _meets_poison(run, task, reply):
    step, shard = run.poison
    if task.kind == ToWorker.LEASE:
        return task.step <= step < json.loads(reply.text)[0]["step"]
    spans = tree_of(run.recipe.spec.shards).spans
    is_step = (task.kind, task.step) == (ToWorker.GRADIENT, step)
    return is_step and any(shard in spans[node] for node in task.nodes)


def as_error(push):
    job, ticket = push.message.job, push.message.ticket
    return Push(FromWorker(kind=FromWorker.ERROR, job=job, ticket=ticket, text="ValueError: no"))


class Silent:
    """In place of the driver's log. An internal error must fail the test, and not just its job."""

    def log(self, *_, **__):
        pass

    def error(self, *_, exc_info):
        raise exc_info


class Host:
    """The simulator's time and threads, for one life of the master."""

    def __init__(self, world):
        self._world = world

    def now(self):
        return self._world.now

    def call_later(self, delay_s, action):
        self._world.after(delay_s, lambda: self._world.host is self and action())

    def run_in_thread(self, work, then):
        def run():
            try:
                work()
            except CroupierError as error:
                return then(error)
            return then(None)

        self.call_later(self._world.latency_s(), run)


class World(ExitStack):
    """Use it in a `with`, which puts plain arrays in the place of shared memory."""

    def __init__(self, seed=0):
        super().__init__()
        self.random = Random(seed)
        self.now = 1000.0
        self.numbers = count(1)
        self.links = {}  # those that the master counts as connected
        self.runs, self.by_handle = [], {}
        self.delivered, self.notices, self.expelled = [], [], []
        self.liars = {}  # each one's `Lies`, by name
        self.latency_s = lambda: 0.0002
        self.memory_is_short = lambda: False
        self._events = []
        self._delivering = None
        self._start_master()
        self._pass_time()

    def __enter__(self):
        world, segments, read = self, [], running_job.decode_push

        class Memory:
            def __init__(self, size):
                self.message = Segment(fd=len(segments))
                segments.append(np.full(size, 0xFF, np.uint8))  # NaN, until it is written

            def reserve(self, start, size):
                if world.memory_is_short():
                    raise OSError("no space left")
                return segments[self.message.fd][start : start + size]

        def read_traced(message, payload, pull, training, slots):
            push = read(message, payload, pull, training, slots)
            spans, uses = tree_of(training.plan.spec.shards).spans, world._delivering.uses
            if pull.kind is pull.kind.GRADIENT:
                push.sums = [
                    traced(each, [use for use in uses if use[1] in spans[node]])
                    for node, each in zip(pull.nodes, push.sums, strict=True)
                ]
            return push

        def read_traced_lease(message, payload, training, read=running_job.decode_returned_lease):
            state = read(message, payload, training)
            state.facts["uses"] = world._delivering.uses
            return state

        self.enter_context(patch.object(running_job, "decode_returned_lease", read_traced_lease))
        self.enter_context(patch("ps.driver.shared_memory.Segment", Memory))
        self.enter_context(patch("ps.driver.shared_memory._LEAST_SHARED_BYTES", 0))
        self.enter_context(
            patch("worker.loaded_job.attach", lambda each, writable: segments[each.fd])
        )
        self.enter_context(patch.object(running_job, "decode_push", read_traced))
        self.enter_context(patch.object(driver, "log", Silent()))
        self.enter_context(np.errstate(all="ignore"))
        return self

    # ---- Time ----

    def at(self, time, action):
        heapq.heappush(self._events, (time, next(self.numbers), action))

    def after(self, delay_s, action):
        self.at(self.now + delay_s, action)

    def run_until(self, condition, within_s=300.0):
        """Returns the time that it took."""
        began = self.now
        while not condition():
            self.now, _, action = heapq.heappop(self._events)
            assert self.now - began <= within_s, f"no end within {within_s} s"
            assert len(self.notices) < 1000, "no end to the failures"
            action()
        return self.now - began

    def run_for(self, duration_s):
        end = self.now + duration_s
        self.run_until(lambda: self._events[0][0] > end, duration_s + 1)
        self.now = end

    def finish(self, within_s=300.0):
        return self.run_until(lambda: all(run.failure is not None for run in self.runs), within_s)

    def _pass_time(self):
        self.after(0.5, self._pass_time)  # even while the driver is idle

    # ---- What a test can do ----

    def add_job(self, recipe, **how):
        self.runs.append(run := Run(f"job-{len(self.runs)}", recipe, **how))
        self._load(run)
        return run

    def add_worker(
        self,
        shard_s=0.002,
        load_s=0.01,
        holds_all_rows=True,
        shares=True,
        name=None,
        crash=None,
        instance=0,
        arithmetic="usual",
        lies=None,
    ):
        name = name or f"worker-{next(self.numbers)}"
        link = Link(self, name, shard_s, load_s, holds_all_rows, shares, arithmetic)
        if lies:
            self.liars[name] = lies
        environment = {"cpu": name, "blas_class": arithmetic}
        hello = Hello(name=name, environment=environment, crash=crash, instance=instance)
        link.id = self.driver.joined(hello, link, ToWorker(kind=ToWorker.WELCOME))
        self.links[link.id], link.instance = link, instance
        return link

    def drop(self, link):
        """The master gives up on the connection. The worker may not know."""
        if self.links.get(link.id) is link:
            del self.links[link.id]
            self.driver.left(link.id, "its connection was lost")

    def kill(self, link):
        link.alive = False
        self.drop(link)

    def checkpoint(self):
        for run in self.runs:
            if run.failure is None and run.job.training.phase is not Phase.INITIALISE:
                run.checkpoints.append(checkpoints.begin_snapshot(run.job.training)())

    def restart_master(self):
        links, self.links = self.links, {}
        self._start_master()
        for run in self.runs:
            if run.failure is None:
                self._load(run)
        for link in links.values():
            self.at(max(link.frozen_until, self.now + self.random.random()), link.reconnect)

    def view(self, run):
        return self.driver.job_view(run.job.handle)

    def why_waiting(self, run):
        return self.view(run).waiting

    def holdings(self, run):
        return {each.worker_name: each.shards for each in self.view(run).holders}

    def task_of(self, link):
        return self.driver._scheduler._workers[link.id].task

    def events(self, kind):
        return [notice for notice in self.notices if notice.event == kind]

    def deliver(self, link, push):
        if self.links.get(link.id) is link:
            self._delivering = push
            self.delivered.append(push)
            self.driver.received(link.id, push.message, push.payload)

    # ---- The master's side ----

    def _start_master(self):
        self.host = Host(self)
        self.driver = driver.Driver(self.host)
        self.driver.listeners.append(self.notices.append)

    def _load(self, run):
        def load_between_updates():  # as the master's runner does
            if run.job.waiting_for_update is None:
                self._load(run)
            else:
                self.host.call_later(self.latency_s(), load_between_updates)

        def ended(failure):
            assert run.failure is None, "a job ended twice"
            if isinstance(failure, driver.WorkerDroppedError):
                self.host.call_later(self.latency_s(), load_between_updates)
                return
            run.failure, run.ended_at = str(failure or ""), self.now

        plan, handle = run.recipe.plan, next(self.numbers)
        shared = SharedWeights(run.shared and plan.exchanges_whole_vectors)
        training = AuditedTraining(run.recipe, shared.place, run.applied)
        run.checkpoints = [
            each for each in run.checkpoints if not run.roster.distrusts(first_answers(each))
        ]
        if run.checkpoints:
            checkpoints.restore(training, run.checkpoints[-1])
        del run.applied[training.step :]
        run.job = RunningJob(
            handle,
            run.name,
            training,
            ToWorker(),
            shared,
            run.always_spread,
            ended,
            roster=run.roster,
        )
        self.by_handle[handle] = run
        self.driver.add(run.job, Scheduling(audit=run.audit, one_arithmetic=run.one_arithmetic))
        self.driver.start(run.job, plan.spec.shards)
