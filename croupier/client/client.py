"""`croupier.Client`: submits, follows and fetches the jobs of a running master."""

import os
import secrets
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from croupier import limits
from croupier.base.arrays import Array
from croupier.base.scratch import scratch_folder
from croupier.base.tensorfile import read_bundle
from croupier.client import connection
from croupier.client.observer import Observer, Progress
from croupier.client.request import Request, parse_options
from croupier.client.result import Result
from croupier.client.submission import Submission, read_submission
from croupier.data.dataset import Dataset
from croupier.data.reading import Source
from croupier.errors import DivergedError, JobFailedError, StateError
from croupier.inference import modelfile
from croupier.inference.modelfile import MODEL
from croupier.models.base import ModelSetup
from croupier.rpc.descriptions import state_of
from croupier.rpc.messages import UNFINISHED, spec_message
from croupier.rpc.status import LONGEST_PAUSE_S
from croupier.training.folder import REPORT, STATE
from croupier.v1 import master_pb2 as api

# The master takes a moment to notice that a lost upload has been sent again.
_UPLOAD_AGAIN_AFTER_S = 10.0


def _raise_if_failed(job: api.Job, preface: str = "") -> None:
    if job.state == api.Job.CANCELLED:
        raise JobFailedError(f"{preface}the job {job.name!r} was cancelled at step {job.step}")
    if job.state == api.Job.FAILED:
        kind = DivergedError if job.cause == api.Job.DIVERGED else JobFailedError
        raise kind(preface + job.reason)


def _progress_of(job: api.Job) -> Progress:
    waiting = job.reason if job.state == api.Job.WAITING else ""
    return Progress(
        job.step, job.steps, job.steps_per_epoch, job.rows, job.loss, job.train_seconds, waiting
    )


def refuse_dead(submitted: api.Job) -> api.Job:
    """Raises if the submitted name belongs to an earlier job that failed or was cancelled."""
    preface = f"{submitted.name!r} was submitted before, so delete it or choose another name: "
    _raise_if_failed(submitted, preface)
    return submitted


