"""Runs a study's jobs, and remembers each, so that a study can be interrupted.

A finished job's metrics are kept in `runs/` under the hash of all that decides them. The job that
was cut short goes on from its checkpoint, since it is submitted again under the same name.
"""

import hashlib
import json
import secrets
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from croupier.base.locks import locked
from croupier.base.scratch import scratch_folder
from croupier.base.tensorfile import replacing
from croupier.client.result import Result
from croupier.client.submission import Submission
from croupier.data.dataset_writer import subset
from croupier.errors import DivergedError, InputError, JobFailedError, NotFoundError, StateError
from croupier.job.spec import JobSpec
from croupier.launch.engines import Engine, OnCluster, Place, open_engine
from croupier.launch.local_cluster import ClusterStoppedError
from croupier.launch.resume import await_last_master
from croupier.models.metrics import Metrics
from croupier.studies.progress import StudyObserver
from croupier.training.folder import JobFolder

_RUNS, _STATE, _IDENTITY = "runs", ".unfinished", "study"
_FORMAT = 1
_TABLES = {"results.csv": True, "trials.csv": False}  # and whether that kind of study is timed
_WRITTEN = ("report.html", "figures", *_TABLES)
_PROBE_ROWS = 32
# At their defaults these are left out of a run's key, which so stays that of version 0.1.0.
_LATER_OPTIONS = (
    "local_steps",
    "outer_lr",
    "outer_momentum",
    "compress",
    "warmup",
    "eval_rows",
    "set",
    "class_weight",
    "patience",
    "keep_best",
    "select_by",
    "cutoffs",
    "l1",
)


@dataclass(frozen=True)
class Outcome:
    metrics: list[Metrics]
    weights_sha256: str = ""
    divergence: str = ""  # the job's error message, if it diverged
    epochs: int = 0  # as planned
    stopped_by: str = ""  # as in `Selection`


@dataclass(frozen=True)
class _ModelCode:
    """What a probe job showed of a PyTorch model. Both are empty if it diverged."""

    version: str = ""
    # It also covers what the version does not, such as a file of settings that the model reads.
    weights_sha256: str = ""


class Trials:
    def __init__(
        self, out: Path, place: Place, observer: StudyObserver, stack: ExitStack, timed: bool
    ) -> None:
        """`timed` says that the study reports times and traffic, which depend on the place."""
        self.out, self._timed = out, timed
        self.observer = observer
        self.on_cluster = place.workers != 0
        self.scratch = stack.enter_context(scratch_folder())
        self._place = place
        self._stack = stack
        self._engine: Engine | None = None
        self._discarded_stale = False
        self._codes: dict[tuple[str, str], _ModelCode] = {}
        identity = out / _RUNS / _IDENTITY
        if not identity.exists():
            with replacing(identity) as partial:
                partial.write_text(secrets.token_hex(4))
        self._prefix = f"study-{identity.read_text()}-"

    def cached(self, submission: Submission) -> Outcome | None:
        try:
            return Outcome(**json.loads(self._record(submission).read_bytes()))
        except (FileNotFoundError, ValueError, TypeError):  # a damaged record is made again
            return None

    def start(self, submission: Submission) -> None:
        """Lets a cluster work on it beside the others, until `run` asks for its outcome."""
        engine, name = self._named(submission)
        if isinstance(engine, OnCluster):
            engine.submit(submission, name, self.observer.job)

    def result(self, submission: Submission) -> Result:
        """A job's model too, which is not remembered."""
        engine, name = self._named(submission)
        result = engine.run(submission, name, self.observer.job)
        self._discard(engine, name)
        return result

    def _named(self, submission: Submission) -> tuple[Engine, str]:
        name, engine = self._prefix + self._record(submission).stem, self._started(submission)
        self._discard_stale_jobs(engine, name)
        return engine, name

    def run(self, submission: Submission) -> Outcome:
        """Divergence is an outcome. Any other failure ends the study, and is tried again next time."""
        engine, name = self._named(submission)
        record, code = self._record(submission), self._code(submission)
        try:
            result = engine.run(submission, name, self.observer.job)
            outcome = Outcome(
                result.metrics,
                result.weights_sha256,
                epochs=result.job["spec"]["epochs"],
                stopped_by=result.job["selection"]["stopped_by"],
            )
            version = result.job["model_version"]
        except DivergedError as error:
            outcome = Outcome([], divergence=str(error))
            version = code and self._probe(submission).version
        except JobFailedError:
            if self._place.address:
                self._discard_jobs(engine)
            raise
        except KeyboardInterrupt:
            if self._place.address:
                advice = "Repeat the command, or cancel them."
                self.observer.note(f"The jobs named {self._prefix}… run on. {advice}")
            raise
        if code and code.version not in ("", version):
            self._discard(engine, name)
            raise InputError(
                f"the code of {submission.spec.model} changed during the study, or differs between "
                "workers. Repeat the command once it is settled"
            )
        if code is None or code.version:
            with replacing(record) as partial:
                partial.write_text(json.dumps(asdict(outcome)))
        self._discard(engine, name)
        return outcome

    def _record(self, submission: Submission) -> Path:
        code, test = self._code(submission), submission.test
        # Times and traffic from different places must not meet in one report.
        place = [self._place.address, self._place.workers, self._place.device]
        options = {
            name: each
            for name, each in asdict(submission.spec).items()
            if name not in _LATER_OPTIONS or each != getattr(JobSpec, name)
        }
        if self._timed and submission.scheduling.spread != "auto":
            options["spread"] = submission.scheduling.spread
        facts = [
            _FORMAT,
            options,
            submission.train.id,
            test.id if test else "",
            code and asdict(code),
        ]
        facts += [place, self._place.shared_memory] if self._timed else []
        facts += [submission.validation.id] if submission.validation else []
        digest = hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()
        return self.out / _RUNS / f"{digest[:24]}.json"

    def _code(self, submission: Submission) -> _ModelCode | None:
        """The model's code as it was when the study began. None for a built-in model."""
        if not submission.spec.model.startswith("torch:"):
            return None
        key = submission.spec.model, submission.train.id
        if key not in self._codes:
            self._codes[key] = self._probe(submission)
        return self._codes[key]

    def _probe(self, submission: Submission) -> _ModelCode:
        engine, name = self._started(submission), self._prefix + "probe"
        self._discard(engine, name)  # an interrupted one may have loaded older code
        try:
            result = engine.run(_probe_job(submission, self.scratch), name, self.observer.job)
            # A cluster's workers may differ in their CPUs, and so in the last bits.
            weights = "" if self._place.address else result.weights_sha256
            code = _ModelCode(result.job["model_version"], weights)
        except DivergedError:
            code = _ModelCode()
        self._discard(engine, name)
        return code

    def _started(self, submission: Submission) -> Engine:
        if self._engine:
            return self._engine
        state = None
        if not self._place.address:
            state = self.out / _STATE
            state.mkdir(mode=0o700, exist_ok=True)
            await_last_master(state)
        engine = open_engine(self._place, state, submission.setup)
        self._engine = self._stack.enter_context(engine)
        return self._engine

    def _discard_stale_jobs(self, engine: Engine, first_job: str) -> None:
        """Jobs that an earlier grid left running would slow this one's."""
        if not self._discarded_stale:
            self._discard_jobs(engine, first_job)
        self._discarded_stale = True

    def _discard_jobs(self, engine: Engine, spared: str = "") -> None:
        for job in list(engine.client.jobs()) if isinstance(engine, OnCluster) else ():
            if job.name.startswith(self._prefix) and job.name != spared:
                self._discard(engine, job.name)

    def _discard(self, engine: Engine, name: str) -> None:
        if not isinstance(engine, OnCluster):
            shutil.rmtree(JobFolder(self.out / _STATE, name).path, ignore_errors=True)
            return
        with suppress(NotFoundError):
            with suppress(StateError):
                engine.client.cancel(name)
            engine.client.delete(name)


