"""The working state that a local run keeps inside `--out`, for `--resume`."""

import fcntl
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from croupier.cluster import ClusterStoppedError
from croupier.errors import InputError, JobFailedError, StorageError
from croupier.submission import Submission
from croupier.tensorfile import NewerFormatError, replacing

_STATE, _REQUEST = ".unfinished", "request.json"
_FORMAT = 1


@contextmanager
def run_state(out: Path, resume: bool, overwrite: bool) -> Iterator[Path]:
    """It is kept only if the run was cut short in a way that running it again can get past."""
    state = out / _STATE
    state.mkdir(mode=0o700, exist_ok=True)
    with (state / "run.lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another run is writing to {out}") from None
        await_last_master(state)
        began_before = (state / _REQUEST).exists()
        if began_before and not resume:
            if not overwrite:
                raise InputError(
                    f"{out} holds an interrupted run. Pass --resume to go on, or --overwrite to start again"
                )
            began_before = False
            for path in state.iterdir():
                if path.name != "run.lock":
                    shutil.rmtree(path) if path.is_dir() else path.unlink()
        try:
            yield state
        except BaseException as error:
            hopeless = isinstance(error, JobFailedError | InputError) and not began_before
            hopeless = hopeless and not isinstance(error, ClusterStoppedError)
            if hopeless or not (state / _REQUEST).exists():
                shutil.rmtree(state, ignore_errors=True)
            raise
        shutil.rmtree(state, ignore_errors=True)


def await_last_master(state: Path) -> None:
    """A killed run's master takes a moment to write its last checkpoint."""
    with (state / "lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)


def check_same_run(state: Path, submission: Submission) -> bool:
    """Records the run. Returns whether it had begun before."""
    test = submission.test.id if submission.test else ""
    request = {"training data": submission.train.id, "test data": test}
    request |= {
        f"--{name.replace('_', '-')}": each for name, each in asdict(submission.spec).items()
    }
    if not (state / _REQUEST).exists():
        with replacing(state / _REQUEST) as partial:
            partial.write_text(json.dumps({"format": _FORMAT, "request": request}))
        return False
    try:
        stored = json.loads((state / _REQUEST).read_bytes())
    except ValueError:
        raise StorageError(f"{state / _REQUEST} is damaged. --overwrite starts again") from None
    if stored["format"] > _FORMAT:
        raise NewerFormatError(f"{state} was written by a newer Croupier")
    first = stored["request"]
    if differing := [name for name in first if first[name] != request.get(name)]:
        raise InputError(f"--resume: the interrupted run had another {' and '.join(differing)}")
    return True
