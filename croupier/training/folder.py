"""One job's files: its plan, its checkpoints and, at the end, its results.

The master and `--workers 0` keep the same folder, so either can resume what the other began.
"""

import hashlib
import json
import logging
import shutil
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from croupier.base.arrays import Array
from croupier.base.environment import blas_class
from croupier.base.formats import NewerFormatError, check_format
from croupier.base.tensorfile import Bundle, read_bundle, sync, write_bundle
from croupier.errors import StorageError
from croupier.job.plan import Plan
from croupier.training.arithmetic import planning_reaches_weights
from croupier.training.roster import Roster, fallback_steps

STATE, REPORT = "state.safetensors", "report.json"
STATE_KIND = "state"
REPORT_FORMAT = 2
_CHECKPOINTS_KEPT = 2

log = logging.getLogger(__name__)


def read_report(path: Path) -> dict[str, Any]:
    try:
        report = json.loads(path.read_bytes())
        check_format(report["job"]["format"], REPORT_FORMAT, path)
        return {"job": report["job"], "metrics": report["metrics"]}
    except (ValueError, KeyError, TypeError) as error:
        raise StorageError(f"{path} is damaged: {error}") from error


def _step_of(checkpoint: Path) -> int:
    step = checkpoint.stem.partition("-")[2]
    return int(step) if step.isdecimal() else 0


def first_answers(snapshot: Bundle) -> dict[str, int]:
    return dict(snapshot.facts.get("ledger", {}).get("first_answers", {}))


class JobFolder:
    def __init__(self, state_dir: Path, name: str) -> None:
        # A hash, so that no name can point outside the state folder.
        self.path = state_dir / "jobs" / hashlib.sha256(name.encode()).hexdigest()[:32]
        self.plan_file = self.path / "plan.safetensors"
        # A model's frozen tensors, written once for all the checkpoints.
        self._frozen_file = self.path / "frozen.safetensors"
        self._roster_file = self.path / "roster.json"

    @cached_property
    def roster(self) -> Roster:
        return Roster.read(self._roster_file)

    def write_roster(self) -> None:
        self.roster.write(self._roster_file)

    def write_plan(self, plan: Plan) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        if not self._checkpoints():  # so this process has made the plan
            self.roster = Roster(
                planned_with=blas_class() if planning_reaches_weights(plan) else ""
            )
            self.write_roster()
        write_bundle(self.plan_file, "plan", plan.to_bundle())
        sync(self.path.parent)

    def resumable_plan(self) -> Plan | None:
        """The plan that the checkpoints belong to. Another CPU might resolve the defaults otherwise."""
        try:
            return self.read_plan() if self._checkpoints() else None
        except NewerFormatError:
            raise
        except StorageError:
            self.drop_checkpoints()
            return None

    def read_plan(self) -> Plan:
        return Plan.from_bundle(read_bundle(self.plan_file, "plan"))

    def _checkpoints(self) -> list[Path]:
        return sorted(self.path.glob("checkpoint-*.safetensors"), reverse=True)

    def saved_step(self) -> int:
        """That of the newest checkpoint, without reading it."""
        return max(map(_step_of, self._checkpoints()), default=0)

    def saved_model_bytes(self) -> int:
        """The size of the newest checkpoint's float32 weights, without reading them. 0 if unknown."""
        for path in self._checkpoints():
            with suppress(OSError, SafetensorError), safe_open(path, "numpy") as file:
                return int(4 * file.get_slice("weights").get_shape()[0])
        return 0

    def read_frozen(self) -> dict[str, Array]:
        return read_bundle(self._frozen_file, "frozen").tensors

    def write_frozen(self, tensors: dict[str, Array]) -> None:
        write_bundle(self._frozen_file, "frozen", Bundle(tensors, {}))

    def write_checkpoint(self, snapshot: Bundle) -> None:
        path = self.path / f"checkpoint-{snapshot.facts['step']:016d}.safetensors"
        write_bundle(path, "checkpoint", snapshot)
        saved = self._checkpoints()
        kept = fallback_steps(list(map(_step_of, saved)), first_answers(snapshot).values())
        for old in saved[_CHECKPOINTS_KEPT:]:
            if _step_of(old) not in kept:
                old.unlink()

    def read_checkpoint(self) -> Bundle | None:
        """The newest that is sound, and owes nothing to a worker that has been dropped.

        Those that it passes over are deleted. Replay from any of them, or from none, gives the same bits.
        """
        for unfinished in self.path.glob(".*"):  # writes that a kill cut short
            unfinished.unlink()
        newer, roster = None, self.roster
        for path in self._checkpoints():
            try:
                snapshot = read_bundle(path, "checkpoint")
                if not roster.distrusts(first_answers(snapshot)):
                    return snapshot
                del snapshot
                path.unlink()
            except NewerFormatError as error:  # or the damage is to the format's number
                newer = error
            except StorageError as error:
                log.warning("%s. Going back to the checkpoint before", error)
                path.unlink()
        if newer:
            raise newer
        return None

    def drop_checkpoints(self) -> None:
        for path in self._checkpoints():
            path.unlink()
        self._frozen_file.unlink(missing_ok=True)

    def remove_if_unused(self) -> None:
        if not self._checkpoints():
            shutil.rmtree(self.path, ignore_errors=True)

    def read_report(self) -> dict[str, Any]:
        return read_report(self.path / REPORT)
