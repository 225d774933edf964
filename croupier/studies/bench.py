"""Runs a study's jobs one at a time, and remembers each, so that a study can be interrupted.

A finished job's metrics are kept in `runs/` under the hash of all that decides them. The job that
was cut short goes on from its checkpoint, since it is submitted again under the same name.
"""

import fcntl
import hashlib
import json
import secrets
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from croupier.cluster import ClusterStoppedError
from croupier.engines import Engine, OnCluster, Place, open_engine
from croupier.errors import DivergedError, InputError, JobFailedError, NotFoundError, StateError
from croupier.jobfolder import JobFolder
from croupier.metrics import Metrics
from croupier.resume import await_last_master
from croupier.scratch import scratch_folder
from croupier.studies.progress import StudyObserver
from croupier.submission import Submission, file_id
from croupier.tensorfile import replacing

_RUNS, _STATE, _IDENTITY = "runs", ".unfinished", "study"
_FORMAT = 1
_WRITTEN = ("report.html", "results.csv", "figures")


@dataclass(frozen=True)
class Outcome:
    metrics: list[Metrics]
    weights_sha256: str = ""
    divergence: str = ""  # the job's last words, if it diverged


class Bench:
    def __init__(self, out: Path, place: Place, observer: StudyObserver, stack: ExitStack) -> None:
        self.out = out
        self.observer = observer
        self.on_cluster = place.workers != 0
        self.scratch = stack.enter_context(scratch_folder())
        self._place = place
        self._stack = stack
        self._engine: Engine | None = None
        identity = out / _RUNS / _IDENTITY
        if not identity.exists():
            with replacing(identity) as partial:
                partial.write_text(secrets.token_hex(4))
        self._prefix = f"study-{identity.read_text()}-"

    def recall(self, submission: Submission) -> Outcome | None:
        try:
            return Outcome(**json.loads(self._record(submission).read_bytes()))
        except (FileNotFoundError, ValueError, TypeError):  # a damaged record is made again
            return None

    def run(self, submission: Submission) -> Outcome:
        """Divergence is an outcome. Any other failure ends the study, and is tried again next time."""
        record = self._record(submission)
        name = self._prefix + record.stem
        engine = self._engine or self._start(name, submission.model_file)
        try:
            result = engine.run(submission, name, self.observer.job)
            outcome = Outcome(result.metrics, result.weights_sha256)
        except DivergedError as error:
            outcome = Outcome([], divergence=str(error))
        except JobFailedError:
            if self._place.address:
                self._discard(engine, name)
            raise
        except KeyboardInterrupt:
            if self._place.address:
                self.observer.note(
                    f"The job {name} runs on. Repeat the command, or cancel the job."
                )
            raise
        with replacing(record) as partial:
            partial.write_text(json.dumps(asdict(outcome)))
        self._discard(engine, name)
        return outcome

    def _record(self, submission: Submission) -> Path:
        model_file, test = submission.model_file, submission.test
        # Times and traffic from different places must not meet in one report.
        place = [self._place.address, self._place.workers, self._place.device]
        facts = [_FORMAT, asdict(submission.spec), submission.train.id, test.id if test else ""]
        facts += [model_file and file_id(model_file), place, self._place.shared_memory]
        digest = hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()
        return self.out / _RUNS / f"{digest[:24]}.json"

    def _start(self, first_job: str, model_file: Path | None) -> Engine:
        state = None
        if not self._place.address:
            state = self.out / _STATE
            state.mkdir(mode=0o700, exist_ok=True)
            await_last_master(state)
        engine = self._engine = self._stack.enter_context(
            open_engine(self._place, state, model_file)
        )
        if isinstance(engine, OnCluster):
            # What an earlier grid left running would slow this one's jobs.
            for job in list(engine.client.jobs()):
                if job.name.startswith(self._prefix) and job.name != first_job:
                    self._discard(engine, job.name)
        return engine

    def _discard(self, engine: Engine, name: str) -> None:
        if not isinstance(engine, OnCluster):
            shutil.rmtree(JobFolder(self.out / _STATE, name).path, ignore_errors=True)
            return
        with suppress(NotFoundError):
            with suppress(StateError):
                engine.client.cancel(name)
            engine.client.delete(name)


@contextmanager
def open_bench(out: Path, place: Place, observer: StudyObserver) -> Iterator[Bench]:
    if place.address:
        with place.client() as client:  # a wrong address is found before the data is read
            client.connect()
    if not (out / _RUNS / _IDENTITY).exists():
        for path in (out / name for name in _WRITTEN if (out / name).exists()):
            raise InputError(f"--out: {path} is not from an earlier study. Choose another folder")
    try:
        (out / _RUNS).mkdir(parents=True, exist_ok=True)
        lock = (out / _RUNS / "lock").open("a")
    except OSError as error:
        raise InputError(f"--out: cannot write to {out}: {error.strerror}") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another study is writing to {out}") from None
        resumable = False
        try:
            with ExitStack() as stack:
                yield Bench(out, place, observer, stack)
        except BaseException as error:
            stopped = isinstance(error, ClusterStoppedError)
            resumable = stopped or not isinstance(error, JobFailedError)
            raise
        finally:
            if not resumable:
                shutil.rmtree(out / _STATE, ignore_errors=True)
