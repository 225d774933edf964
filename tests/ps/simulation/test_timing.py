"""Stalls, stragglers and turns. All times are the simulator's, so the machine's load is no matter."""

from math import inf

import pytest

from tests.ps.simulation.recipes import plain
from tests.ps.simulation.world import World


def under_way(world, recipe, workers=3, **how):
    links = [world.add_worker(**how) for _ in range(workers)]
    run = world.add_job(recipe)
    world.run_until(lambda: run.step == 10)
    return run, links


def time_for(world, run, steps):
    goal = run.step + steps
    return world.run_until(lambda: run.step >= goal, 10_000)


def test_a_job_without_workers_says_why_and_counts_no_time(world):
    run = world.add_job(plain(40))
    assert "No worker is connected" in world.why_waiting(run)
    link = world.add_worker(load_s=1)
    assert "loading" in world.why_waiting(run)
    world.run_until(lambda: run.step == 10)
    assert world.why_waiting(run) == ""
    world.kill(link)
    world.run_for(60)
    assert run.step == 10 and "No worker is connected" in world.why_waiting(run)
    world.add_worker()
    world.finish()
    run.check_success()
    assert run.job.training.record.train_seconds < 1


def test_shards_follow_workers_in_the_middle_of_an_epoch(world):
    run, (first,) = under_way(world, plain(50), workers=1)
    second = world.add_worker()
    time_for(world, run, 5)
    assert world.holdings(run) == {first.name: 0x0F, second.name: 0xF0}
    world.kill(first)
    assert world.holdings(run) == {second.name: 0xFF}
    world.finish()
    run.check_success()
    assert [each["cpu"] for each in run.record.environments] == [first.name, second.name]


def test_the_first_worker_to_load_waits_for_the_rest(world):
    early, late = world.add_worker(load_s=0.1), world.add_worker(load_s=1)
    run = world.add_job(plain(20))
    world.run_until(lambda: world.holdings(run))
    assert world.holdings(run) == {early.name: 0x0F, late.name: 0xF0}


@pytest.mark.parametrize("fate", ["never loads", "dies"])
def test_but_not_for_long(world, fate):
    world.add_worker(load_s=0.1)
    late = world.add_worker(load_s=inf)
    run = world.add_job(plain(20))
    if fate == "dies":
        world.after(0.5, lambda: world.kill(late))
    assert world.run_until(lambda: run.step) < (0.6 if fate == "dies" else 2.3)


def test_nor_a_second_time(world):
    run, (first,) = under_way(world, plain(20), workers=1)
    world.kill(first)
    world.add_worker(load_s=0.1)
    world.add_worker(load_s=inf)
    assert time_for(world, run, 1) < 0.2


@pytest.mark.parametrize("killed", [1, 2])
def test_killed_workers_stall_a_job_for_under_a_second(world, killed):
    run, links = under_way(world, plain(50))
    for link in links[:killed]:
        world.kill(link)
    assert time_for(world, run, 2) < 1


@pytest.mark.parametrize("holds_all_rows", [True, False])
@pytest.mark.parametrize("shard_s", [0.001, 0.03, 0.3])
def test_a_frozen_worker_costs_under_five_seconds_in_all(shard_s, holds_all_rows):
    def time_of_fifty_steps(fault):
        with World() as world:
            run, links = under_way(
                world, plain(100), shard_s=shard_s, holds_all_rows=holds_all_rows
            )
            fault(world, links[0])
            return time_for(world, run, 50)

    frozen = time_of_fifty_steps(lambda _, link: setattr(link, "frozen_until", inf))
    assert frozen - time_of_fifty_steps(World.kill) < 5


def test_a_worker_that_froze_in_one_job_does_not_hold_up_another(world):
    one, links = under_way(world, plain(500), workers=2)
    other = world.add_job(plain(500))
    world.run_until(lambda: other.step == 10)
    links[0].frozen_until = inf
    before = one.step, other.step
    world.run_for(3)
    assert one.step > before[0] + 50 and other.step > before[1] + 50


def test_nor_one_of_which_it_holds_the_only_shard(world):
    links = [world.add_worker(), world.add_worker()]
    small, other = world.add_job(plain(500, shards=1)), world.add_job(plain(500))
    world.run_until(lambda: small.step >= 10)
    (holder,) = (link for link in links if link.name in world.holdings(small))
    world.run_until(
        lambda: (task := world.task_of(holder)) and task.assignment.job.name == other.name
    )
    holder.frozen_until = inf
    assert time_for(world, small, 50) < 3


@pytest.mark.parametrize("workers", [1, 2, 3, 5])
def test_an_honest_one_minute_step_is_no_death(world, workers):
    links = [world.add_worker(shard_s=60 / -(-8 // workers)) for _ in range(workers)]
    run = world.add_job(plain(4))
    world.finish(1000)
    run.check_success()
    assert all(link.id in world.links for link in links) and not world.events("slow")
    assert run.job.training.record.train_seconds < 6 * 60


@pytest.mark.parametrize("shard_s", [0.005, 0.1])
@pytest.mark.parametrize("place", [0, 2])
def test_a_worker_slowed_tenfold_costs_under_a_fifth_of_the_speed(world, shard_s, place):
    run, links = under_way(world, plain(650), shard_s=shard_s)
    links[place].shard_s *= 10
    slowed_s = time_for(world, run, 400)
    assert {notice.worker for notice in world.events("slow")} == {links[place].name}
    world.kill(links[place])
    assert time_for(world, run, 200) / 200 > 0.8 * slowed_s / 400


def test_a_worker_that_recovers_gets_shards_again(world):
    run, links = under_way(world, plain(600), shard_s=0.01)
    links[0].shard_s *= 10
    world.run_until(lambda: links[0].name not in world.holdings(run))
    links[0].shard_s /= 10
    assert world.run_until(lambda: links[0].name in world.holdings(run)) < 11
    time_for(world, run, 50)
    assert links[0].name in world.holdings(run)


def test_a_slow_worker_is_better_than_none(world):
    run, links = under_way(world, plain(100), workers=2, shard_s=0.01)
    links[0].shard_s *= 10
    world.run_until(lambda: world.events("slow"))
    world.kill(links[1])
    assert world.holdings(run) == {links[0].name: 0xFF}


@pytest.mark.parametrize(("long_cost", "short_cost"), [(1, 1), (200, 1), (10_000, 100)])
def test_a_long_job_does_not_starve_a_short_one(world, long_cost, short_cost):
    for _ in range(3):
        world.add_worker()
    alone = world.add_job(plain(100), cost=short_cost)
    alone_s = world.finish()
    long = world.add_job(plain(5000), cost=long_cost)
    world.run_until(lambda: long.step == 3, 1000)
    short = world.add_job(plain(100), cost=short_cost)
    shared_s = world.run_until(lambda: short.failure is not None, 2000)
    long_step_s = 3 * 0.002 * long_cost
    assert shared_s < 2.5 * alone_s + 3 * long_step_s
    assert long.failure is None and long.step > 3
    alone.check_success()
    short.check_success()


def test_jobs_of_one_shard_take_different_workers(world):
    for _ in range(3):
        world.add_worker()
    runs = [world.add_job(plain(50, shards=1)) for _ in range(3)]
    world.run_until(lambda: all(run.step for run in runs))
    assert len({name for run in runs for name in world.holdings(run)}) == 3
