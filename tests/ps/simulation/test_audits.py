"""Workers that compute wrongly are caught, sound ones never, and the job ends with the right bits."""

from math import inf
from unittest.mock import patch

import pytest

from croupier.step.exchange import Kind
from ps.machine.sampling import Sampling
from ps.machine.verdicts import Identity, at_fault
from tests.ps.simulation.lies import Lies
from tests.ps.simulation.recipes import outcome_of, plain
from tests.ps.simulation.world import as_error

WAYS = {
    "spread": (plain(50), {}),
    "shared": (plain(50), {"shared": True}),
    "sparse": (plain(50, sparse=True), {}),
    "int8": (plain(50, compress="int8"), {}),
    "local steps": (plain(100, shards=4, local_steps=2), {}),
    "leased": (plain(300, shards=2), {"always_spread": False, "cost": 0.001}),
}


def start(world, sound, *lies):
    """The liars join first, so that one of them gets the first weights and any lease."""
    liars = [world.add_worker(name=f"liar-{n}", lies=each) for n, each in enumerate(lies)]
    return [*liars, *(world.add_worker() for _ in range(sound))]


def texts(world, kind="audit"):
    return [each.text for each in world.events(kind)]


@pytest.mark.parametrize("sound", [1, 2])
@pytest.mark.parametrize("way", WAYS)
def test_a_worker_that_spoils_some_gradients_is_dropped(world, way, sound):
    recipe, how = WAYS[way]
    start(world, sound, lies := Lies(0))
    run = world.add_job(recipe, audit=0.3, **how)
    with patch("ps.machine.spreading._FIRST_LEASE_ROUNDS", 8):
        world.run_until(lambda: run.step > 10)
        assert world.view(run).lease_s or way != "leased"
        world.checkpoint()  # which has its answers in it
        lies.share = 0.5
        world.finish()
    run.check_success()
    assert list(run.roster.dropped) == ["liar-0"] and not run.record.doubt
    assert ("a lease from step" in run.roster.dropped["liar-0"]) == (way == "leased")
    assert "liar-0" not in run.record.first_answers and not run.checkpoints
    assert texts(world)[0].startswith("Worker liar-0 is dropped, as it computed ")


@pytest.mark.parametrize("kind", [Kind.INITIALISE, Kind.EVALUATE])
def test_first_weights_and_evaluations_that_decide_are_audited(world, kind):
    start(world, 2, Lies(1, kind))
    run = world.add_job(plain(20, keep_best=True), audit=1)
    world.finish()
    run.check_success()
    assert list(run.roster.dropped) == ["liar-0"]


def test_an_evaluation_that_pulls_a_large_table_in_parts_is_audited(world, monkeypatch):
    monkeypatch.setattr("croupier.models.blocks.LARGE_TABLES", 0)
    monkeypatch.setattr("croupier.step.evaluation._BLOCKS_PER_PULL", 2)
    start(world, 2, Lies(1, Kind.EVALUATE))
    run = world.add_job(plain(20, sparse=True, keep_best=True), audit=1)
    world.finish()
    run.check_success()
    assert run.recipe.plan.blocks.has_large_tables
    assert "the evaluation at step 20" in run.roster.dropped["liar-0"]


def test_the_job_goes_back_only_to_before_the_liars_first_answer(world):
    start(world, 2)
    run = world.add_job(plain(200), audit=0.2)
    world.run_until(lambda: run.step == 30)
    world.checkpoint()
    world.add_worker(name="liar", lies=(lies := Lies(0)))
    world.run_until(lambda: run.step == 60)
    world.checkpoint()
    lies.share, first_life = 1, run.job
    world.run_until(lambda: run.job is not first_life)
    assert run.step == 30
    world.finish()
    run.check_success()


