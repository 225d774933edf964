"""How cost grows with workers, parameters and rows. These read /proc, and so need Linux."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from math import log2

import numpy as np
import psutil
from grpc_health.v1 import health_pb2, health_pb2_grpc

from benchmarks import click_rows
from benchmarks.harness import CIFAR, RCV1
from croupier.client.observer import Observer
from croupier.launch.engines import OnCluster
from croupier.rpc.channels import open_channel
from croupier.rpc.credentials import read_credentials
from tests.support import Cluster, make_data

MB = 1e6
_STEPS = 3000


def _cpu_s(process):
    family = [process, *process.children(recursive=True)]
    return sum(sum(each.cpu_times()[:2]) for each in family)


def _status_bytes(pid, field):
    with open(f"/proc/{pid}/status") as status:  # noqa: PTH123
        return next((int(line.split()[1]) * 1024 for line in status if line.startswith(field)), 0)


def _master_cpu_a_step_s(cluster, name):
    master = psutil.Process(cluster.master.pid)
    updates = (update.job for update in cluster.client.watch(name))
    marks = [(each.step, _cpu_s(master)) for each in updates if 0 < each.step < each.steps]
    (first, before), (last, after) = marks[1], marks[-1]
    return (after - before) / (last - first)


def many_workers(harness):
    rows = harness.job(RCV1).train.rows
    with Cluster(harness.folder()) as cluster:
        cluster.start_master("--no-tls")
        for count in (2, 8, 32, 64):
            while len(cluster.workers) < count:
                cluster.start_worker()
                if len(cluster.workers) % 4 == 0 or len(cluster.workers) == count:
                    cluster.await_workers(len(cluster.workers))
            # One epoch of as many steps each time, so that no evaluation falls into the measure.
            picked = rows[np.arange(count * 5 * _STEPS) % len(rows)]
            data = picked.features.to_scipy(), picked.labels
            job = harness.read(data, shards=count, batch_size=5, epochs=1)
            name = cluster.client.create_job(job).name
            while len(cluster.holders(name)) < count:
                time.sleep(0.05)
            step_us = _master_cpu_a_step_s(cluster, name) * 1e6
            same = cluster.client.job(name).weights_sha256 == harness.run(job, 0).weights_sha256
            print(
                f"{count} workers and shards: master CPU {step_us:,.0f} µs a step, "
                f"{step_us / count:.0f} a worker; bits of --workers 0: {same}",
                flush=True,
            )
        idle = [psutil.Process(worker.pid) for worker in cluster.workers.values()]
        time.sleep(2)
        before = sum(map(_cpu_s, idle))
        time.sleep(10)
        print(f"An idle worker: {(sum(map(_cpu_s, idle)) - before) / len(idle) / 10:.3%} of a core")


def feeding(harness):
    """How many workers a master can feed before they wait for as long as they compute."""
    print("| Network | b | Each way | Arithmetic | TLS | Master's CPU | 10 Gbit/s | 100 Gbit/s |")
    for model, size, epochs in [
        ("mlp:64,32,16", 20, 6),
        ("mlp:64,32,16", 512, 60),
        ("mlp:1024,1024", 512, 8),
        ("mlp:1024,1024", 4096, 20),
    ]:
        job = harness.job(CIFAR, model=model, shards=2, batch_size=size, epochs=epochs)
        alone = harness.run(job, 0)
        row_s = alone.job["train_seconds"] / (alone.job["rows"] * epochs)
        model_bytes = sum(tensor.nbytes for tensor in alone.model.tensors.values())
        for tls in False, True:
            with Cluster(harness.folder()) as cluster:
                cluster.start(2, ["--no-shared-memory", *([] if tls else ["--no-tls"])])
                cpu_s = _master_cpu_a_step_s(cluster, cluster.client.create_job(job).name) / 2
            # The pushes of a step come after its pulls, so a full-duplex link is no help.
            fed = [size * row_s / max(cpu_s, 2 * 8 * model_bytes / rate) for rate in (1e10, 1e11)]
            print(
                f"| `{model}` | {size} | {model_bytes / MB:.1f} MB | {size * row_s * 1e3:.1f} ms | "
                f"{'yes' if tls else 'no'} | {cpu_s * 1e3:.1f} ms | {fed[0]:.1f} | {fed[1]:.1f} |",
                flush=True,
            )


def feeding_with_rounds(harness):
    """The same from 64 real workers under local steps, whose cost to the master is by the round."""
    network = {"model": "mlp:64,32,16", "optimizer": "sgd"}
    with Cluster(harness.folder()) as cluster:
        cluster.start_master("--no-shared-memory")
        for count in range(1, 65):
            cluster.start_worker()
            if count % 4 == 0:
                cluster.await_workers(count)
        for compress in "none", "int8":
            short = {"batch_size": 1, "local_steps": 2, "epochs": 2, "compress": compress}
            name = cluster.client.create_job(harness.job(CIFAR, shards=64, **network | short)).name
            while len(cluster.holders(name)) < 64:
                time.sleep(0.5)
            cpu_s = _master_cpu_a_step_s(cluster, name) * 2 / 64
            summary = cluster.client.fetch(name).summary
            size = summary["bytes_exchanged"] / summary["rounds"] / 64
            print(
                f"--compress {compress}: {cpu_s * 1e3:.2f} ms and {size / MB:.2f} MB a worker a round"
            )
    for rows, local_steps in (20, 32), (512, 32), (512, 256):
        alone = harness.run(harness.job(CIFAR, shards=1, batch_size=rows, epochs=3, **network), 0)
        round_s = alone.job["train_seconds"] / (3 * alone.job["rows"]) * rows * local_steps
        fed = [round_s / cost_s for cost_s in (cpu_s, 8 * size / 1e9, 8 * size / 1e10)]
        print(
            f"| {rows} | {local_steps} | {round_s * 1e3:,.0f} ms | "
            + " | ".join(f"{n:,.0f}" for n in fed)
        )


def large_model(harness):
    for shards in (2, 8):
        job = harness.read(
            make_data(8 * shards * 4, 3072, 10),
            model="mlp:5700,5700",
            shards=shards,
            batch_size=8,
            epochs=2,
        )
        with Cluster(harness.folder()) as cluster, ThreadPoolExecutor(1) as pool:
            cluster.start(2, ["--no-shared-memory"])
            running, slowest_s = (
                pool.submit(OnCluster(cluster.client).run, job, None, Observer()),
                0,
            )
            with open_channel(cluster.address, read_credentials(cluster.credentials)) as channel:
                while not running.done():
                    began = time.perf_counter()
                    health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
                    slowest_s = max(slowest_s, time.perf_counter() - began)
                    time.sleep(0.05)
            result, peak = running.result(), _status_bytes(cluster.master.pid, "VmHWM")
        size = sum(tensor.nbytes for tensor in result.model.tensors.values())
        print(
            f"{size // 4:,} parameters over TLS, M = {shards}: the master peaks at {peak / size:.1f}× "
            f"the model (bound {5 + log2(shards):.0f}×); slowest health check {slowest_s:.2f} s; "
            f"{result.job['train_seconds'] / result.job['steps']:.2f} s a step",
            flush=True,
        )


def memory_by_rows(harness):
    for rows in (2_000_000, 10_000_000):
        folder, peak = harness.folder(), 0
        click_rows.write(folder / "parts", rows, 0)
        options = folder / "parts", "--label", click_rows.LABEL, "--out", folder / "out"
        silent = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(
            [sys.executable, "-m", "croupier", "train", *options], **silent
        ) as run:
            while run.poll() is None:
                with suppress(Exception):  # it has just ended
                    peak = max(peak, _status_bytes(run.pid, "RssAnon"))
                time.sleep(0.1)
        assert not run.returncode
        print(f"{rows:,} click rows: a peak of {peak / MB:.0f} MB of private memory", flush=True)


def long_order(harness):
    script = (
        "import re, sys, time\n"
        "from croupier.orders import Geometry, make_order\n"
        "peak = lambda: int(re.search(r'VmHWM:.*?([0-9]+)', open('/proc/self/status').read())[1]) * 1024\n"
        "order = make_order('global', Geometry(int(sys.argv[1]), 8, 8), 0)\n"
        "before, began = peak(), time.time()\n"
        "order.rows(0, 0, 0)\n"
        "order.rows(1, 0, 0)\n"
        "print((time.time() - began) / 2, peak() - before)"
    )
    for rows in (20_000_000, 200_000_000):
        seconds, size = map(
            float, subprocess.check_output([sys.executable, "-c", script, str(rows)]).split()
        )
        print(
            f"The global order of {rows:,} rows: {seconds:.1f} s an epoch, {size / rows:.1f} bytes a row"
        )


ALL = [many_workers, feeding, feeding_with_rounds, large_model, memory_by_rows, long_order]