class Client(AbstractContextManager["Client"]):
    """`Job`, `Dataset` and `Worker` are the messages of protos/croupier/v1/master.proto.

    The first call waits `wait_s` for the credentials and the master. Once the master has answered,
    a call waits for it however long it is down, and `observer` gets a warning.
    """

    def __init__(
        self,
        address: str,
        credentials: str | os.PathLike[str],
        *,
        wait_s: float = 2.0,
        observer: Observer | None = None,
    ) -> None:
        self.address = address
        self.observer = observer or Observer()
        # Runs while the master is down. A local cluster restarts its processes here.
        self.while_waiting: Callable[[], None] = lambda: None
        self._master = connection.Connection(address, Path(credentials), wait_s, self._on_retry)

    def _on_retry(self, just_lost: bool) -> None:
        if just_lost:
            self.observer.warn(f"Lost the master at {self.address}. Reconnecting.")
        self.while_waiting()

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._master.close()

    def train(
        self, data: Source, test: Source | None = None, *, name: str | None = None, **options: Any
    ) -> Result:
        """Submits a job, waits for it and fetches the result."""
        with self._read(parse_options(options), data, test) as submission:
            job = refuse_dead(self.create_job(submission, name))
            self.wait(job.name, submission)
        return self.fetch(job.name, submission.setup).made_from(submission.sources)

    def submit(
        self, data: Source, test: Source | None = None, *, name: str | None = None, **options: Any
    ) -> api.Job:
        """Takes the options of `croupier.train`. A name that was submitted before gives that job."""
        with self._read(parse_options(options), data, test) as submission:
            return self.create_job(submission, name)

    @contextmanager
    def _read(self, request: Request, data: Source, test: Source | None) -> Iterator[Submission]:
        request.for_data(data, test).check_for_cluster()
        self.connect()
        with scratch_folder() as folder:
            yield read_submission(request, data, test, folder, self.observer.note)

    def connect(self) -> None:
        """Finds a wrong address, token or certificate now, and not after the data has been read."""
        self._master.retry(lambda: self._master.method("ListWorkers"))

    def create_job(self, submission: Submission, name: str | None = None) -> api.Job:
        # Chosen here, so that a retry finds the same job.
        name = name or f"job-{secrets.token_hex(6)}"
        limits.check("characters in the job's name", len(name), limits.NAME_CHARACTERS)
        request = api.CreateJobRequest(
            dataset=submission.train.id,
            test_dataset=submission.test.id if submission.test else "",
            validation_dataset=submission.validation.id if submission.validation else "",
            spec=spec_message(submission.spec),
            name=name,
            data_name=submission.data_name,
            **asdict(submission.scheduling),
        )

        def create() -> api.Job:
            connection.upload_submission(self._master, submission)
            job: api.Job = self._master.call("CreateJob", request)
            return job

        return connection.retry_lost_upload(create)

    def upload(self, data: Dataset) -> api.Dataset:
        """Sends nothing that the master holds already."""
        return connection.upload_dataset(self._master, data)

    def watch(self, name: str, after_step: int = 0) -> Iterator[api.JobUpdate]:
        """Until the job has finished. Each evaluation comes once, even across restarts.

        If an audit sends the job back, those after that step come again, and replace the first.
        """
        request = api.WatchJobRequest(name=name, after_step=after_step)
        updates: Any = None
        finished = False

        def next_update() -> api.JobUpdate | None:
            nonlocal updates
            current, updates = updates, None  # stays None if the stream breaks
            current = current or self._master.method("WatchJob")(request)
            update: api.JobUpdate | None = next(current, None)
            updates = current
            return update

        try:
            while (update := self._master.retry(next_update)) or not finished:
                if update is None:  # a stream may end cleanly on the way, as through a proxy
                    updates = None
                    time.sleep(LONGEST_PAUSE_S)
                    continue
                if update.metrics:
                    request.after_step = int(update.metrics[-1].values["step"])
                finished = update.job.state not in UNFINISHED
                yield update
        finally:
            if updates:
                updates.cancel()

    def wait(self, name: str, submission: Submission | None = None) -> api.Job:
        """Tells the observer how the job goes. Raises JobFailedError unless it succeeds.

        Given the job's `submission`, it sends again whatever the master loses of that.
        """
        return deque(self.follow(name, submission), maxlen=1)[0].job

    def follow(self, name: str, submission: Submission | None = None) -> Iterator[api.JobUpdate]:
        """As `wait`, but yields the updates too."""
        job, storage_error, next_upload = api.Job(), "", 0.0
        model_notes: list[str] = []
        for update in self.watch(name):
            job = update.job
            if not model_notes:
                for note in (model_notes := list(job.model_notes)):
                    self.observer.note(note)
            self.observer.progress(_progress_of(job))
            for metrics in update.metrics:
                self.observer.evaluated(dict(metrics.values))
            if job.storage_error and not storage_error:
                self.observer.warn(
                    f"The master cannot save this job, and keeps trying: {job.storage_error}"
                )
            storage_error = job.storage_error
            if submission and job.cause == job.UPLOAD_LOST and time.monotonic() >= next_upload:
                self.observer.warn("The master has lost an upload of this job. Sending it again.")
                connection.upload_submission(self._master, submission)
                next_upload = time.monotonic() + _UPLOAD_AGAIN_AFTER_S
            yield update
        _raise_if_failed(job)

    def fetch(
        self, name: str, model_file: str | os.PathLike[str] | ModelSetup | None = None
    ) -> Result:
        """The result of a job that has succeeded. To use a PyTorch model, name its file."""
        setup = model_file if isinstance(model_file, ModelSetup) else ModelSetup.of(model_file)
        if (job := self.job(name)).state != api.Job.SUCCEEDED:
            raise StateError(
                f"the job {name!r} has no result: it is {state_of(job)}. `fetch_file` and `weights` "
                "give its last good model"
            )
        with scratch_folder() as folder:
            for file in (MODEL, STATE, REPORT):
                self.fetch_file(name, file, folder / file)
            return Result.read(folder, setup)

    def fetch_file(self, name: str, file: str, path: Path) -> None:
        """`file` is model.safetensors, which any job that has begun has, state.safetensors or report.json."""
        request = api.FetchFileRequest(name=name, file=file.partition(".")[0].upper())
        connection.download(self._master, request, path)

    def weights(self, name: str) -> dict[str, Array]:
        """The model's tensors as they stand, or the last good ones of a failed job."""
        with scratch_folder() as folder:
            self.fetch_file(name, MODEL, folder / MODEL)
            return read_bundle(folder / MODEL, modelfile.KIND).tensors

    def job(self, name: str) -> api.Job:
        job: api.Job = self._master.call("GetJob", api.JobName(name=name))
        return job

    def jobs(self) -> Iterator[api.Job]:
        """Newest first."""
        return self._master.pages("ListJobs", "jobs")

    def cancel(self, name: str) -> api.Job:
        job: api.Job = self._master.call("CancelJob", api.JobName(name=name))
        return job

    def delete(self, name: str) -> None:
        self._master.call("DeleteJob", api.JobName(name=name))

    def datasets(self) -> Iterator[api.Dataset]:
        return self._master.pages("ListDatasets", "datasets")

    def delete_dataset(self, identifier: str) -> None:
        self._master.call("DeleteDataset", api.DatasetId(id=identifier))

    def workers(self) -> Iterator[api.Worker]:
        return self._master.pages("ListWorkers", "workers")

    def events(self, job: str = "", limit: int = 0) -> list[api.Event]:
        """The newest events of the cluster, or of one job, oldest first."""
        request = api.ListEventsRequest(job=job, limit=limit)
        return list(self._master.call("ListEvents", request).events)
