"""Real workers that compute wrongly, or in another arithmetic."""

import json
import platform
import signal

import pytest

from croupier.training.folder import JobFolder
from tests.faults.rig import undisturbed
from tests.support import make_data, run_cli, send, train_here, wait_until

pytestmark = pytest.mark.slow
LIAR = {"LIAR": "1"}
# An old CPU's kernels, which have no fused multiply-add.
OLD_BLAS = {"OPENBLAS_CORETYPE": "Nehalem"}
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="it picks an x86 kernel")


def texts(rig, kind):
    return [each.text for each in rig.client.events(limit=500) if each.kind == kind]


@pytest.mark.parametrize(("path", "sound"), [("shared", 2), ("sparse", 2), ("leased", 1)])
def test_a_worker_that_spoils_one_gradient_in_ten_is_caught(rig, path, sound):
    rig.start_worker(name="liar", env=LIAR)
    for _ in range(sound):
        rig.start_worker()
    rig.start_master()
    rig.await_workers(sound + 1)
    name = rig.submit(path, audit=0.5)
    rig.assert_undisturbed([name])
    assert texts(rig, "audit")[0].startswith("Worker liar is dropped, as it computed ")
    job = rig.client.fetch(name).job
    assert job["audits"]["dropped_workers"] == ["liar"] and not job["mixed_environments"]
    assert "worker liar was dropped" in job["warnings"][-1]
    assert rig.client.job(name).warnings == job["warnings"]


def test_a_late_liar_costs_only_its_own_steps_and_stays_out_after_a_restart(rig):
    rig.start(1)
    rig.brake.touch()
    folder = JobFolder(rig.state_dir, name := rig.submit("shared", audit=0.8))
    clean = wait_until(folder.saved_step)
    rig.start_worker(name="liar", env=LIAR)
    wait_until(lambda: len(texts(rig, "audit")) == 2)
    went_back = texts(rig, "audit")[1]
    assert went_back.endswith("before the first answer of worker 'liar'")
    assert int(went_back.split("goes back to step ")[1].split(",")[0]) >= clean
    send(rig.master, signal.SIGKILL)
    rig.master.wait()
    rig.start_master()

    def reasons():
        return [y.reason for x in rig.client.workers() if x.name == "liar" for y in x.holdings]

    assert wait_until(reasons)[0].startswith("dropped, as it computed step")
    rig.assert_undisturbed([name])


def test_a_watcher_gets_again_the_evaluations_that_an_audit_undoes(rig):
    rig.start_worker(name="liar", env=LIAR)
    rig.start_master()
    rig.brake.touch()
    updates, seen = rig.client.watch(rig.submit("shared", audit=0.8)), {}

    def watch_until(condition):
        for update in updates:
            seen.update((x.values["step"], x.values["objective"]) for x in update.metrics)
            if condition():
                return

    expected = {each["step"]: each["objective"] for each in undisturbed("shared").metrics}
    watch_until(lambda: not seen.items() <= expected.items())
    rig.start_worker()
    rig.start_worker()
    watch_until(lambda: any("goes back" in each for each in texts(rig, "audit")))
    rig.release()
    watch_until(lambda: False)
    assert seen == expected


@on_x86
def test_one_arithmetic_waits_for_its_class_across_a_restart(rig):
    rig.start(1)
    rig.brake.touch()
    rig.await_step(name := rig.submit("shared", one_arithmetic=True), 2)
    roster = JobFolder(rig.state_dir, name).path / "roster.json"
    wait_until(roster.exists)
    for process in (rig.master, rig.workers["worker-0"]):
        send(process, signal.SIGKILL)
        process.wait()
    rig.start_master()
    rig.start_worker(name="old", env=OLD_BLAS)
    wait_until(lambda: texts(rig, "mix"))
    begun = json.loads(roster.read_text())["arithmetic"]
    assert f"a worker of arithmetic class {begun}, like worker-0" in rig.client.job(name).reason
    rig.start_worker(name="new")
    wait_until(lambda: "new" in rig.holders(name))
    shares = next(rig.client.watch(name)).shares
    assert {x.worker for x in shares if x.arithmetic == begun} == {"new"}
    assert run_cli("workers", *rig.options).stdout.count(f"\t{begun}\t") == 1
    rig.assert_undisturbed([name])
    job = rig.client.fetch(name).job
    assert job["arithmetic_classes"] == [begun] == undisturbed("shared").job["arithmetic_classes"]
    assert not job["mixed_environments"]


@on_x86
def test_a_mix_is_judged_by_the_bits(rig):
    rig.start_worker()
    rig.start_worker(env=OLD_BLAS)
    rig.start_master()
    rig.await_workers(2)
    assert len({each.arithmetic for each in rig.client.workers()}) == 2
    for path, is_mix in (("sparse", False), ("shared", True)):
        rig.client.wait(name := rig.submit(path, audit=1, epochs=8))
        job = rig.client.fetch(name).job
        assert len(job["environments"]) == 2 and job["mixed_environments"] == is_mix
        assert len(job["arithmetic_classes"]) == 1 + is_mix == 1 + len(texts(rig, "mix"))
        assert job["audits"]["steps"] == job["steps"] and not texts(rig, "audit")


@on_x86
def test_the_masters_arithmetic_counts_where_its_pilot_runs_chose_a_default(rig):
    rig.start_worker()
    rig.start_master(env=OLD_BLAS)
    X, y = make_data(200, 30)
    data = X, y[::-1].copy()  # nothing to learn, so the pilot stops the job early
    for options, is_mix in (({"epochs": 3}, False), ({}, True)):
        result = rig.client.submit(data, model="mlp:64", **options)
        rig.client.wait(result.name)
        assert rig.client.fetch(result.name).job["mixed_environments"] == is_mix
    assert not train_here(data, model="mlp:64").job["mixed_environments"]