def test_answers_that_were_all_confirmed_are_kept(world):
    start(world, 2, lies := Lies(0))
    run = world.add_job(plain(50), audit=1)
    world.run_until(lambda: run.step == 30)
    world.checkpoint()
    lies.share, first_life = 1, run.job
    world.run_until(lambda: run.job is not first_life)
    assert run.step == 30
    world.finish()
    run.check_success()


def test_a_dropped_worker_stays_out_over_reconnections_and_restarts(world):
    liar, *_ = start(world, 2, lies := Lies(1))
    run = world.add_job(plain(100), audit=0.2)
    world.run_until(lambda: run.roster.dropped)
    told = lies.told
    world.kill(liar)
    liar.reconnect(restarted=True)
    world.run_until(lambda: run.step == 50)
    world.restart_master()
    world.run_until(lambda: len(world.links) == 3 and run.step == 20)
    (view,) = (each for each in world.view(run).assignments if each.worker_name == liar.name)
    assert view.reason.startswith("dropped, as it computed step ")
    world.finish()
    run.check_success()
    assert lies.told == told


def test_other_jobs_go_back_too_and_later_ones_do_without_it(world):
    start(world, 2, Lies(1))
    runs = [world.add_job(plain(100), audit=share) for share in (0.05, 0)]
    world.finish()
    runs.append(world.add_job(plain(20)))
    world.finish()
    assert runs[1].lied_to_by and not runs[2].lied_to_by
    for run in runs:
        run.check_success()


def test_two_liars_are_caught_by_one_sound_worker(world):
    start(world, 1, Lies(1), Lies(1, seed=1))
    run = world.add_job(plain(20), audit=1)
    world.finish()
    run.check_success()
    assert run.roster.dropped.keys() == {"liar-0", "liar-1"}


@pytest.mark.parametrize(
    ("sound", "lies", "reason"),
    [
        (0, [{}], "gave two answers for step 0, and no other could check it"),
        (1, [{"alike": True}], "there is no third of their arithmetic class"),
        (0, [{"seed": n} for n in range(3)], "no two of the workers"),
    ],
)
def test_a_dispute_that_cannot_be_decided_is_reported_once(world, sound, lies, reason):
    start(world, sound, *(Lies(1, **each) for each in lies))
    run = world.add_job(plain(10), audit=1)
    world.finish()
    assert run.failure == "" and not run.roster.dropped and reason in run.record.doubt
    assert texts(world) == [f"Job {run.name} cannot be repeated: {run.record.doubt}"]


def test_a_third_worker_that_joins_later_settles_the_doubt(world):
    start(world, 1, Lies(1, alike=True))
    run = world.add_job(plain(50), audit=1)
    world.run_until(lambda: run.step == 5)
    world.checkpoint()
    assert run.record.doubt
    world.add_worker()
    world.finish()
    run.check_success()
    assert list(run.roster.dropped) == ["liar-0"] and not run.record.doubt


@pytest.mark.parametrize("fault", ["freezes", "dies", "raises"])
def test_a_full_audit_outlasts_a_checker_that_fails(world, fault):
    links = start(world, 2)
    run = world.add_job(plain(10), audit=1)
    world.run_until(lambda: run.step == 5 and (task := world.task_of(links[1])) and task.check)
    if fault == "freezes":
        links[1].frozen_until = inf
    elif fault == "dies":
        world.kill(links[1])
    else:
        links[1].tamperings.append(as_error)
    world.finish()
    run.check_success()
    assert (run.record.audited_steps, run.record.audits_given_up) == (10, 0)


