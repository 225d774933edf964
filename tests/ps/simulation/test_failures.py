"""What counts against a batch, and what never does."""

import pytest

from croupier.v1.worker_pb2 import FromWorker, ToWorker
from tests.ps.simulation.recipes import plain
from tests.ps.simulation.world import as_error


@pytest.mark.parametrize("raises", [False, True])
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("workers", [1, 3])
def test_a_bad_batch_fails_its_job_alone(world, raises, sparse, workers):
    for _ in range(workers):
        world.add_worker()
    bad = world.add_job(plain(20, sparse=sparse), poison=(7, 5), poison_raises=raises)
    good = world.add_job(plain(100))
    world.finish()
    assert "computing shard 5 at step 7 (in epoch 1)" in bad.failure
    assert ("ValueError: no" if raises else "SIGSEGV") in bad.failure
    good.check_success()


def test_most_of_a_large_fleet_never_meets_the_bad_batch(world):
    for _ in range(32):
        world.add_worker()
    run = world.add_job(plain(20, shards=32), poison=(7, 5))
    world.finish()
    assert "shard 5 at step 7" in run.failure
    assert len(world.events("left")) <= 7


def test_any_number_of_lost_connections_on_one_step_fail_nothing(world):
    link, run = world.add_worker(), world.add_job(plain(20, shards=1))
    world.run_until(lambda: run.step == 7)
    for _ in range(50):
        world.kill(link)
        link = world.add_worker()
        world.run_until(lambda: world.task_of(link))  # noqa: B023
    assert run.step == 7
    world.finish()
    run.check_success()


def test_a_worker_whose_every_task_raises_does_not_fail_a_job(world):
    broken, _ = world.add_worker(), world.add_worker()
    run = world.add_job(plain(50))
    world.run_until(lambda: run.step == 3)
    broken.tamperings.extend([as_error] * 1000)
    world.finish()
    assert world.events("error")
    run.check_success()


def test_crashes_at_different_steps_do_not_add_up(world):
    world.add_worker()
    run = world.add_job(plain(20, shards=1))
    for step in range(2, 12):
        world.run_until(lambda: run.step == step)  # noqa: B023
        (link,) = world.links.values()
        link.crash(run.job.handle, ToWorker.GRADIENT, step)
    world.finish()
    assert len(world.events("crash")) == 10
    run.check_success()


def crash_on_loading(world, name, victim):
    def load(run):
        if run is victim:
            (link,) = (each for each in world.links.values() if each.name == name)
            link.crash(run.job.handle, ToWorker.OPEN)

    return load


def test_a_job_that_crashes_whoever_loads_it_fails_alone(world):
    links = [world.add_worker(), world.add_worker()]
    good, bad = world.add_job(plain(50)), world.add_job(plain(20))
    for link in links:
        link.load = crash_on_loading(world, link.name, bad)
    world.finish()
    assert "loading the job failed" in bad.failure and "SIGSEGV" in bad.failure
    good.check_success()


def test_a_worker_too_small_to_load_a_job_is_left_out_of_it(world):
    small, _ = world.add_worker(), world.add_worker(shard_s=0.1)
    run = world.add_job(plain(20))
    small.load = crash_on_loading(world, small.name, run)
    world.finish()
    run.check_success()
    assert len(world.events("left")) == 2


def test_a_worker_back_from_a_crash_gets_no_task_while_it_loads(world):
    link, run = world.add_worker(), world.add_job(plain(50))
    world.run_until(lambda: run.step == 3)
    link.crash(run.job.handle, ToWorker.GRADIENT, 3, -1)
    world.run_until(lambda: world.links)
    (link,) = world.links.values()
    world.run_until(lambda: not (link._inbox or link._busy))
    link.load_s = 5
    world.add_job(plain(20))
    world.run_for(4)
    assert run.step == 3 and "loading" in world.why_waiting(run)
    world.finish()
    run.check_success()


def refusing(kind):
    return lambda _: FromWorker(kind=kind, text="no such model")


def test_a_job_that_no_worker_can_take_waits_for_one_that_can(world):
    world.add_worker().load = refusing(FromWorker.UNABLE)
    run = world.add_job(plain(20))
    world.run_for(10)
    assert world.why_waiting(run) == "No worker can take this job: no such model"
    world.add_worker()
    world.finish()
    run.check_success()


def test_a_job_that_breaks_on_loading_fails(world):
    world.add_worker().load = refusing(FromWorker.BROKEN)
    run = world.add_job(plain(20))
    world.finish()
    assert "no such model" in run.failure


def test_unless_it_has_run_elsewhere(world):
    link, run = world.add_worker(), world.add_job(plain(20))
    world.run_until(lambda: run.step == 5)
    world.kill(link)
    world.add_worker().load = refusing(FromWorker.BROKEN)
    world.run_for(10)
    world.add_worker()
    world.finish()
    run.check_success()


def restart_whole(world, link):
    """As Kubernetes does to a container that has run out of memory."""
    world.kill(link)
    world.after(1.0, lambda: link.reconnect(restarted=True))


def named(world, name):
    return next((each for each in world.links.values() if each.name == name), None)


@pytest.mark.parametrize("loading", [False, True])
@pytest.mark.parametrize("workers", [1, 3])
def test_a_job_that_gets_whole_containers_killed_fails_alone(world, workers, loading):
    links = [world.add_worker() for _ in range(workers)]
    good, bad = world.add_job(plain(100)), world.add_job(plain(20), poison=(7, 5))
    bad.poison_kills = lambda link: restart_whole(world, link)
    for link in links if loading else ():
        link.load = lambda run, name=link.name: (
            restart_whole(world, named(world, name)) if run is bad else None
        )
    world.finish()
    assert f"gets past step {0 if loading else 7} " in bad.failure and "memory" in bad.failure
    good.check_success()


def test_restarts_with_progress_between_them_fail_nothing(world):
    world.add_worker(name="pod")
    run = world.add_job(plain(50, shards=1))
    for step in range(2, 40, 2):
        world.run_until(lambda: run.step == step and named(world, "pod"))  # noqa: B023
        restart_whole(world, named(world, "pod"))
    world.finish()
    run.check_success()


def test_a_worker_that_keeps_losing_its_connection_fails_nothing(world):
    link, run = world.add_worker(name="pod"), world.add_job(plain(20, shards=1))
    for _ in range(20):
        world.run_until(lambda: world.task_of(link))  # noqa: B023
        world.kill(link)
        link.reconnect()
        link = named(world, "pod")
    world.finish()
    run.check_success()


def test_a_worker_that_lacked_something_for_a_moment_is_asked_again(world):
    link, run = world.add_worker(), world.add_job(plain(20))
    link.load = refusing(FromWorker.UNABLE)
    world.run_for(60)
    assert "no such model" in world.why_waiting(run) and len(world.events("error")) == 1
    link.load = lambda _: None
    world.finish()
    run.check_success()
