"""What the default audit costs: in speed, and by the count of steps that were computed twice."""

from dataclasses import replace
from functools import partial

from benchmarks.harness import CIFAR, RCV1, report, steps_per_s
from benchmarks.speed import NETWORK, SPARSE
from croupier.job.scheduling import Scheduling

_WORK = {
    "RCV1 subset, b = 5, spread": (RCV1, SPARSE | {"epochs": 16}),
    "RCV1 subset, b = 5, leased": (RCV1, SPARSE | {"epochs": 120, "spread": "auto"}),
    "RCV1 subset, 16 local steps": (RCV1, SPARSE | {"epochs": 80, "local_steps": 16}),
    "CIFAR-10 subset, `mlp:64,32,16`, spread": (CIFAR, NETWORK | {"epochs": 16}),
}


def _run(harness, job, share):
    return harness.run(replace(job, scheduling=replace(job.scheduling, audit=share)))


def audits(harness):
    for work, (file, options) in _WORK.items():
        job = harness.job(file, **options)
        results = harness.in_turn(
            {x: partial(_run, harness, job, x) for x in (Scheduling.audit, 0)}
        )
        assert len({each.weights_sha256 for runs in results.values() for each in runs}) == 1
        ours, theirs = ([*map(steps_per_s, runs)] for runs in results.values())
        report(f"{work}, default `--audit`", "steps/s", ours, "`--audit 0`", theirs, "0.98×")
        jobs = [each.job for each in results[Scheduling.audit]]
        assert not any(
            each["audits"]["dropped_workers"] or each["audits"]["doubt"] for each in jobs
        )
        done, given_up, repeated, lost_s = (
            sum(each["audits"][name] for each in jobs)
            for name in ("rounds", "given_up", "steps", "seconds")
        )
        steps, took_s = (sum(each[name] for each in jobs) for name in ("steps", "train_seconds"))
        print(
            f"  {done} audits and {given_up} given up: {repeated:,} of {steps:,} steps computed twice "
            f"({repeated / steps:.2%}), in {lost_s:.2f} of {took_s:.1f} s ({lost_s / took_s:.2%})",
            flush=True,
        )
