"""One seed's story: jobs, workers and faults at random, then calm, in which every job must end."""

from collections import Counter
from math import inf
from unittest.mock import patch

from croupier.v1.worker_pb2 import ToWorker
from tests.ps.simulation import recipes
from tests.ps.simulation.lies import Lies
from tests.ps.simulation.world import Push, World, as_error

KEEPALIVE_S = 12.0


def weather(seed):
    """Raises if a promise is broken. Returns how often each fault struck an unfinished job."""
    try:
        with World(seed) as world:
            return _Storm(world).run()
    except Exception as error:
        error.add_note(f"Seed {seed}. Run it alone with: python -m tests.ps.simulation 1 {seed}")
        raise


class _Storm:
    def __init__(self, world):
        self.world, self.random = world, world.random
        self.struck = Counter()
        self.faults = {
            self.join: 4,
            self.death: 3,
            self.freeze: 3,
            self.cut_off: 2,
            self.slow_down: 1,
            self.repeat: 3,
            self.misshape: 2,
            self.stray_failure: 1,
            self.checkpoint: 3,
            self.restart: 2,
            self.another_job: 1,
            self.lie: 2,
        }

    def run(self):
        world, random = self.world, self.random
        jitter_s = random.choice((0.0001, 0.003, 0.05))
        world.latency_s = lambda: random.expovariate(1 / jitter_s)
        world.memory_is_short = lambda: random.random() < 0.05
        if random.random() < 0.3:  # every update on another thread, as for a large model
            world.enter_context(patch("ps.driver.driver._WEIGHTS_UPDATED_ON_THE_LOOP", 0))
        # Leases of a few rounds, and soon, so that these short jobs have several.
        short = {"_FIRST_LEASE_ROUNDS": 2, "_MOST_GROWTH": 1, "_ROUNDS_TO_JUDGE": 1}
        world.enter_context(patch.multiple("ps.machine.spreading", **short))
        self.another_job()
        for _ in range(random.randint(1, 4)):
            self.join()
        for _ in range(random.randint(4, 20)):
            # Counted in messages, so that faults land within the jobs however fast they run.
            due, patience = len(world.delivered) + random.randint(0, 7), world.now + 3
            world.run_until(lambda: len(world.delivered) >= due or world.now > patience)  # noqa: B023
            if all(run.failure is not None for run in world.runs):
                break
            (fault,) = random.choices(list(self.faults), list(self.faults.values()))
            if world.links or fault in (self.join, self.restart):
                fault()
                self.struck[fault.__name__] += 1
        # Calm. Workers that are frozen for good stay so, and one sound worker must be enough.
        sound = [x for x in world.links.values() if x.name not in world.liars]
        if all(link.frozen_until == inf for link in sound) or any(run.poison for run in world.runs):
            self.join()
        world.finish()
        for run in world.runs:
            self._check(run)
        return self.struck

    def _check(self, run):
        assert run.roster.dropped.keys() <= self.world.liars.keys(), "a sound worker was dropped"
        assert run.lied_to_by or not run.record.doubt, run.record.doubt
        if run.roster.dropped:
            self.struck["liar caught"] += 1
        # A sample may miss a lie. A full audit may only fail to settle it, and then says so.
        is_excused = run.audit < 1 or run.record.doubt or run.record.audits_given_up
        if is_excused and run.lied_to_by - run.roster.dropped.keys():
            self.struck["liar missed"] += 1
        elif run.poison:
            step, shard = run.poison
            assert f"computing shard {shard} at step {step} " in run.failure, run.failure
            assert len(run.applied) == step
            self.struck["poison"] += 1
        else:
            run.check_success()
            path = "shared" if run.job.shared.push_buffer(1, 1) else "dense"
            self.struck["sparse" if run.recipe.plan.sparse_path else path] += 1
            spec, kind = run.recipe.spec, "leased" if run.job.training.leases else "spread"
            self.struck[kind, "local steps" if spec.local_steps else "one step"] += 1
            self.struck[kind, spec.compress] += 1

    def _victim(self):
        return self.random.choice(list(self.world.links.values()))

    def another_job(self):
        random, recipe, poison = self.random, recipes.draw(self.random), None
        if random.random() < 0.08:
            step = random.randrange(recipe.plan.steps)
            step -= step % recipe.plan.geometry.steps_per_epoch % (recipe.plan.local_steps or 1)
            poison = step, random.randrange(recipe.spec.shards)
        self.world.add_job(
            recipe,
            shared=random.random() < 0.8,
            always_spread=random.random() < 0.4,
            audit=random.choice((0, 0.01, 0.01, 0.3, 0.3, 1)),
            poison=poison,
            poison_raises=random.random() < 0.5,
        )

    def join(self):
        random = self.random
        self.world.add_worker(
            shard_s=random.choice((0.0005, 0.002, 0.02)),
            load_s=random.choice((0.001, 0.01, 0.01, 0.1, 3.0)),
            holds_all_rows=random.random() < 0.85,
            shares=random.random() < 0.8,
        )

    def lie(self):
        lies = Lies(self.random.choice((0.1, 0.5, 1)), seed=self.random.getrandbits(32))
        self.world.liars[self._victim().name] = lies

    def death(self):
        self.world.kill(self._victim())

    def freeze(self):
        link = self._victim()
        if link.frozen_until != inf:
            link.frozen_until = self.world.now + self.random.choice((0.05, 0.2, 1.0, 4.0, inf))
        if link.frozen_until == inf and self.random.random() < 0.5:
            self.world.after(KEEPALIVE_S, lambda: self.world.drop(link))

    def cut_off(self):
        link = self._victim()
        self.world.drop(link)
        self.world.after(self.random.random(), link.reconnect)

    def slow_down(self):
        link = self._victim()
        link.shard_s = min(10 * link.shard_s, 0.2)

    def repeat(self):
        """Answers of any worker, to any life of the master, come again."""
        answers = [each for each in self.world.delivered if each.message.ticket]
        for push in answers[-3:] + self.random.sample(answers, min(3, len(answers))):
            for link in list(self.world.links.values()):
                self.world.deliver(link, push)

    def misshape(self):
        def spoil(push):
            # A length that no task's numbers can add up to.
            payload = push.payload[:-3] if cut and push.payload else push.payload + b"\0" * 3
            return Push(push.message, payload, push.uses)

        cut = self.random.random() < 0.5
        self._victim().tamperings.append(spoil)

    def stray_failure(self):
        """An error or a crash that is the worker's own. Just one, since more do end a job."""
        del self.faults[self.stray_failure]
        link = self._victim()
        task = self.world.task_of(link)
        if task and self.random.random() < 0.5:
            shard = task.shards.bit_length() - 1 if task.shards.bit_count() == 1 else -1
            link.crash(task.assignment.job.handle, task.round.kind, task.step, shard)
        elif self.random.random() < 0.2:
            link.crash(self.world.runs[0].job.handle, ToWorker.OPEN)
        else:
            link.tamperings.append(as_error)

    def checkpoint(self):
        self.world.checkpoint()

    def restart(self):
        if self.random.random() < 0.5:  # as on SIGTERM
            self.world.checkpoint()
        self.world.restart_master()
