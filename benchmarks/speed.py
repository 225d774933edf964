"""Each kind of work beside its peer. Two workers and M = 2, unless a row says otherwise."""

import subprocess
import sys
import time
from dataclasses import replace
from statistics import median

import numpy as np

from benchmarks import click_rows, peers
from benchmarks.harness import CIFAR, RCV1, report, rows_per_s, steps_per_s
from croupier.client.observer import Observer
from croupier.data.rows import Csr
from croupier.launch.engines import OnCluster
from tests.support import Cluster, free_port

SPARSE = {"shards": 2, "batch_size": 5, "epochs": 4}
NETWORK = {"shards": 2, "batch_size": 20, "epochs": 8, "model": "mlp:64,32,16"}
DDP_STEPS, CLICK_ROWS, WIDE_FEATURES = 800, 4_000_000, 4_000_000


def sparse(harness):
    job = harness.job(RCV1, **SPARSE)
    work = peers.write_ddp_work(job, harness.folder() / "work.npz")
    rows = job.train.rows
    places = np.sort(
        np.random.default_rng(0).choice(WIDE_FEATURES, rows.features.width, replace=False)
    )
    spread_out = Csr(
        rows.features.indptr, places[rows.features.indices], rows.features.values, WIDE_FEATURES
    )
    wide = harness.read((spread_out.to_scipy(), rows.labels), **SPARSE)
    figures = harness.in_turn(
        {
            "ours": lambda: steps_per_s(harness.run(job)),
            "wide": lambda: steps_per_s(harness.run(wide)),
            "empty": lambda: peers.empty_round(harness.folder(), job, 8000),
            "dense": lambda: peers.ddp(work, DDP_STEPS)[0],
            "sparse": lambda: peers.ddp(work, DDP_STEPS, sparse_gradient=True)[0],
        }
    )
    best, ours = max("dense", "sparse", key=lambda name: median(figures[name])), figures["ours"]
    report(
        "Logistic, RCV1 subset, b = 5",
        "steps/s",
        ours,
        f"DDP, {best} gradients",
        figures[best],
        "5×",
    )
    report("The same", "steps/s", ours, "An empty gRPC round", figures["empty"], "0.6×")
    report(
        "The same on 4 million features",
        "steps/s",
        figures["wide"],
        "Itself at 47,236",
        ours,
        "0.8×",
    )


def network(harness):
    job = harness.job(CIFAR, **NETWORK)
    short = harness.job(CIFAR, **NETWORK | {"epochs": 4})
    as_module = {"model": f"{peers.HERE / 'network.py'}:make", "optimizer": "sgd", "lr": 0.02}
    module = harness.job(CIFAR, **NETWORK | as_module)
    work = peers.write_ddp_work(job, harness.folder() / "work.npz")
    figures = harness.in_turn(
        {
            "ddp": lambda: peers.ddp(work, DDP_STEPS)[0],
            "shared": lambda: steps_per_s(harness.run(job)),
            "tcp": lambda: steps_per_s(harness.run_on_tcp(short, "--no-tls")),
            "tls": lambda: steps_per_s(harness.run_on_tcp(short)),
            "module": lambda: steps_per_s(harness.run(module)),
        }
    )
    for name, work, target in [
        ("shared", "`mlp:64,32,16`, CIFAR-10 subset, b = 20", "3.5×"),
        ("tcp", "The same over TCP, without shared memory", "1×"),
        ("tls", "The same with TLS", ""),
        ("module", "The same as a PyTorch module", "1.5×"),
    ]:
        report(work, "steps/s", figures[name], "DDP", figures["ddp"], target)


