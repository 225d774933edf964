"""`croupier.train`: from data to a saved model, wherever it runs."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any, Literal, Never

from croupier.base.scratch import scratch_folder
from croupier.base.stores import Address, location
from croupier.client.curves import plotter
from croupier.client.display import display
from croupier.client.observer import Observer
from croupier.client.out_folder import check_out_folder, finish_saving
from croupier.client.request import JOB_OPTIONS, parse_options
from croupier.client.result import Result
from croupier.client.submission import read_submission
from croupier.data.reading import Source
from croupier.errors import InputError
from croupier.launch.engines import Engine, Place, open_engine
from croupier.launch.placing import workers_by_data, workers_by_options
from croupier.launch.resume import LOCAL_JOB, run_state
from croupier.launch.saving import save_or_keep
from croupier.models.metrics import describe_unseen
from croupier.orders.custom import OrderFunction

PathLike = str | os.PathLike[str]
Column = str | int
Columns = Column | Collection[Column]
Function = Callable[..., Any]


def train(
    data: Source,
    test: Source | None = None,
    *,
    # Data
    holdout: float | str | None = None,
    validation: float | Source | None = None,
    label: Column | None = None,
    weight: Column | None = None,
    ignore: Columns | None = None,
    categorical: Columns | None = None,
    numeric: Columns | None = None,
    text: Columns | None = None,
    hash_bits: int | None = None,
    encoding: str | None = None,
    scale: Literal["auto", "none"] | None = None,
    # Model
    model: str | Function | None = None,
    task: Literal["auto", "classification", "regression"] | None = None,
    intercept: bool | None = None,
    class_weight: Literal["none", "balanced"] | None = None,
    set: Mapping[str, Any] | Sequence[str] | None = None,
    loss: Function | None = None,
    collate: Function | None = None,
    batch_loss: Function | None = None,
    batch_metrics: Function | None = None,
    total_metrics: Function | None = None,
    init: PathLike | Address | Result | None = None,
    # Training
    order: str | OrderFunction | None = None,
    shards: int | None = None,
    batch_size: int | None = None,
    epochs: int | None = None,
    seed: int | None = None,
    optimizer: str | None = None,
    lr: float | None = None,
    l2: float | None = None,
    weight_decay: float | None = None,
    l1: float | None = None,
    momentum: float | None = None,
    betas: tuple[float, float] | str | None = None,
    clip: float | None = None,
    schedule: str | None = None,
    warmup: int | None = None,
    average: bool | None = None,
    threads: int | None = None,
    # Evaluation
    eval_every: int | None = None,
    eval_rows: int | None = None,
    patience: int | None = None,
    keep_best: bool | None = None,
    select_by: str | None = None,
    # For slow links
    local_steps: int | Literal["epoch"] | None = None,
    outer_lr: float | None = None,
    outer_momentum: float | None = None,
    compress: Literal["none", "bf16", "int8"] | None = None,
    # Where to run, and what to keep
    spread: Literal["auto", "always"] | None = None,
    audit: float | None = None,
    one_arithmetic: bool | None = None,
    record_order: bool | None = None,
    workers: int | None = None,
    address: str | None = None,
    credentials: PathLike | None = None,
    shared_memory: bool = True,
    device: str = "cpu",
    wait_s: float = 2.0,
    name: str | None = None,
    out: PathLike | Address | None = None,
    overwrite: bool = False,
    resume: bool = False,
    progress: bool | Observer = True,
    **misspelt: Never,
) -> Result:
    """Trains a model. `data` is a path or an address, a pair (X, y), a DataFrame or a PyTorch Dataset.

    The options are those of `croupier train`, as in `batch_size=5` or `intercept=False`, and None
    is the default. docs/training.md explains them. Raises
    InputError for a wrong option or bad data, and JobFailedError for a job that fails.
    """
    options = {key: each for key, each in locals().items() if key in JOB_OPTIONS} | misspelt
    out = location(out) if out else None
    if out:
        finish_saving(out)  # first, since --init may name the same folder
    request = parse_options(options).for_data(data, test)
    if address:
        request.check_for_cluster()
    elif workers is None:
        workers = workers_by_options(request)
    if device != "cpu" and not (request.setup.model_files or request.setup.objects):
        raise InputError("--device is for a PyTorch model. The built-in models run on the CPU")
    workers = int(workers) if isinstance(workers, Integral) else workers
    credentials = Path(credentials) if credentials else None
    place = Place(workers, address, credentials, shared_memory, device, wait_s)
    if resume and (address or not out):
        raise InputError(
            "--resume continues a local run in its --out folder. On a cluster, repeat the job's --name"
        )
    with ExitStack() as stack:
        state = None
        if out:
            check_out_folder(out, overwrite, request.spec.record_order, [data, test, validation])
            if not address:
                state = stack.enter_context(run_state(out, resume, overwrite))
        warns = progress is True  # the command prints them itself, after its summary
        if not isinstance(progress, Observer):
            progress = stack.enter_context(display()) if progress else Observer()
        with scratch_folder() as folder, ExitStack() as running:

            def start_engine() -> Engine:
                state_dir = state.path if state else None
                opened = open_engine(place, state_dir, request.setup, folder)
                return running.enter_context(opened)

            # A cluster starts while the data is read. But an earlier run is left alone until the
            # data has proved sound, so that a mistyped name does not cost its checkpoints.
            is_placed = address or workers is not None
            engine = start_engine() if is_placed and not (state and state.has_earlier_run) else None
            submission = read_submission(request, data, test, folder, progress.note)
            if not is_placed:
                place = replace(place, workers=workers_by_data(request, submission.train))
            plot = stack.enter_context(plotter()) if out else None
            result = None
            if state:
                state.begin(submission, progress)
                result = state.unsaved_result(request.setup)
            if result is None:
                engine = engine or start_engine()
                result = engine.run(submission, name if address else LOCAL_JOB, progress)
                if state:
                    state.finish(result)
        result = result.made_from(submission.sources)
        if ending := result.job.get("ending"):
            progress.note(ending)
        if unseen := result.metrics[-1].get("test_unseen_labels"):
            progress.note(describe_unseen(int(unseen)))
        if result.job["mixed_environments"]:
            progress.note(
                "The job ran on machines whose arithmetic differs, so another run may differ in the "
                "last bits. --one-arithmetic keeps a job on one kind."
            )
        if out:
            stored_in = state.result_folder if state else None
            save_or_keep(replace(result, plot=plot, stored_in=stored_in), out, overwrite)
        for each in result.job.get("warnings", ()) if warns else ():
            progress.note(each)
    return result
