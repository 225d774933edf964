"""One job through many kills: python -m benchmarks.kills [--kills 1000] [--seed 0]

Real processes on loopback. Each SIGKILL strikes the master, or a worker that holds shards, while the
job runs at full speed, and the job must advance before the next. Its weights must then be those of an
undisturbed `--workers 0`. The seed fixes the kinds of kill and their delays. Linux only.
"""

import argparse
import os
import re
import signal
import sys
import time
from collections import Counter
from random import Random

from croupier.base.process import tune_process

tune_process()

from croupier.base.scratch import scratch_folder  # noqa: E402
from tests.faults.rig import family  # noqa: E402
from tests.support import Cluster, make_data, send, train_here  # noqa: E402

# A network needs no Numba, so its workers start quickly. This one is large enough for shared memory.
DATA = make_data(1024, 128)
OPTIONS = {"model": "mlp:64", "optimizer": "adamw", "lr": 0.001, "shards": 4, "batch_size": 2}
WORKERS = {"a": [], "b": [], "c": ["--no-shared-memory"], "d": ["--no-shared-memory"]}
# A worker is a supervisor, and the computing process that it restarts.
VICTIMS = {"the master": 0.1, "a whole worker": 0.45, "a computing process": 0.45}
# The job has an epoch for each kill, and these. An epoch must outlast the moments around a kill in
# which the master cannot be held.
SPARE_EPOCHS = 20
HOLD_S, LONGEST_DELAY_S, STALL_S = 0.25, 0.02, 60


class Killer:
    def __init__(self, cluster, name, seed):
        self.cluster, self.name, self.random = cluster, name, Random(seed)
        self.kills, self.resumptions, self.replayed_steps = Counter(), 0, 0
        self._killed = set()  # the ids of connections, which the master may still list
        self._deadline = 0
        cluster.client.while_waiting = self._check_deadline

    def kill(self):
        (victim,) = self.random.choices(list(VICTIMS), VICTIMS.values())
        turn, delay_s = self.random.random(), self.random.uniform(0, LONGEST_DELAY_S)
        holders = self._await(lambda _: len(found := self._holders()) > 1 and found)
        time.sleep(delay_s)
        if victim == "the master":
            self._kill_master()
        else:
            self._kill_worker(holders[int(turn * len(holders))], victim == "a whole worker")
        self.kills[victim] += 1

    def _kill_worker(self, worker, whole):
        process = self.cluster.workers[worker.name]
        self._killed.add(worker.id)
        if whole:
            send(process, signal.SIGKILL)
            process.wait()
            self.cluster.start_worker(*WORKERS[worker.name], name=worker.name)
        else:
            os.kill(family(process.pid)[1], signal.SIGKILL)
        self._await_progress()

    def _kill_master(self):
        cluster, seen = self.cluster, len(self.cluster.log())
        step = cluster.client.job(self.name).step
        time.sleep(
            self.random.uniform(0, LONGEST_DELAY_S)
        )  # to meet it elsewhere than in that call
        cluster.master.kill()
        cluster.master.wait()
        self._killed.clear()
        cluster.start_master()
        self._await_progress()
        resumed = re.search(r"from its checkpoint at step ([\d,]+)", cluster.log()[seen:])
        self.resumptions += bool(resumed)
        self.replayed_steps += max(step - int(resumed[1].replace(",", "")), 0) if resumed else step

    def _holders(self):
        return [
            worker
            for worker in self.cluster.client.workers()
            if worker.id not in self._killed and any(each.shards for each in worker.holdings)
        ]

    def _await_progress(self):
        """Of two steps, since the victim's answer to one may have been on its way."""
        step = self.cluster.client.job(self.name).step
        self._await(lambda job: job.step > step + 1)

    def _await(self, condition):
        """While the job is ahead of the kills, its master is held, which leaves the cores to restarts."""
        self._deadline = time.monotonic() + STALL_S
        while True:
            job = self.cluster.client.job(self.name)
            if job.state not in (job.WAITING, job.RUNNING):
                sys.exit(f"The job ended after {self.kills.total()} kills. {job.reason}")
            if value := condition(job):
                return value
            self._check_deadline(job.reason)
            if job.step > job.steps_per_epoch * self.kills.total():
                self.cluster.master.send_signal(signal.SIGSTOP)
                time.sleep(HOLD_S)
                self.cluster.master.send_signal(signal.SIGCONT)
            time.sleep(0.01)

    def finish(self):
        step = -1
        while (job := self.cluster.client.job(self.name)).state in (job.WAITING, job.RUNNING):
            if job.step != step:
                step, self._deadline = job.step, time.monotonic() + STALL_S
            self._check_deadline(job.reason)
            time.sleep(0.2)
        if job.state != job.SUCCEEDED:
            sys.exit(f"The job failed after the last kill. {job.reason}")
        return job

    def _check_deadline(self, reason="The master does not answer."):
        if time.monotonic() > self._deadline:
            sys.exit(f"Stalled for {STALL_S} s after {self.kills.total()} kills. {reason}")


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.kills")
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    options = OPTIONS | {"epochs": arguments.kills + SPARE_EPOCHS, "seed": arguments.seed}
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each restart would compile the source
    began = time.monotonic()
    with scratch_folder() as folder, Cluster(folder) as cluster:
        cluster.start_master()
        for name, worker_options in WORKERS.items():
            cluster.start_worker(*worker_options, name=name)
        name = cluster.client.submit(DATA, spread="always", **options).name
        killer = Killer(cluster, name, arguments.seed)
        try:
            for done in range(1, arguments.kills + 1):
                killer.kill()
                if done % 100 == 0:
                    print(f"{done} kills in {time.monotonic() - began:.0f} s", file=sys.stderr)
            last_step, job = cluster.client.job(name).step, killer.finish()
        except SystemExit:
            print(*cluster.log().splitlines()[-40:], sep="\n", file=sys.stderr)
            raise
    took_s, expected = time.monotonic() - began, train_here(DATA, **options).weights_sha256
    rows = {f"Kills of {victim}": killer.kills[victim] for victim in VICTIMS} | {
        "Kills of workers that held shards": arguments.kills - killer.kills["the master"],
        "Steps by the last kill": last_step,
        "Steps in all": job.step,
        "Resumptions from a checkpoint": killer.resumptions,
        "Steps computed again after kills of the master": killer.replayed_steps,
        "Seconds": round(took_s),
    }
    print("| Measure | Count |\n|---|---|")
    for what, count in rows.items():
        print(f"| {what} | {count:,} |")
    if job.weights_sha256 != expected:
        sys.exit(f"The weights are {job.weights_sha256}, but --workers 0 gives {expected}")
    print(f"\nThe weights are those of --workers 0: {expected}")


if __name__ == "__main__":
    main()
