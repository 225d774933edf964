"""The three places where a job can run: this process, a local cluster, and a running master."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Protocol

from croupier import limits
from croupier.base.scratch import scratch_folder
from croupier.client.client import Client, refuse_dead
from croupier.client.observer import Observer
from croupier.client.result import Result
from croupier.client.submission import Submission
from croupier.errors import InputError, StorageError
from croupier.launch.in_process import InProcess
from croupier.launch.local_cluster import ClusterStoppedError, LocalCluster
from croupier.launch.placing import DEFAULT_WORKERS
from croupier.models.base import ModelSetup
from croupier.models.references import refuse_objects
from croupier.v1.master_pb2 import Job

MOST_WORKERS = 1024
_LOCAL_START_WITHIN_S = 300.0


class Engine(Protocol):
    def run(self, submission: Submission, name: str | None, observer: Observer) -> Result:
        """Goes on from where a job of this name stopped, if there was one."""


@dataclass(frozen=True)
class Place:
    """Where to run. None of it changes the model."""

    workers: int | None = None
    address: str | None = None
    credentials: Path | None = None
    shared_memory: bool = True
    device: str = "cpu"
    wait_s: float = 2.0

    def __post_init__(self) -> None:
        if self.address and self.workers is not None:
            raise InputError(
                "--workers starts a local cluster and --address names a running one: choose one"
            )
        if self.address and not self.credentials:
            raise InputError(
                "--address needs --credentials, a copy of the master's credentials folder"
            )
        if self.workers is None:
            return
        if not (isinstance(self.workers, int) and 0 <= self.workers <= MOST_WORKERS):
            raise InputError(
                f"--workers must be a whole number from 0 to {MOST_WORKERS}, not {self.workers!r}"
            )

    def client(self, observer: Observer | None = None) -> Client:
        assert self.address and self.credentials
        return Client(self.address, self.credentials, wait_s=self.wait_s, observer=observer)


@contextmanager
def open_engine(
    place: Place,
    state_dir: Path | None = None,
    setup: ModelSetup | None = None,
    scratch: Path | None = None,
) -> Iterator[Engine]:
    """A local engine keeps its checkpoints in `state_dir`, and may load the code of `setup`.

    A local cluster removes the folder `scratch` as it stops, even if this process is killed.
    """
    setup = replace(setup or ModelSetup(), device=place.device)
    if place.workers != 0:
        refuse_objects(setup)
    with ExitStack() as stack:
        if place.address:
            client = stack.enter_context(place.client())
            client.connect()
            yield OnCluster(client)
        elif place.workers == 0:
            folder = state_dir or stack.enter_context(scratch_folder())
            yield InProcess(folder, setup, bool(state_dir))
        else:
            scratch = scratch or stack.enter_context(scratch_folder())
            options = _worker_options(place, setup)
            cluster = LocalCluster(scratch, state_dir, place.workers or DEFAULT_WORKERS, options)
            stack.callback(cluster.stop)
            cluster.start()
            client = Client(cluster.address, cluster.credentials, wait_s=_LOCAL_START_WITHIN_S)
            yield OnLocalCluster(stack.enter_context(client), cluster)


def _worker_options(place: Place, setup: ModelSetup) -> list[str]:
    options = ["--device", place.device, *(f"--models={each}" for each in setup.model_files)]
    if not place.shared_memory:
        options.append("--no-shared-memory")
    elif sys.platform == "linux" and "CROUPIER_CACHE_MIB" not in os.environ:
        options += ["--cache-mib", str(limits.DATASET_BYTES >> 19)]  # they map the master's files
    return options


@dataclass
class OnCluster:
    client: Client

    def submit(self, submission: Submission, name: str | None, observer: Observer) -> Job:
        self.client.observer = observer
        job = self.client.create_job(submission, name)
        for note in job.notes:
            observer.note(note)
        return job

    def run(self, submission: Submission, name: str | None, observer: Observer) -> Result:
        name = refuse_dead(self.submit(submission, name, observer)).name
        observer.note(f"The job's name is {name}. It carries on if this command stops.")
        self.client.wait(name, submission)
        return self.client.fetch(name, submission.setup)


@dataclass
class OnLocalCluster(OnCluster):
    cluster: LocalCluster

    def run(self, submission: Submission, name: str | None, observer: Observer) -> Result:
        client, revive = self.client, partial(self.cluster.revive, observer.warn)
        client.while_waiting = revive
        deadline = time.monotonic() + _LOCAL_START_WITHIN_S
        while (joined := len(list(client.workers()))) < self.cluster.workers:
            if time.monotonic() > deadline:
                if joined:
                    break
                raise ClusterStoppedError(
                    f"no local worker started within {_LOCAL_START_WITHIN_S:.0f} s. "
                    "--workers 0 trains without them"
                )
            revive()
            time.sleep(0.01)
        self.cluster.bind_to_cores(submission.spec.threads)
        name = self.submit(submission, name, observer).name
        unsaved_since = None
        for update in client.follow(name, submission):
            job = update.job
            if _cannot_store_result(job):
                # The user may free some space. Waiting for longer than training took saves nothing.
                if unsaved_since is None:
                    unsaved_since = time.monotonic()
                    observer.warn(
                        "Training has finished, but the result does not fit on the disk. "
                        f"Free some space within {job.train_seconds:,.0f} s."
                    )
                if time.monotonic() - unsaved_since > job.train_seconds:
                    raise StorageError(job.storage_error)
            elif job.cause == job.NO_ABLE_WORKER:  # no other will join a local cluster
                raise InputError(job.reason)
            revive()
        return client.fetch(name, submission.setup)


def _cannot_store_result(job: Job) -> bool:
    """Until the last evaluation is in, a storage error is that of a checkpoint."""
    trained = bool(job.ending) or job.metrics.values.get("step") == job.steps
    return trained and job.state == Job.WAITING and bool(job.storage_error)
