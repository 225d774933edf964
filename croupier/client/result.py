"""A finished job, and the folder that `--out` makes of it."""

import json
import logging
import math
import os
import shutil
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from croupier.base.stores import Address, location
from croupier.base.tensorfile import Bundle, read_bundle, replacing, sync, write_bundle
from croupier.client import out_folder
from croupier.client.curves import Plot, curves_png
from croupier.client.out_folder import CURVES, JOB, METRICS, ORDER
from croupier.data.spreadsheet import write_csv
from croupier.inference import modelfile
from croupier.inference.modelfile import MODEL
from croupier.inference.predictor import Predictor
from croupier.job.plan import Plan
from croupier.models.base import ModelSetup
from croupier.models.metrics import Metrics
from croupier.training.folder import REPORT, STATE, STATE_KIND, read_report

_FIRST_COLUMNS = ("epoch", "step", "objective")
_SUMMARY = ("rows", "features", "steps", "train_seconds", "weights_sha256", "mixed_environments")
_SCORES = ("objective", "train_", "validation_", "test_")
_COUNTS = (
    "step",
    "bytes_moved",
    "bytes_exchanged",
    "test_unseen_labels",
    "validation_unseen_labels",
    "rows",
)

log = logging.getLogger(__name__)


def plain_metrics(metrics: Metrics) -> dict[str, float | None]:
    """For JSON and CSV: counts as whole numbers, and None for what is undefined."""
    return {
        name: None if not math.isfinite(value) else int(value) if name in _COUNTS else value
        for name, value in metrics.items()
    }


@dataclass(frozen=True, repr=False)
class Result:
    job: dict[str, Any]  # as in job.json
    metrics: list[Metrics]  # one for each evaluation
    model_bundle: Bundle
    state: Bundle
    setup: ModelSetup
    plot: Plot | None = None  # what draws the curves, if not this process
    stored_in: Path | None = None  # a folder that holds its model and its state, for `save` to link

    @staticmethod
    def read(folder: Path, setup: ModelSetup | None = None) -> "Result":
        """From a job's three files, as the master keeps them."""
        report = read_report(folder / REPORT)
        model = read_bundle(folder / MODEL, modelfile.KIND)
        state = read_bundle(folder / STATE, STATE_KIND)
        return Result(report["job"], report["metrics"], model, state, setup or ModelSetup())

    @cached_property
    def model(self) -> Predictor:
        return Predictor(self.model_bundle, self.setup)

    def made_from(self, sources: dict[str, Any]) -> "Result":
        """With `Submission.sources`, which a master never learns."""
        return replace(self, job=self.job | {"sources": sources})

    def with_label_names(self, names: list[str]) -> "Result":
        """For a model that was trained on class numbers, so that its file predicts their names."""
        facts = deepcopy(self.model_bundle.facts)
        facts["signature"]["description"]["label_names"] = names
        return replace(self, model_bundle=replace(self.model_bundle, facts=facts), stored_in=None)

    @property
    def scores(self) -> Metrics:
        """The evaluation of the delivered weights: the last, or under --keep-best the best."""
        best = self.job["spec"].get("keep_best") and self.job["selection"]["best"]
        return best or self.metrics[-1]

    def module(self, scaling: bool = True) -> Any:
        """For a PyTorch model: the trained `torch.nn.Module`. See `Predictor.module`."""
        return self.model.module(scaling)

    @property
    def weights_sha256(self) -> str:
        return str(self.job["weights_sha256"])

    @property
    def summary(self) -> dict[str, Any]:
        """What `--json` prints."""
        last, spec = plain_metrics(self.scores), self.job["spec"]
        scores = {key: last[key] for key in last if key.startswith(_SCORES)}
        outline = {"state": "succeeded", "model": spec["model"], "epochs": spec["epochs"]}
        if spec.get("patience") or spec.get("keep_best"):
            best = self.job["selection"]["best"] or {}
            outline["stopped_early"] = bool(self.job["selection"]["stopped_by"])
            outline |= {"best_epoch": best.get("epoch"), "best_step": best.get("step")}
        if spec.get("class_weight", "none") != "none":
            outline["class_weight"] = spec["class_weight"]
        if warnings := self.job.get("warnings"):
            outline["warnings"] = warnings
        # A report in format 1 has neither, and each of its steps was a round.
        costs = {
            "rounds": self.job.get("rounds", self.job["steps"]),
            "bytes_exchanged": self.job.get("bytes_exchanged"),
        }
        return outline | scores | {name: self.job[name] for name in _SUMMARY} | costs

    def __repr__(self) -> str:
        return f"Result({self.summary})"

    def save(self, out: str | os.PathLike[str] | Address, overwrite: bool = False) -> None:
        """What the folder holds stays until every new file is written."""
        folder = location(out)
        out_folder.check_out_folder(folder, overwrite, self.job["spec"]["record_order"])
        with out_folder.replacing_result(folder) as staged, ThreadPoolExecutor(1) as pool:
            written = pool.submit(self._write, staged)
            self._write_curves(staged / CURVES)
            written.result()

    def _write(self, out: Path) -> None:
        with replacing(out / JOB) as partial:
            partial.write_text(json.dumps(self.job, indent=2) + "\n")
        write_csv(out / METRICS, _metric_rows(self.metrics))
        if self.job["spec"]["record_order"]:
            write_csv(out / ORDER, _order_rows(self.state, self.job["steps"]))
        bundles = (STATE, STATE_KIND, self.state), (MODEL, modelfile.KIND, self.model_bundle)
        for name, kind, bundle in bundles:
            if not (self.stored_in and _linked(self.stored_in / name, out / name, like=out / JOB)):
                write_bundle(out / name, kind, bundle)

    def _write_curves(self, path: Path) -> None:
        """matplotlib depends on the user's fonts and settings. Its failure must not lose the model."""
        try:
            with replacing(path) as partial:
                partial.write_bytes((self.plot or curves_png)(self.metrics, self.job["spec"]))
        except Exception as error:
            log.warning("Cannot draw %s: %s", path.name, error)


def _linked(source: Path, target: Path, like: Path) -> bool:
    """The link gets the mode of `like`, as a master's files are private. Not every disk has links."""
    try:
        target.hardlink_to(source)
        shutil.copymode(like, target)
    except OSError:
        return False
    sync(target.parent)
    return True


def metric_columns(history: Iterable[Metrics]) -> list[str]:
    names = {name for metrics in history for name in metrics}
    return [*_FIRST_COLUMNS, *sorted(names - set(_FIRST_COLUMNS))]


def _metric_rows(history: list[Metrics]) -> Iterator[Iterable[object]]:
    yield (columns := metric_columns(history))
    for metrics in history:
        epoch = metrics["epoch"]
        values = plain_metrics(metrics) | {"epoch": int(epoch) if epoch % 1 == 0 else epoch}
        yield map(values.get, columns)


def _order_rows(state: Bundle, steps: int) -> Iterator[Iterable[object]]:
    """From the same order object that gave the workers their rows."""
    plan, held = Plan.from_bundle(state), state.tensors.get("sequences")
    order = plan.order(None if held is None else held.__getitem__)
    yield "epoch", "step", "shard", "row"
    for step, shard in np.ndindex(steps, plan.spec.shards):
        batch = *divmod(step, plan.geometry.steps_per_epoch), shard
        yield from ((*batch, row) for row in order.rows(*batch).tolist())
