"""Seeded storms of faults, and proof that they would catch a broken machine."""

from collections import Counter
from itertools import product

import pytest

from croupier.step.tree import TreeSum
from croupier.training import checkpoints
from croupier.training.roster import Roster
from croupier.training.state import Training
from ps.driver import checksums, running_job
from ps.driver.shared_memory import SharedWeights
from ps.machine import assigning, failures, verdicts
from ps.machine.scheduler import Scheduler
from tests.ps.simulation.storm import weather

FAULTS = {"join", "death", "freeze", "cut_off", "slow_down", "repeat", "misshape", "restart", "lie"}
ROUNDS = set(product(("leased", "spread"), ("one step", "local steps", "bf16", "int8")))


def check_seeds(seeds):
    struck = sum(map(weather, seeds), Counter())
    assert struck.keys() >= FAULTS | ROUNDS | {"sparse", "dense", "shared", "poison", "liar caught"}


@pytest.mark.parametrize("first", range(0, 300, 100))
def test_no_storm_changes_a_bit(first):
    check_seeds(range(first, first + 100))


@pytest.mark.slow
def test_nor_do_many_more():
    check_seeds(range(300, 1000))


@pytest.mark.parametrize("seed", [7570, 34567, 46920])
def test_a_worker_is_dropped_while_an_update_is_on_its_thread(seed):
    assert weather(seed)["liar caught"]


def test_a_seed_always_tells_the_same_story():
    assert [weather(seed) for seed in range(5)] == [weather(seed) for seed in range(5)]


def reads_any_ticket(monkeypatch):
    def credulous(self, worker, job, ticket):
        task = self._workers[worker].task
        return task if task and task.assignment.job.handle == job else None

    monkeypatch.setattr(Scheduler, "_task", credulous)


def counts_late_answers(monkeypatch):
    counts = Scheduler._counts

    def lenient(self, task):
        if (round := task.assignment.job.round) and round.kind == task.round.kind and round.began:
            task.round = round
        return counts(self, task)

    monkeypatch.setattr(Scheduler, "_counts", lenient)


def adds_in_order_of_arrival(monkeypatch):
    class Heap(TreeSum):
        def put(self, node, value):
            if self.covered & self._tree.masks[node]:
                return super().put(node, value)
            self._held[self._root] = (
                self._add(self._held[self._root], value) if self._held else value
            )
            return True

    monkeypatch.setattr(running_job, "TreeSum", Heap)


def shares_one_push_buffer(monkeypatch):
    push_buffer = SharedWeights.push_buffer

    def common(self, *size):
        self.common = getattr(self, "common", None) or push_buffer(self, *size)
        return self.common

    monkeypatch.setattr(SharedWeights, "push_buffer", common)


def forgets_the_optimiser_on_restart(monkeypatch):
    restore = checkpoints.restore

    def forgetful(training, snapshot):
        restore(training, snapshot)
        for slot in training.parameters.slots.values():
            slot[:] = 0

    monkeypatch.setattr(checkpoints, "restore", forgetful)


def forgets_the_optimiser_after_a_lease(monkeypatch):
    take_back = running_job.take_back

    def forgetful(training, returned):
        returned.tensors.update(training.parameters.slots)
        take_back(training, returned)

    monkeypatch.setattr(running_job, "take_back", forgetful)


def rounds_only_what_is_pushed(monkeypatch):
    monkeypatch.setattr(Training, "add", lambda self, *sums: self.parameters.add(*sums))


def waits_for_frozen_workers(monkeypatch):
    monkeypatch.setattr(assigning, "back_up_overdue", lambda *_: None)


def never_fails_a_batch(monkeypatch):
    monkeypatch.setattr(failures, "MOST_FAILURES", 10**9)


def keeps_a_dropped_workers_answers(monkeypatch):
    monkeypatch.setattr(Roster, "distrusts", lambda *_: [])


def blames_the_first_to_answer(monkeypatch):
    monkeypatch.setattr(
        verdicts, "at_fault", lambda answers: list(answers)[: verdicts.differ(answers)]
    )


def compares_nothing(monkeypatch):
    monkeypatch.setattr(checksums, "_checksum", lambda _: 0)


@pytest.mark.parametrize(
    "plant",
    [
        reads_any_ticket,
        counts_late_answers,
        adds_in_order_of_arrival,
        shares_one_push_buffer,
        forgets_the_optimiser_on_restart,
        forgets_the_optimiser_after_a_lease,
        rounds_only_what_is_pushed,
        waits_for_frozen_workers,
        *(
            pytest.param(each, marks=pytest.mark.slow)
            for each in (
                keeps_a_dropped_workers_answers,
                blames_the_first_to_answer,
                compares_nothing,
            )
        ),
        pytest.param(never_fails_a_batch, marks=pytest.mark.slow),
    ],
)
def test_a_planted_bug_is_caught_with_its_seed(plant, monkeypatch):
    plant(monkeypatch)
    with pytest.raises(AssertionError, match=r"Seed \d+\. Run it alone"):
        check_seeds(range(300))  # which pass without it
