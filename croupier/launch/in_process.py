"""Runs a job in the calling process, as `--workers 0` does."""

from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from time import monotonic

import numpy as np
from threadpoolctl import threadpool_limits

from croupier import algorithm
from croupier.base.environment import describe_environment
from croupier.base.process import release_memory
from croupier.base.scratch import scratch_folder
from croupier.client.observer import Observer, Progress
from croupier.client.result import Result
from croupier.client.submission import Submission
from croupier.data.source import WholeData
from croupier.errors import InputError, StorageError
from croupier.launch.external_shuffle import local_source
from croupier.launch.lookahead import lookahead
from croupier.models.base import ModelSetup
from croupier.models.catalog import borrowed_process
from croupier.step.probe import arithmetic_class
from croupier.step.replica import Replica
from croupier.training.arithmetic import describe_machine
from croupier.training.attachments import open_attachments
from croupier.training.folder import JobFolder
from croupier.training.lifecycle import Lifecycle, plan_job
from croupier.training.state import Phase

_PROGRESS_EVERY_S = 0.2


def _check_class(ours: str, so_far: list[str]) -> None:
    if so_far and ours != so_far[0]:
        raise InputError(
            f"--one-arithmetic: the run began in the arithmetic class {so_far[0]}, and this machine "
            f"is of class {ours}. Resume it on the first, or without that option"
        )


@dataclass(frozen=True)
class InProcess:
    state_dir: Path
    setup: ModelSetup
    checkpoints: bool

    def run(self, submission: Submission, name: str | None, observer: Observer) -> Result:
        release_memory()  # which the readers' threads have left
        folder = JobFolder(self.state_dir, name or "")
        data, files = submission.data, submission.attachments.__getitem__
        with (
            borrowed_process(submission.spec.model),
            np.errstate(all="ignore"),
            threadpool_limits(1),
            ExitStack() as stack,
        ):
            plan = plan_job(folder, submission.spec, data, files)
            for note in plan.notes:
                observer.note(note)
            model = stack.enter_context(closing(plan.model(self.setup)))
            for note in model.traits.notes:
                observer.note(note)
            folder.write_plan(plan)
            job = Lifecycle(folder, plan, open_attachments(plan, data.train, files))
            if refusal := job.training.record.refusal(model.version, model.digests):
                raise InputError(f"--resume: the model has changed since the run began: {refusal}")
            environment = describe_environment(self.setup.device) | model.libraries
            order = plan.order(job.training.sequences)
            with threadpool_limits(plan.spec.threads):
                probed = arithmetic_class(model, order, WholeData(data.by_split), plan.spec.selects)
                environment, arithmetic = describe_machine(plan, environment, probed)
                if submission.scheduling.one_arithmetic:
                    _check_class(arithmetic, job.training.record.arithmetic_classes)
                job.training.record.computed_in(environment, arithmetic)
                with local_source(data.by_split, order) as source:
                    self._train(job, plan.replica(model, order, source), observer)
            try:
                job.store_result()
            except (StorageError, OSError):  # the temporary folder may be on another disk
                with scratch_folder() as scratch:
                    job.folder = JobFolder(scratch, "")
                    job.folder.path.mkdir(parents=True)
                    job.store_result()
                    return Result.read(job.folder.path, submission.setup)
        return Result.read(folder.path, submission.setup)

    def _train(self, job: Lifecycle, replica: Replica, observer: Observer) -> None:
        training, plan = job.training, job.training.plan
        told, next_report, failing = 0, 0.0, False
        writing: Future[None] | None = None
        with ThreadPoolExecutor(1) as writer, lookahead(plan, replica) as batch_at:
            for _ in algorithm.run(training, replica, batch_at):
                if (now := monotonic()) < next_report and training.phase is not Phase.DONE:
                    continue
                next_report = now + _PROGRESS_EVERY_S
                steps = training.step if training.phase is Phase.DONE else plan.steps
                counts = training.step, steps, plan.geometry.steps_per_epoch, plan.rows
                observer.progress(Progress(*counts, training.loss, training.record.train_seconds))
                for metrics in training.history[told:]:
                    observer.evaluated(metrics)
                told = len(training.history)
                if writing and writing.done():
                    # A failure only warns, since the job can finish without checkpoints.
                    if (error := writing.exception()) and not failing:
                        cause = str(error) or "not enough memory"
                        observer.warn(
                            f"Cannot save a checkpoint, so training goes on without: {cause}"
                        )
                    failing = error is not None
                    writing = None
                is_due = now >= job.checkpoint_due and training.phase is not Phase.DONE
                if self.checkpoints and is_due and not writing:
                    try:
                        writing = writer.submit(job.take_checkpoint())
                    except MemoryError as short:
                        writing = Future()
                        writing.set_exception(short)