def clicks(harness):
    folder = harness.folder()
    for name, rows, seed in ("train", CLICK_ROWS, 0), ("test", CLICK_ROWS // 10, 1):
        click_rows.write(folder / name, rows, seed)
        click_rows.write_vw(folder / f"{name}.vw", rows, seed)
    job = harness.read(
        folder / "train", folder / "test", label=click_rows.LABEL, shards=2, epochs=1
    )
    cached = "-b", 22, "--cache_file", folder / "cache"
    peers.vowpal_wabbit("-d", folder / "train.vw", *cached, "-f", folder / "model")
    _, their_loss = peers.vowpal_wabbit("-d", folder / "test.vw", "-t", "-i", folder / "model")
    losses = []

    def ours():
        result = harness.run(job)
        losses.append(result.summary["test_log_loss"])
        return rows_per_s(result)

    figures = harness.in_turn(
        {"ours": ours, "vw": lambda: CLICK_ROWS / peers.vowpal_wabbit(*cached, "--passes", 1)[0]}
    )
    work = f"One pass over {CLICK_ROWS:,} click rows, to test log loss {losses[0]:.4f}"
    peer = f"Vowpal Wabbit from its cache, to {their_loss:.4f}"
    report(work, "rows/s", figures["ours"], peer, figures["vw"], "1×")


def workers(harness):
    job = harness.job(CIFAR, model="mlp:1024,1024", shards=2, batch_size=512, epochs=3)
    figures = harness.in_turn(
        {count: lambda count=count: steps_per_s(harness.run(job, count)) for count in (1, 2)}
    )
    report(
        "`mlp:1024,1024`, b = 512",
        "steps/s",
        figures[2],
        "Itself with one worker",
        figures[1],
        "1.7×",
    )


def alone(harness):
    job = harness.job(RCV1, shards=8, batch_size=128, epochs=100)
    figures = harness.in_turn(
        {"ours": lambda: rows_per_s(harness.run(job, 0)), "peer": lambda: peers.sgd_classifier(job)}
    )
    work = "`--workers 0`, RCV1 subset, M = 8, b = 128"
    report(work, "rows/s", figures["ours"], "scikit-learn's `SGDClassifier`", figures["peer"], "1×")


def launch(harness):
    work = peers.write_ddp_work(harness.job(CIFAR, **NETWORK), harness.folder() / "work.npz")
    command = [sys.executable, peers.HERE / "first_step.py", harness.data / CIFAR]

    def ours():
        launched = time.time()
        return float(subprocess.check_output(command)) - launched

    figures = harness.in_turn({"ours": ours, "ddp": lambda: peers.ddp(work, 2)[1]})
    report(
        "Launch to first step, the network",
        "s",
        figures["ours"],
        "DDP under torchrun",
        figures["ddp"],
        "≤ 0.5×",
    )


def balanced(harness):
    options = {"shards": 4, "batch_size": 16, "epochs": 12, "lr": 0.05, "schedule": "constant"}
    job = harness.job("a9a.bz2", intercept=False, scale="none", l2=32561**-0.5, **options)

    def epoch_s(order):
        result = harness.run(replace(job, spec=replace(job.spec, order=order)))
        return result.job["train_seconds"] / options["epochs"]

    figures = harness.in_turn(
        {order: lambda order=order: epoch_s(order) for order in ("balanced", "global")}
    )
    work = "`balanced`, a9a, M = 4, b = 16"
    report(work, "s an epoch", figures["balanced"], "`global`", figures["global"], "≤ 1.3×")


def page(harness):
    from benchmarks.observed import observed

    job, http = harness.job(RCV1, **SPARSE | {"epochs": 20}), f"127.0.0.1:{free_port()}"
    with Cluster(harness.folder()) as cluster:
        engine = OnCluster(cluster.start(2, ["--http", http]).client)

        def watched():
            with observed(http, cluster.credentials) as watching:
                speed = unwatched()
            assert watching.polls and watching.scrapes
            return speed

        def unwatched():
            return steps_per_s(engine.run(job, None, Observer()))

        figures = harness.in_turn({"watched": watched, "unwatched": unwatched})
    work = "The RCV1 job, with the page open and metrics scraped"
    report(work, "steps/s", figures["watched"], "Itself unwatched", figures["unwatched"], "0.95×")


ALL = [sparse, network, clicks, workers, alone, launch, balanced, page]