def test_a_round_that_nobody_is_left_to_check_is_computed_again(world):
    (liar,) = start(world, 0, lies := Lies(0))
    run = world.add_job(plain(10), audit=1)
    world.run_until(lambda: run.step == 5)
    lies.share = 1
    world.run_until(lambda: world.task_of(liar).check)
    world.kill(liar)
    world.run_for(1)
    world.add_worker()
    world.finish()
    run.check_success()
    assert lies.told


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize("way", ["spread", "sparse", "leased"])
def test_the_default_audit_checks_about_a_hundredth_for_under_two_percent(world, way, workers):
    start(world, workers)
    recipe, took_s = plain(1500, sparse=way == "sparse"), []
    for share in (0, 0.01):
        run = world.add_job(recipe, audit=share, always_spread=way != "leased")
        if way == "leased":
            run.cost, world.latency_s = 0.2, lambda: 0.002
        took_s.append(world.finish())
        run.check_success()
        assert bool(run.job.training.leases) == (way == "leased")
    assert took_s[0] < took_s[1] < 1.02 * took_s[0]
    assert run.record.audits >= (2 if way == "leased" else 7) and not run.record.audits_given_up
    assert run.record.audited_steps <= 16


@pytest.mark.slow
def test_jobs_that_keep_every_worker_busy_are_audited_too(world):
    start(world, 2)
    world.latency_s = lambda: 0.02
    runs = [world.add_job(plain(1500), audit=0.01, always_spread=False, cost=2) for _ in range(3)]
    world.finish()
    for run in runs:
        run.check_success()
    assert all(run.record.audits >= 5 for run in runs)


def test_the_default_audit_does_not_wait_for_a_frozen_worker(world):
    links = start(world, 2)
    run = world.add_job(plain(300), audit=0.01)
    world.run_until(lambda: (task := world.task_of(links[1])) and task.check)
    links[1].frozen_until, step = inf, run.step
    assert world.run_until(lambda: run.step > step) < 0.1
    assert run.record.audits_given_up == 1


def test_classes_that_differ_are_a_mix_and_no_fault(world):
    for arithmetic in ("usual", "other", "usual"):
        world.add_worker(arithmetic=arithmetic)
    run = world.add_job(plain(20), audit=1)
    world.finish()
    assert run.failure == "" and outcome_of(run.job.training) != run.recipe.undisturbed
    assert not texts(world) and run.record.audited_steps == 20
    (mix,) = texts(world, "mix")
    assert "the arithmetic classes usual, other" in mix


def test_one_arithmetic_takes_the_largest_class_and_waits_for_it(world):
    other = world.add_worker(arithmetic="other", load_s=0.001)
    usual = [world.add_worker() for _ in range(2)]
    run = world.add_job(plain(50), one_arithmetic=True)
    world.run_until(lambda: run.step == 10)
    assert world.holdings(run).keys() == {each.name for each in usual}
    for each in usual:
        world.kill(each)
    for _ in range(2):  # and again with no checkpoint to tell of the class
        world.run_for(60)
        waiting = world.why_waiting(run)
        assert f"a worker of arithmetic class usual, like {usual[0].name}" in waiting
        world.restart_master()
    world.add_worker()
    world.finish()
    run.check_success()
    assert run.record.arithmetic_classes == ["usual"]
    assert {each.worker for each in world.events("mix")} == {other.name}


@pytest.mark.parametrize(
    ("answers", "faulty"),
    [
        ("x y y", ""),  # a counter in the model's code can do that
        ("x yy y", "a"),
        ("xx y x", "b"),
        ("xy yy", "a"),
        ("xz yy", "a"),
        ("x yy", ""),
        ("xx yy", ""),
        ("xy yz yz", ""),
        ("xy", ""),
    ],
)
def test_who_is_at_fault(answers, faulty):
    given = {Identity(x, 0): list(each) for x, each in zip("abc", answers.split(), strict=False)}
    assert "".join(each.name for each in at_fault(given)) == faulty


def test_a_slow_first_round_does_not_put_off_the_audits():
    sampling = Sampling(0.01, False, False, 0)
    sampling.passed(Kind.GRADIENT, 1, 10.0)
    for _ in range(150):
        sampling.passed(Kind.GRADIENT, 1, 0.001)
    assert sampling.choose(Kind.GRADIENT, 1)
