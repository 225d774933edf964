"""`croupier.train`: from data to a saved model, wherever it runs."""

import os
from contextlib import ExitStack
from numbers import Integral
from pathlib import Path
from typing import Any

from croupier.data.reading import Source
from croupier.display import display
from croupier.engines import Place, open_engine
from croupier.errors import InputError
from croupier.observer import Observer
from croupier.outfolder import check_out_folder
from croupier.result import Result
from croupier.resume import check_same_run, run_state
from croupier.scratch import scratch_folder
from croupier.submission import parse_options, read_submission
from croupier.wording import describe_unseen

PathLike = str | os.PathLike[str]


def train(
    data: Source,
    test: Source | None = None,
    *,
    workers: int | None = None,
    address: str | None = None,
    credentials: PathLike | None = None,
    shared_memory: bool = True,
    device: str = "cpu",
    wait_s: float = 2.0,
    name: str | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    resume: bool = False,
    progress: bool | Observer = True,
    **options: Any,
) -> Result:
    """Trains a model. `data` is a path, a pair (X, y) of arrays, or a DataFrame.

    The options are those of `croupier train`, as in `batch_size=5` or `intercept=False`. Raises
    InputError for a wrong option or bad data, and JobFailedError for a job that fails.
    """
    request = parse_options(options)
    if device != "cpu" and not request.model_file:
        raise InputError("--device is for a PyTorch model. The built-in models run on the CPU")
    workers = int(workers) if isinstance(workers, Integral) else workers
    place = Place(
        workers, address, Path(credentials) if credentials else None, shared_memory, device, wait_s
    )
    if resume and (address or not out):
        raise InputError(
            "--resume continues a local run in its --out folder. On a cluster, repeat the job's --name"
        )
    with ExitStack() as stack:
        state = None
        if out:
            check_out_folder(Path(out), overwrite, request.spec.record_order, [data, test])
            if not address:
                state = stack.enter_context(run_state(Path(out), resume, overwrite))
        if not isinstance(progress, Observer):
            progress = stack.enter_context(display()) if progress else Observer()
        with (
            scratch_folder() as folder,
            open_engine(place, state, request.model_file, folder) as engine,
        ):
            submission = read_submission(request, data, test, folder, progress.note)
            if state and check_same_run(state, submission):
                progress.note("Resuming the interrupted run.")
            elif resume:
                progress.note(f"{out} holds no interrupted run, so this one starts from step 0.")
            result = engine.run(submission, name if address else "local", progress)
        if unseen := result.metrics[-1].get("test_unseen_labels"):
            progress.note(describe_unseen(int(unseen)))
        if result.job["mixed_environments"]:
            progress.note(
                "The job ran on a mix of CPUs or libraries, so another run may differ in the last bits."
            )
        if out:
            result.save(out, overwrite)
    return result