def holds_study(out: Path) -> bool:
    return (out / _RUNS / _IDENTITY).exists()


@contextmanager
def open_trials(
    out: Path, place: Place, observer: StudyObserver, timed: bool = True
) -> Iterator[Trials]:
    if place.address:
        with place.client() as client:  # a wrong address is found before the data is read
            client.connect()
    if not holds_study(out):
        for path in (out / name for name in _WRITTEN if (out / name).exists()):
            raise InputError(f"--out: {path} is not from an earlier study. Choose another folder")
    if any((out / name).exists() for name, is_timed in _TABLES.items() if is_timed != timed):
        raise InputError(f"--out: {out} holds another kind of study. Choose another folder")
    with ExitStack() as lock:
        try:
            (out / _RUNS).mkdir(parents=True, exist_ok=True)
            lock.enter_context(locked(out / _RUNS / "lock", f"another study is writing to {out}"))
        except OSError as error:
            raise InputError(f"--out: cannot write to {out}: {error.strerror}") from None
        resumable = False
        try:
            with ExitStack() as stack:
                yield Trials(out, place, observer, stack, timed)
        except BaseException as error:
            stopped = isinstance(error, ClusterStoppedError)
            resumable = stopped or not isinstance(error, JobFailedError)
            raise
        finally:
            if not resumable:
                shutil.rmtree(out / _STATE, ignore_errors=True)


def _probe_job(submission: Submission, scratch: Path) -> Submission:
    """A job of a few steps, which shows the current version of a PyTorch model's code.

    Only the process that loads the model knows that: on a cluster, the client may lack the file.
    The job depends on nothing that a grid varies, and builds the model with the same outputs.
    """
    rows, spec = submission.train.rows, submission.spec
    extremes = [*rows.label_matrix.argmin(axis=0), *rows.label_matrix.argmax(axis=0)]
    chosen = [*range(min(_PROBE_ROWS, len(rows))), *extremes]
    if spec.task == "classification":
        chosen += [*np.unique(rows.label_matrix[:, 0], return_index=True)[1]]
    if rows.weights is not None:
        chosen.append(rows.weights.argmax())
    few = subset(submission.train, np.unique(chosen), scratch)
    short = JobSpec(spec.model, spec.task, spec.intercept, l2=0.0, shards=1, epochs=1)
    short = replace(short, batch_size=_PROBE_ROWS // 2, threads=spec.threads, set=spec.set)
    return Submission(short, few, None, setup=submission.setup)
