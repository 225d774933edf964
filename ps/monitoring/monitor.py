"""What the cluster is doing. The API, the web page and /metrics all take their answers from here."""

import asyncio
from time import monotonic
from typing import Any

from croupier.v1 import master_pb2 as api
from ps.jobs.master import Master
from ps.machine.effects import Notice
from ps.machine.spread import members
from ps.machine.views import AssignmentView
from ps.monitoring.throughput import ThroughputMeter, mean_step
from ps.monitoring.timeline import ENDINGS, Timeline

_READ_EVERY_S = 1.0
_REASON_CHARACTERS, _SHARES = 300, 2000


class Monitor:
    def __init__(self, master: Master) -> None:
        self.master = master
        self.timeline = Timeline(master.settings.state_dir / "timeline.jsonl")
        self._driver = master.driver
        self._meters: dict[int, ThroughputMeter] = {}  # by the jobs' handles
        master.driver.listeners.append(self._hear)

    def _hear(self, notice: Notice) -> None:
        runner = self.master.runners.get(notice.job) if notice.event in ENDINGS else None
        self.timeline.add(notice, mean_step(runner.job.times) if runner and runner.job else None)

    async def read_forever(self) -> None:
        while True:
            await asyncio.sleep(_READ_EVERY_S)
            self._read(monotonic())

    def _read(self, now: float) -> None:
        """Not part of the loop above, whose variables would keep a finished job's weights alive."""
        self._meters = {
            handle: self._meters.get(handle) or ThroughputMeter(job)
            for handle, job in self._driver.jobs.items()
        }
        for handle, meter in self._meters.items():
            meter.read(self._driver.job_view(handle), now)

    def _handle(self, name: str) -> int | None:
        """The job's handle, or None unless the driver is running it."""
        runner = self.master.runners.get(name)
        job = runner.job if runner else None
        return job.handle if job and job.handle in self._driver.jobs else None

    def _meter(self, name: str) -> ThroughputMeter | None:
        return self._meters.get(self._handle(name) or 0)

    def with_throughput(self, status: api.Job) -> api.Job:
        """Fills in `pace`, for a running job."""
        if status.state == api.Job.RUNNING and (meter := self._meter(status.name)):
            others = sum(bool(each.holders) for each in self._meters.values() if each is not meter)
            status.pace.CopyFrom(meter.pace(monotonic(), others))
        return status

    def job(self, name: str) -> api.Job:
        status = self.with_throughput(self.master.status(name))
        if (ending := self.timeline.ending(status)) and ending.HasField("step_time"):
            status.pace.step_time.CopyFrom(ending.step_time)
        return status

    def losses(self, name: str) -> list[tuple[int, float]]:
        meter = self._meter(name)
        return meter.losses if meter else []

    def _share(self, view: AssignmentView) -> dict[str, Any]:
        """The fields that `Share` and `Worker.Holding` have in common."""
        meter = self._meters.get(view.job) if view.shards else None
        return {
            "shards": members(view.shards),
            "reason": view.reason[:_REASON_CHARACTERS],
            "arithmetic": view.arithmetic,
            "answer_seconds": meter.answer_s(view.worker) if meter else 0,
        }

    def shares(self, name: str) -> list[api.Share]:
        if (handle := self._handle(name)) is None:
            return []
        views = self._driver.job_view(handle).assignments
        views.sort(key=lambda view: not view.shards)
        return [api.Share(worker=view.worker_name, **self._share(view)) for view in views[:_SHARES]]

    def worker(self, worker: int) -> api.Worker:
        connection = self._driver.workers[worker]
        message = api.Worker(
            id=worker,
            name=connection.name,
            environment=connection.environment,
            shared_memory=connection.shared_memory,
            tasks=connection.answers,
            arithmetic=self._driver.arithmetic_of(worker),
        )
        for view in self._driver.assignments_of(worker):
            message.holdings.add(job=self._driver.jobs[view.job].name, **self._share(view))
        return message
