"""What the page asks for, as JSON values. This is private to the page: programs use gRPC."""

import time
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import chain, islice
from operator import itemgetter
from typing import Any, TypeVar

from croupier.base.wording import finite_or_none, ranges
from croupier.errors import InputError
from croupier.models.metrics import own_metrics
from croupier.rpc.descriptions import state_of
from croupier.v1 import master_pb2 as api
from ps.jobs.admission import RUNNING_JOBS
from ps.jobs.results import has_model
from ps.jobs.runner import Runner
from ps.monitoring.monitor import Monitor
from ps.monitoring.web.listening import how_to_connect
from ps.monitoring.web.recent import RecentTrouble
from ps.monitoring.web.search import STATES, Entry, JobIndex
from ps.settings import Settings

T = TypeVar("T")
Json = dict[str, Any]

_LEAST_JOBS, _MOST_JOBS, _WORKERS, _EVENTS, _LABELS = 10, 1000, 200, 100, 20
# A chart is about this many pixels wide, so more points would cost time and show nothing.
_POINTS = 500
# With fewer evaluations than this, the chart also gets the batches' loss.
_FEW_EVALUATIONS = 5
_REASON_IN_LISTS = 300
# Beyond those that run, some are being loaded or stored.
_LIVE_JOBS = 2 * RUNNING_JOBS


def _thinned(points: Sequence[T]) -> list[T]:
    """Evenly spaced, with the first and the last."""
    if len(points) <= _POINTS:
        return list(points)
    return [points[k * (len(points) - 1) // (_POINTS - 1)] for k in range(_POINTS)]


def _fields(message: Any) -> Json:
    return {field.name: value for field, value in message.ListFields()}


def _picked(message: Any, *names: str) -> Json:
    return {name: getattr(message, name) for name in names}


def _events(events: list[api.Event]) -> list[Json]:
    return [_picked(each, "number", "time", "kind", "text") for each in events[-_EVENTS:]]


def _outline(job: api.Job) -> Json:
    return {
        **_picked(job, "name", "created", "storage_error", "step", "steps", "train_seconds"),
        **_picked(job, "leased", "spreading"),
        **_picked(job.spec, "model", "order"),
        **_picked(job.pace, "stalled", "diagnosis"),
        "state": state_of(job),
        "reason": job.reason[:_REASON_IN_LISTS],
        "metrics": {key: finite_or_none(x) for key, x in sorted(job.metrics.values.items())},
        "own_metrics": own_metrics(job.metrics.values, "train_"),
        "seconds_left": job.pace.seconds_left if job.pace.HasField("seconds_left") else None,
    }


class Views:
    def __init__(self, monitor: Monitor, settings: Settings) -> None:
        self._monitor = monitor
        self._master = monitor.master
        self._index = JobIndex(self._master.records)
        self._recent = RecentTrouble(monitor.timeline.since())
        self._master.driver.listeners += [self._index.hear, self._recent.hear]
        # A finished job's record never changes, and parsing it at each poll would hold up steps.
        self._finished = lru_cache(2 * _MOST_JOBS)(self._read_outline)
        self._connect = how_to_connect(settings.listen, settings.credentials_folder)

    def _read_outline(self, entry: Entry) -> Json | None:
        """None if the job is just being deleted."""
        found = self._master.records.find(entry.name)
        return _outline(found[0]) if found else None

    def _live(self, runners: Iterable[Runner], count: int = 0) -> list[api.Job]:
        """Jobs take their turns oldest first, so all that can be running are among the first."""
        first = islice(runners, max(count, _LIVE_JOBS))
        return [self._monitor.with_throughput(each.status()) for each in first]

    async def jobs(self, search: str, state: str, count: int) -> list[Json]:
        """Running jobs, waiting ones, then the finished. One more than asked, if there are more."""
        if state not in ("", *STATES):
            raise InputError(f"`state` must be one of {', '.join(STATES)}")
        words, count = search.casefold().split(), min(max(count, _LEAST_JOBS), _MOST_JOBS) + 1
        finished = await self._index.finished(words, state, count)
        runners = self._master.runners
        found = (each for each in runners.values() if Entry.of(each.record).matches(words, state))
        live = self._live(found, count)
        live.sort(key=lambda job: (job.state != api.Job.RUNNING, -job.created))
        rest = (self._finished(each) for each in finished if each.name not in runners)
        return list(islice(chain(map(_outline, live), filter(None, rest)), count))

    def cluster(self, after_event: int) -> Json:
        live = self._live(self._master.runners.values())
        workers = self._master.driver.workers
        timeline = self._monitor.timeline
        return {
            "unfinished": len(self._master.runners),
            "running": sum(job.state == api.Job.RUNNING for job in live),
            "stalled": [job.name for job in live if job.pace.stalled],
            "unsaved": [job.name for job in live if job.storage_error],
            "recent": self._recent.summary(time.time()),
            "connect": self._connect,
            "worker_count": len(workers),
            "workers": [_worker(self._monitor.worker(each)) for each in islice(workers, _WORKERS)],
            "events": _events(timeline.since(after_event)),
            "latest_event": timeline.latest,
        }

    async def job(self, name: str, after_step: int, after_event: int) -> Json:
        job, timeline = self._monitor.job(name), self._monitor.timeline
        events, latest_event = timeline.of_job(job, after_event), timeline.latest
        history = await self._master.history(name)
        fresh = _thinned(history[bisect_right(history, after_step, key=itemgetter("step")) :])
        losses = self._monitor.losses(name) if len(history) < _FEW_EVALUATIONS else []
        return _outline(job) | {
            **_picked(job, "reason", "rows", "features", "dataset", "data_name"),
            **_picked(job, "weights_sha256", "steps_per_epoch"),
            "has_model": has_model(self._master, job),
            "spec": _fields(job.spec),
            "notes": [*job.notes, *job.model_notes, *filter(None, [job.ending]), *job.warnings],
            "labels": job.labels[:_LABELS],
            "label_count": len(job.labels),
            "steps_per_second": job.pace.steps_per_second,
            "step_time": _fields(job.pace.step_time),
            "shares": [_share(each) for each in self._monitor.shares(name)[:_WORKERS]],
            "evaluations": [{key: finite_or_none(x) for key, x in each.items()} for each in fresh],
            "losses": [(step, finite_or_none(loss)) for step, loss in losses],
            "events": _events(events),
            "latest_event": latest_event,
        }


def _share(share: api.Share) -> Json:
    shards = {"shards": list(share.shards), "ranges": ranges(share.shards)}
    return _picked(share, "worker", "reason", "answer_seconds", "arithmetic") | shards


def _worker(worker: api.Worker) -> Json:
    return {
        "name": worker.name,
        "arithmetic": worker.arithmetic,
        "cpu": worker.environment.get("cpu", ""),
        "device": worker.environment.get("device", ""),
        "holdings": [
            {"job": each.job, "ranges": ranges(each.shards), "reason": each.reason}
            for each in worker.holdings
        ],
    }
