"""A job's life in its folder: plan it, load it, checkpoint it, and store what it comes to.

The master and `--workers 0` both go through this, so either can resume what the other began. It starts
no thread. Each method says if it is slow, and the caller decides where that runs.
"""

import json
import logging
from collections.abc import Callable
from dataclasses import asdict
from time import monotonic

import numpy as np

from croupier.base.arrays import Array
from croupier.base.tensorfile import Bundle, replacing, write_bundle
from croupier.data.reading import TrainingData
from croupier.errors import StorageError
from croupier.inference.modelfile import KIND, MODEL, weights_sha256
from croupier.job.plan import Plan
from croupier.job.spec import JobSpec
from croupier.training.arithmetic import describe_mix
from croupier.training.attachments import AttachmentFiles, Attachments, make_plan
from croupier.training.checkpoints import begin_snapshot, restore
from croupier.training.delivery import final_state, model_bundle, unfinished_bundle
from croupier.training.folder import REPORT, REPORT_FORMAT, STATE, STATE_KIND, JobFolder
from croupier.training.state import Phase, Training
from croupier.training.warnings import audit_warnings, warnings

_CHECKPOINT_EVERY_S = 2.0
# A very large model is written less often, so that writing takes a tenth of the time at most.
_PAUSE_PER_WRITE = 9

log = logging.getLogger(__name__)


def plan_job(folder: JobFolder, spec: JobSpec, data: TrainingData, files: AttachmentFiles) -> Plan:
    """Slow. The caller stores the plan, once it has found the job acceptable."""
    return folder.resumable_plan() or make_plan(spec, data, files)


class Lifecycle:
    def __init__(
        self,
        folder: JobFolder,
        plan: Plan,
        attachments: Attachments,
        place: Callable[[Array], Array] = np.array,
    ) -> None:
        """Slow. It goes on from the newest sound checkpoint."""
        self.folder, self._roster = folder, folder.roster
        self.training = Training(plan, attachments, place)
        self._frozen_is_stored = False
        if snapshot := folder.read_checkpoint():
            self._restore(snapshot)
        self._saved_step = self.training.step
        self.checkpoint_due = monotonic() + _CHECKPOINT_EVERY_S

    def _restore(self, snapshot: Bundle) -> None:
        if snapshot.facts.get("has_frozen"):
            try:
                self.training.frozen, self._frozen_is_stored = self.folder.read_frozen(), True
            except StorageError as error:
                log.warning("%s. A worker will send the frozen tensors again", error)
                self.training.lacks_frozen = True
        restore(self.training, snapshot)

    def take_checkpoint(self) -> Callable[[], None]:
        """Fixes the state, between two updates. The function that it returns is slow, and writes it."""
        training, began = self.training, monotonic()
        self.checkpoint_due = began + _CHECKPOINT_EVERY_S
        if training.phase is Phase.INITIALISE or training.step == self._saved_step:
            return lambda: None
        finish_snapshot = begin_snapshot(training)

        def write() -> None:
            try:
                snapshot = finish_snapshot()
                if training.frozen and not self._frozen_is_stored:
                    self.folder.write_frozen(training.frozen)
                    self._frozen_is_stored = True
                self.folder.write_checkpoint(snapshot)
                self._saved_step = snapshot.facts["step"]
            finally:
                now = monotonic()
                self.checkpoint_due = now + max(
                    _CHECKPOINT_EVERY_S, _PAUSE_PER_WRITE * (now - began)
                )

        return write

    def store_result(self) -> str:
        """Slow. Returns the weights' hash. The report is written last."""
        model = model_bundle(self.training)
        write_bundle(self.folder.path / MODEL, KIND, model)
        write_bundle(self.folder.path / STATE, STATE_KIND, final_state(self.training))
        self._write_report(digest := weights_sha256(model.tensors))
        return digest

    def store_stopped(self, state: str, diverged: bool) -> None:
        """Slow. For a job that has failed or been cancelled: its metrics, and its last good model."""
        for name in (MODEL, STATE):  # of a result that could be stored only in part
            (self.folder.path / name).unlink(missing_ok=True)
        self._write_report("")
        if model := self.last_good_model(state, diverged):
            write_bundle(self.folder.path / MODEL, KIND, model)

    def last_good_model(self, state: str, diverged: bool) -> Bundle | None:
        good = self.training.last_good(diverged)
        return unfinished_bundle(self.training, state, *good) if good else None

    def _write_report(self, digest: str) -> None:
        training = self.training
        plan, record, roster = training.plan, training.record, self._roster
        closing = warnings(plan, training.delivered_metrics()) if digest else []
        job = {
            "format": REPORT_FORMAT,
            "spec": asdict(plan.spec),
            "dataset": plan.dataset,
            "test_dataset": plan.test_dataset,
            "validation_dataset": plan.validation_dataset,
            "selection": asdict(training.selection),
            "ending": training.ending(),
            "warnings": closing + audit_warnings(record, roster),
            "rows": plan.rows,
            "features": plan.signature.features,
            "labels": plan.signature.labels,
            "sparse_path": plan.sparse_path,
            "steps": training.step,
            "rounds": record.rounds,
            "bytes_exchanged": record.bytes_exchanged,
            "train_seconds": record.train_seconds,
            "weights_sha256": digest,
            "model_version": record.model_version,
            "environments": record.environments,
            "arithmetic_classes": record.arithmetic_classes,
            # On a mix, another run may differ in the last bits.
            "mixed_environments": bool(describe_mix(record, roster)),
            "audits": {
                "rounds": record.audits,
                "given_up": record.audits_given_up,
                "steps": record.audited_steps,
                "seconds": record.audit_seconds,
                "dropped_workers": list(roster.dropped),
                "doubt": record.doubt,
            },
            "notes": plan.notes + training.traits.notes,
        }
        with replacing(self.folder.path / REPORT) as partial:
            partial.write_text(json.dumps({"job": job, "metrics": training.history}))
