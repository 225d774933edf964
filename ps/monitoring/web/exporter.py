"""The Prometheus metrics. They are read at each scrape, so nothing is counted during a step.

Only jobs that have their turn get series, and there are at most `RUNNING_JOBS` of those. No label
names a worker. The label is `job_name`, since Prometheus keeps `job` for itself.
"""

from collections import Counter
from collections.abc import Iterator
from importlib.metadata import version

from prometheus_client import CollectorRegistry, Info, Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from croupier.models.metrics import own_metrics
from croupier.v1.master_pb2 import Job
from ps.monitoring.demand import Demand
from ps.monitoring.monitor import Monitor
from ps.monitoring.throughput import STEP_PARTS
from ps.monitoring.timeline import ENDINGS

# Listed, so that each series starts at 0 and `increase` sees its first event.
_EVENTS = (
    "started",
    "joined",
    "left",
    "slow",
    "error",
    "crash",
    "audit",
    "mix",
    "created",
    "resumed",
    *ENDINGS,
)
_GAUGES = {
    "progress_ratio": "Steps applied, as a share of the job's steps.",
    "remaining_seconds": "Time left at the recent pace.",
    "workers": "Workers that hold shards of the job.",
    "stalled": "1 if the job has workers, but no step has ended for too long.",
    "storage_failing": "1 while the master cannot save the job.",
    "batch_loss": "Mean loss of recent batches.",
    "objective": "Training loss with the L2 term, at the latest evaluation.",
    "test_accuracy_ratio": "Test accuracy at the latest evaluation.",
    "test_rmse": "Test root mean squared error at the latest evaluation.",
    "test_loss": "Mean test loss at the latest evaluation.",
    "own_metric": "A metric that the model file defines, at the latest evaluation.",
    "mean_step_seconds": "Recent mean time of a step, by phase.",
}


class _ClusterCollector(Collector):
    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor
        self._master = monitor.master
        self._demand = Demand()

    def collect(self) -> Iterator[Metric]:
        workers = self._master.driver.workers
        yield GaugeMetricFamily("croupier_workers", "Connected workers.", len(workers))
        yield self._workers_wanted()
        events = CounterMetricFamily("croupier_events", "Events of the timeline.", labels=["kind"])
        for kind, count in (dict.fromkeys(_EVENTS, 0) | self._monitor.timeline.counts).items():
            events.add_metric([kind], count)
        yield events
        states = Counter(runner.status().state for runner in self._master.runners.values())
        jobs = GaugeMetricFamily("croupier_jobs", "Unfinished jobs.", labels=["state"])
        jobs.add_metric(["waiting"], states[Job.WAITING])
        jobs.add_metric(["running"], states[Job.RUNNING])
        yield jobs
        yield from self._jobs()

    def _workers_wanted(self) -> Metric:
        driver = self._master.driver
        jobs = {
            handle: (job.training.plan.spec.shards, driver.job_view(handle))
            for handle, job in driver.jobs.items()
        }
        wanted = self._demand.workers(jobs)
        return GaugeMetricFamily(
            "croupier_workers_wanted", "Workers that the jobs could use.", wanted
        )

    def _jobs(self) -> Iterator[Metric]:
        steps = CounterMetricFamily("croupier_job_steps", "Steps applied by this master process.")
        gauges = {key: GaugeMetricFamily(f"croupier_job_{key}", _GAUGES[key]) for key in _GAUGES}
        for job in self._master.driver.jobs.values():
            status, labels = self._monitor.job(job.name), {"job_name": job.name}
            pace, scores = status.pace, status.metrics.values
            steps.add_sample(f"{steps.name}_total", labels, job.times.steps)
            values = {
                "progress_ratio": status.step / status.steps,
                "remaining_seconds": pace.seconds_left if pace.HasField("seconds_left") else None,
                "workers": sum(bool(share.shards) for share in self._monitor.shares(job.name)),
                "stalled": int(pace.stalled),
                "storage_failing": int(bool(status.storage_error)),
                "batch_loss": status.loss if job.times.steps else None,
                "objective": scores.get("objective"),
                "test_accuracy_ratio": scores.get("test_accuracy"),
                "test_rmse": scores.get("test_rmse"),
                "test_loss": scores.get("test_loss"),
            }
            for key, value in values.items():
                if value is not None:
                    gauges[key].add_sample(gauges[key].name, labels, value)
            own = gauges["own_metric"]
            for part in ("train_", "validation_", "test_"):
                for name in own_metrics(scores, part):
                    own.add_sample(own.name, labels | {"metric": part + name}, scores[part + name])
            phases = gauges["mean_step_seconds"]
            for phase in STEP_PARTS if pace.HasField("step_time") else ():
                seconds = getattr(pace.step_time, phase)
                phases.add_sample(phases.name, labels | {"phase": phase}, seconds)
        yield steps
        yield from gauges.values()


def make_registry(monitor: Monitor) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(_ClusterCollector(monitor))
    ProcessCollector(registry=registry)
    build = Info("croupier_build", "The master's version.", registry=registry)
    build.info({"version": version("croupier")})
    return registry
