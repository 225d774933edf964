"""Promise 3, without faults: who computes, and how tensors and rows travel, changes nothing."""

import os
import sys

import numpy as np
import psutil
import pytest

import croupier
from croupier.client.observer import Observer
from croupier.client.request import parse_options
from croupier.client.submission import read_submission
from croupier.launch.engines import Place, open_engine
from croupier.step.tree import ROOT, TreeSum, tree_of
from tests.support import make_data, train_here

SPARSE, DENSE = make_data(83, 300, 3, 0.03), make_data(83, 300, 3)
JOBS = [
    (data, {"model": model, "shards": shards, "batch_size": size, "epochs": 2} | extra)
    for data, model in [(SPARSE, "softmax"), (DENSE, "softmax"), (DENSE, "mlp:40,8")]
    for shards, size, extra in [
        (8, 1, {}),
        (7, 5, {"order": "local", "average": True}),
        (6, 5, {"optimizer": "adagrad", "clip": 0.1}),
        (3, 20, {"order": "iid", "momentum": 0.5}),
        # Shards of unequal length, some empty in an epoch's last step, which is a round by itself.
        (8, 1, {"local_steps": 5, "optimizer": "adagrad"}),
        (7, 2, {"local_steps": "epoch", "compress": "int8", "outer_momentum": 0.5}),
        (6, 2, {"local_steps": 3, "compress": "bf16", "optimizer": "adamw", "average": True}),
        (5, 4, {"compress": "bf16"}),
        (7, 3, {"compress": "int8"}),
    ]
]
JOBS.append((make_data(6, 300, 2, 0.03), {"shards": 9, "epochs": 3, "local_steps": 2}))


def outcome(result):
    return (
        result.weights_sha256,
        [each["objective"] for each in result.metrics],
        result.metrics[-1]["test_auc"],
    )


