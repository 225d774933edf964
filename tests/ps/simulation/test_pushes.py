"""Late, repeated, misshapen and non-finite pushes never reach the weights."""

from dataclasses import replace

import numpy as np
import pytest

from croupier.training.checkpoints import begin_snapshot
from croupier.v1.worker_pb2 import FromWorker
from tests.ps.simulation.recipes import plain

PATHS = pytest.mark.parametrize("path", ["dense", "sparse", "shared"])


def at_step_five(world, path, **options):
    links = [world.add_worker(), world.add_worker()]
    run = world.add_job(plain(30, sparse=path == "sparse", **options), shared=path == "shared")
    world.run_until(lambda: run.step == 5)
    assert all(peer.attached == (path == "shared") for peer in run.job.peers.values())
    return run, links


def weights_of(run):
    return run.job.training.parameters.iterate().tobytes()


@PATHS
def test_late(world, path):
    run, links = at_step_five(world, path)
    links[0].frozen_until = world.now + 0.2
    ticket = world.task_of(links[0]).ticket
    world.run_until(lambda: world.delivered[-1].message.ticket == ticket)
    assert 5 < run.step < 30
    world.finish()
    run.check_success()


@PATHS
def test_repeated(world, path):
    run, links = at_step_five(world, path)
    while run.step < 10:
        for push in list(world.delivered[-6:]):
            for link in links:
                world.deliver(link, push)
        world.run_for(0.001)
    world.finish()
    run.check_success()


def test_meant_for_an_earlier_life_of_the_master(world):
    world.add_worker()
    run = world.add_job(plain(30))
    world.run_until(lambda: run.step == 10)
    old = {push.message.ticket: push for push in world.delivered}
    world.restart_master()
    world.run_until(lambda: run.step == 3)
    (link,) = world.links.values()
    before = weights_of(run)
    world.deliver(link, old[world.task_of(link).ticket])
    assert weights_of(run) == before
    world.finish()
    run.check_success()


@PATHS
@pytest.mark.parametrize(
    "spoil",
    [
        lambda payload: payload[:8] or b"\0" * 8,
        lambda payload: payload + b"\xff" * 8,
        lambda payload: payload + np.int32(10**6).tobytes(),
        lambda payload: payload + b"\0",
    ],
    ids=["short", "long", "far coordinate", "ragged"],
)
def test_misshapen(world, path, spoil):
    run, links = at_step_five(world, path)
    links[0].tamperings.append(lambda push: replace(push, payload=spoil(push.payload)))
    world.finish()
    assert world.expelled == [links[0].id]
    run.check_success()


@pytest.mark.parametrize("fields", [{"payload": b"\0" * 8}, {"text": "[1]"}, {"text": "{"}])
def test_misshapen_first_weights(world, fields):
    def spoil(push):
        push.message.MergeFrom(FromWorker(text=fields.get("text")))
        return replace(push, payload=fields.get("payload", push.payload))

    world.add_worker().tamperings.append(spoil)
    run = world.add_job(plain(10))
    world.finish()
    assert world.expelled
    run.check_success()


@PATHS
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_not_finite(world, path, value, optimizer):
    run, links = at_step_five(world, path, optimizer=optimizer, average=True)
    before = begin_snapshot(run.job.training)().tensors

    def spoil(push):
        if slots := run.job.peers[links[1].id].task[2]:
            slots[0][0] = value
            return push
        return replace(push, payload=np.float64(value).tobytes() + push.payload[8:])

    links[1].tamperings.append(spoil)
    world.finish()
    assert "at step 5 " in run.failure and "finite" in run.failure
    for name, tensor in begin_snapshot(run.job.training)().tensors.items():
        assert tensor.tobytes() == before[name].tobytes()


def test_first_weights_that_are_not_finite(world):
    world.add_worker().tamperings.append(
        lambda push: replace(push, payload=np.float64("nan").tobytes() + push.payload[8:])
    )
    run = world.add_job(plain(10))
    world.finish()
    assert "first weights" in run.failure
