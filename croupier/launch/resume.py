"""The working state that a local run keeps for `--resume`, inside `--out` unless that is an address.

It stays for as long as it holds a checkpoint or a result that has not been saved. The folder is a
master's state folder, plus the request and, once the job has ended, an empty file `failed` or `finished`.
"""

import json
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path

from croupier.base.formats import check_format
from croupier.base.locks import locked
from croupier.base.stores import Location, working_folder
from croupier.base.tensorfile import replacing
from croupier.client.observer import Observer
from croupier.client.result import Result
from croupier.client.submission import Submission
from croupier.errors import DivergedError, InputError, JobFailedError, StorageError
from croupier.inference.modelfile import MODEL
from croupier.job.spec import JobSpec
from croupier.launch.local_cluster import ClusterStoppedError
from croupier.models.base import ModelSetup
from croupier.training.folder import JobFolder

LOCAL_JOB = "local"
_STATE, _REQUEST, _LOCK = ".unfinished", "request.json", "run.lock"
_FAILED, _FINISHED = "failed", "finished"
_FORMAT = 2


class RunState:
    def __init__(self, out: Location, path: Path, resume: bool) -> None:
        self._out, self.path = out, path
        self._job = JobFolder(self.path, LOCAL_JOB)
        self._finished = self.path / _FINISHED
        self._resume = resume
        self._begun = False  # whether this command has taken over the folder
        self.has_earlier_run = (self.path / _REQUEST).exists()
        self.earlier_run_failed = (self.path / _FAILED).exists()

    def begin(self, submission: Submission, observer: Observer) -> None:
        """Takes over the earlier run, or discards it. If there is one, no master may be running."""
        out, request = self._out, _request_of(submission)
        if self.has_earlier_run and self._resume:
            _check_same_request(self.path / _REQUEST, request)
            if self.earlier_run_failed:
                # A master never runs a failed job again, but gives a new one its checkpoints.
                for path in self.path.glob("jobs.sqlite*"):
                    path.unlink()
                (self.path / _FAILED).unlink()
            observer.note("Resuming the interrupted run.")
        else:
            if self.has_earlier_run:
                self.clear()
                observer.note(f"Starting from step 0, in place of the unfinished run in {out}.")
            elif self._resume:
                observer.note(f"{out} holds no interrupted run, so this one starts from step 0.")
            with replacing(self.path / _REQUEST) as partial:
                partial.write_text(json.dumps({"format": _FORMAT, "request": request}))
        self._begun = True

    @property
    def result_folder(self) -> Path | None:
        return self._job.path if self._finished.exists() else None

    def unsaved_result(self, setup: ModelSetup) -> Result | None:
        return Result.read(folder, setup) if (folder := self.result_folder) else None

    def finish(self, result: Result) -> None:
        """Marks the run finished if its result is here. On a full disk it may be elsewhere."""
        with suppress(StorageError, OSError):
            if self._job.read_report()["job"]["weights_sha256"] == result.weights_sha256:
                self._finished.touch()

    def stop(self, error: BaseException) -> None:
        """Keeps what is worth resuming, and adds a note to `error` that says how."""
        if self.has_earlier_run and not self._begun:
            return
        if self._finished.exists():
            error.add_note("Training has finished. Repeat the command with --resume to save it.")
        elif step := self._job.saved_step():
            advice = f"The checkpoint at step {step:,} is kept in {self.path}."
            if not isinstance(error, DivergedError):  # which would only diverge again
                advice += " Repeat the command with --resume to go on."
            if self._is_failure(error):
                advice += " A run without --resume starts again."
                with suppress(OSError):
                    (self.path / _FAILED).touch()
            error.add_note(advice)
        elif not (self._job.path / MODEL).exists() or self._is_failure(error):
            self.remove()
        else:  # the job ended before this process learned of it
            error.add_note("Repeat the command with --resume to go on.")

    def _is_failure(self, error: BaseException) -> bool:
        """Whether the user may have to correct the job, and so must be free to start it again."""
        if isinstance(error, InputError):  # on resuming, it is the resumption that is refused
            return self.earlier_run_failed or not (self.has_earlier_run and self._resume)
        return isinstance(error, JobFailedError) and not isinstance(error, ClusterStoppedError)

    def clear(self) -> None:
        # The request goes first, so that nobody resumes what a kill leaves of the rest.
        (self.path / _REQUEST).unlink(missing_ok=True)
        for path in self.path.iterdir():
            if path.name != _LOCK:
                shutil.rmtree(path) if path.is_dir() else path.unlink()

    def remove(self) -> None:
        with suppress(OSError):
            self.clear()
        shutil.rmtree(self.path, ignore_errors=True)


@contextmanager
def run_state(out: Location, resume: bool, overwrite: bool) -> Iterator[RunState]:
    with ExitStack() as stack:
        path = stack.enter_context(working_folder(out)) / _STATE
        path.mkdir(mode=0o700, exist_ok=True)
        stack.enter_context(locked(path / _LOCK, f"another run is writing to {out}"))
        await_last_master(path)
        state = RunState(out, path, resume)
        if not state.has_earlier_run:
            state.clear()
        elif not (resume or overwrite or state.earlier_run_failed):
            raise InputError(
                f"{out} holds an interrupted run. Pass --resume to go on, or --overwrite to start again"
            )
        try:
            yield state
        except BaseException as error:
            state.stop(error)
            raise
        state.remove()


def await_last_master(state: Path) -> None:
    """A killed run's master takes a moment to write its last checkpoint."""
    with locked(state / "lock"):
        pass


def _request_of(submission: Submission) -> dict[str, object]:
    test = submission.test.id if submission.test else ""
    data = {"training data": submission.train.id, "test data": test}
    data["validation data"] = submission.validation.id if submission.validation else ""
    return {**data, **_options_of(submission.spec)}


def _options_of(spec: JobSpec) -> dict[str, object]:
    return {f"--{name.replace('_', '-')}": each for name, each in asdict(spec).items()}


def _check_same_request(path: Path, request: dict[str, object]) -> None:
    try:
        stored = json.loads(path.read_bytes())
        check_format(stored["format"], _FORMAT, path.parent)
        # Format 1 had fewer options.
        earlier = _options_of(JobSpec()) | {"validation data": ""} | stored["request"]
        differing = [name for name, each in earlier.items() if each != request.get(name)]
    except (ValueError, KeyError, TypeError, AttributeError):
        raise StorageError(f"{path} is damaged. --overwrite starts again") from None
    if differing:
        raise InputError(f"--resume: the interrupted run had another {' and '.join(differing)}")