@pytest.mark.parametrize("shared_memory", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_any_number_of_workers(cluster, shared_memory):
    expected = [outcome(train_here(data, data, **options)) for data, options in JOBS]
    cluster.start_master()
    for count in (1, 2, 3, 5):
        while len(cluster.workers) < count:
            cluster.start_worker(*([] if shared_memory else ["--no-shared-memory"]))
        cluster.await_workers(count)
        assert [
            outcome(cluster.client.train(data, data, spread="always", **options))
            for data, options in JOBS
        ] == expected
    workers = list(cluster.client.workers())
    assert all(worker.tasks and worker.shared_memory == shared_memory for worker in workers)


@pytest.mark.slow
def test_leases_change_nothing(running_cluster):
    client, leased = running_cluster.client, 0
    balanced = SPARSE, {"order": "balanced", "batch_size": 2}
    for data, options in [*JOBS, balanced]:
        options = options | {"epochs": 12, "eval_every": 7}
        there, here = client.train(data, data, **options), train_here(data, data, **options)
        assert outcome(there) == outcome(here), options
        leased += there.summary["rounds"] < here.summary["rounds"]
    assert leased > len(JOBS) // 2


def test_what_travels(running_cluster):
    def sent(data, **options):
        # One shard, since a busy machine may have either worker set aside.
        options |= {"shards": 1, "batch_size": 4, "epochs": 2, "spread": "always"}
        summary = running_cluster.client.train(data, **options).summary
        return summary["bytes_exchanged"] / summary["rounds"] / 2  # both ways

    dense, wide = make_data(320, 2000), make_data(320, 20_000, density=0.0005)
    for options, width in ({}, 8), ({"compress": "bf16"}, 2), ({"compress": "int8"}, 1):
        # A backup for a late answer may add to it.
        assert 2001 * width <= sent(dense, **options) < 2001 * width * 1.5
    assert sent(wide, local_steps=5) < 5 * 4 * 10 * 12 * 1.5  # its batches' entries, and no more


@pytest.mark.slow
def test_64_workers_on_64_shards(cluster):
    data, options = (
        make_data(1000, 300, 3),
        {"model": "mlp:40", "shards": 64, "batch_size": 2, "epochs": 3},
    )
    cluster.start_master()
    for count in range(1, 65):
        cluster.start_worker()
        if count % 8 == 0:
            cluster.await_workers(count)
    result = cluster.client.train(data, spread="always", **options)
    assert result.weights_sha256 == train_here(data, **options).weights_sha256
    assert all(worker.tasks for worker in cluster.client.workers())


def test_a_local_cluster_ignores_the_users_own_ps_and_worker_files(tmp_path, monkeypatch):
    for name in ("ps.py", "worker.py"):
        (tmp_path / name).write_text("raise SystemExit(3)")
    monkeypatch.chdir(tmp_path)
    result = croupier.train(DENSE, workers=2, epochs=2, progress=False)
    assert result.weights_sha256 == train_here(DENSE, epochs=2).weights_sha256


def test_a_model_larger_than_a_message(cluster):
    data, options = make_data(20, 3000), {"model": "mlp:500", "epochs": 2, "shards": 3}
    result = cluster.start(2, ["--no-shared-memory"]).client.train(data, spread="always", **options)
    assert result.model.tensors["layers.0.weight"].nbytes > 4 << 20
    assert result.weights_sha256 == train_here(data, **options).weights_sha256


@pytest.mark.parametrize("density", [1.0, 0.1])
@pytest.mark.slow
def test_small_caches_move_rows_as_the_paper_says(cluster, density):
    X, y = data = make_data(2000, 100, 2, density)
    stored = X.nbytes if density == 1 else X.nnz * 12 + 2000 * 8
    cluster.start(2, worker_options=["--cache-mib", 0.8 * stored / 2**20])
    moved = {}
    for order in ("local", "global", "balanced"):
        options = {"order": order, "epochs": 3, "shards": 4, "batch_size": 50}
        result = cluster.client.train(data, (X[:50], y[:50]), **options)
        assert result.weights_sha256 == train_here(data, **options).weights_sha256
        moved[order] = [each["bytes_moved"] for each in result.metrics]
    for order in ("local", "global"):
        options |= {"order": order, "local_steps": 4}
        result = cluster.client.train(data, **options)
        assert result.weights_sha256 == train_here(data, **options).weights_sha256
    assert moved["local"][0] > stored
    assert moved["local"][1:] == [0, 0]
    assert min(moved["global"]) > stored


def test_the_file_format_does_not_decide_the_model():
    for X, y in (SPARSE, DENSE):
        dense = X if isinstance(X, np.ndarray) else X.toarray()
        stored_sparse = type(SPARSE[0])(dense)
        assert (
            train_here((dense, y), epochs=2).weights_sha256
            == train_here((stored_sparse, y), epochs=2).weights_sha256
        )


def test_evaluating_more_often_changes_nothing():
    options = {"epochs": 2, "batch_size": 1, "average": True, "l2": 0.5}
    watched = train_here(SPARSE, eval_every=3, **options)
    assert [each["step"] for each in watched.metrics] == [3, 6, 9, 11, 12, 15, 18, 21, 22]
    assert watched.weights_sha256 == train_here(SPARSE, **options).weights_sha256


def test_the_tree_adds_in_one_order_however_sums_arrive():
    generator = np.random.default_rng(0)

    def spelt_out(tree, node):
        span = tree.spans[node]
        if len(span) == 1:
            return str(span.start)
        if not tree.masks[2 * node + 1]:
            return spelt_out(tree, 2 * node)
        return f"({spelt_out(tree, 2 * node)}+{spelt_out(tree, 2 * node + 1)})"

    assert spelt_out(tree_of(7), ROOT) == "(((0+1)+(2+3))+((4+5)+6))"
    for shards in [*range(1, 20)] * 10:
        tree = tree_of(shards)
        total = TreeSum(tree, lambda left, right: f"({left}+{right})")
        while total.covered != tree.all:
            for node in tree.cover(int(generator.integers(tree.all + 1))):
                total.put(node, spelt_out(tree, node))
        assert total.take_total() == spelt_out(tree, ROOT)


def test_threads_reach_only_the_gradient(running_cluster):
    data, options = make_data(128, 3000, 10), {"clip": 0.01, "threads": 2, "epochs": 2}
    result = running_cluster.client.train(data, spread="always", **options)
    assert result.weights_sha256 == train_here(data, **options).weights_sha256


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux binds processes to cores")
@pytest.mark.slow
def test_local_workers_get_a_core_each_only_if_they_fill_the_machine(tmp_path):
    allowed = os.sched_getaffinity(0)
    if len(cores := set(sorted(allowed)[:2])) < 2:
        pytest.skip("it needs two cores")

    def cores_of_workers(workers, **options):
        job = read_submission(parse_options(options), make_data(), None, tmp_path, print)
        with open_engine(Place(workers)) as engine:
            engine.run(job, None, Observer())
            # Not all of this process's children, since other tests' may be ending.
            ours = [psutil.Process(each.pid) for each in engine.cluster._processes[1:]]
            ours += [child for each in ours for child in each.children(recursive=True)]
            threads = [thread.id for each in ours for thread in each.threads()]
            return {frozenset(os.sched_getaffinity(thread)) for thread in threads}

    os.sched_setaffinity(0, cores)
    try:
        assert cores_of_workers(2, epochs=1) == {frozenset([core]) for core in cores}
        assert cores_of_workers(2, epochs=1, threads=2) == {frozenset(cores)}
        assert cores_of_workers(1, epochs=1) == {frozenset(cores)}
    finally:
        os.sched_setaffinity(0, allowed)
