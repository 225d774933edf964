"""The job spec: everything but the data that decides a model. None and "auto" ask for a default."""

import math
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

from croupier import limits
from croupier.errors import InputError
from croupier.job.criterion import parse_criterion, parse_cutoffs
from croupier.job.keywords import keywords_text, read_keywords
from croupier.models.names import parse_model
from croupier.optim import parse_optimizer
from croupier.optim.schedules import parse_schedule
from croupier.orders import order_kind
from croupier.step.compression import SCHEMES

# A continued job keeps these, where leaving one out cannot be told from its default by its value.
_KEPT = (
    "seed",
    "shards",
    "order",
    "schedule",
    "warmup",
    "average",
    "threads",
    "eval_rows",
    "class_weight",
    "l1",
    "local_steps",
    "compress",
)


@dataclass(frozen=True)
class JobSpec:
    model: str = "auto"
    task: str = "auto"
    intercept: bool = True
    l2: float | None = None
    scale: str = "auto"
    order: str = "global"
    shards: int = 8
    batch_size: int | None = None
    epochs: int | None = None
    seed: int = 0
    optimizer: str = "auto"
    momentum: float = 0.0
    clip: float | None = None
    lr: float | None = None
    schedule: str = "linear"
    average: bool = False
    eval_every: int | None = None
    threads: int = 1
    record_order: bool = False
    local_steps: int | str = 0  # H, or "epoch". 0 is Algorithm 1.
    outer_lr: float | None = None
    outer_momentum: float | None = None
    compress: str = "none"
    warmup: int = 0
    eval_rows: int | None = None  # of the training rows. 0 is all.
    set: str = ""  # keyword arguments for the user's functions: see `keywords`
    class_weight: str = "none"
    # These decide by the validation rows: see `criterion`.
    patience: int = 0
    keep_best: bool = False
    select_by: str = "loss"
    cutoffs: str = ""
    l1: float = 0.0
    # Attachments, by id: an earlier job's state to go on from, the sequences of the order
    # "uploaded", and weights whose distance from the iterate is to be recorded.
    init: str = ""
    sequences: str = ""
    reference: str = ""

    def __post_init__(self) -> None:
        _whole("--shards", self.shards, 1, limits.SHARDS)
        _whole("--batch-size", self.batch_size, 1, limits.BATCH_ROWS)
        _whole("--epochs", self.epochs, 1, limits.EVALUATIONS)
        _whole("--seed", self.seed, 0, 2**53)
        _whole("--eval-every", self.eval_every, 1, 2**53)
        _whole("--eval-rows", self.eval_rows, 0, limits.ROWS)
        _whole("--warmup", self.warmup, 0, 2**53)
        _whole("--threads", self.threads, 1, 1024)
        _real("--l2", self.l2, "0 or more", self.l2 is None or self.l2 >= 0)
        _real("--l1", self.l1, "0 or more", self.l1 >= 0)
        _real("--lr", self.lr, "above 0", self.lr is None or self.lr > 0)
        _real("--clip", self.clip, "0 or more", self.clip is None or self.clip >= 0)
        _real("--momentum", self.momentum, "from 0 to below 1", 0 <= self.momentum < 1)
        if self.local_steps != "epoch":
            _whole('--local-steps, unless it is "epoch",', self.local_steps, 0, limits.ROWS)
        _real("--outer-lr", self.outer_lr, "above 0", self.outer_lr is None or self.outer_lr > 0)
        outer_momentum = self.outer_momentum or 0
        _real("--outer-momentum", outer_momentum, "from 0 to below 1", 0 <= outer_momentum < 1)
        _one_of("--compress", self.compress, ("none", *SCHEMES))
        _one_of("--scale", self.scale, ("auto", "none"))
        _one_of("--task", self.task, ("auto", "classification", "regression"))
        if self.model != "auto":
            parse_model(self.model)
        if self.optimizer != "auto":
            parse_optimizer(self.optimizer)
        parse_schedule(self.schedule)
        read_keywords(self.set)
        _one_of("--class-weight", self.class_weight, ("none", "balanced"))
        _whole("--patience", self.patience, 0, limits.EVALUATIONS)
        parse_criterion(self.select_by)
        parse_cutoffs(self.cutoffs)
        if order_kind(self.order).adaptive and self.local_steps:
            raise InputError(
                f"--order {self.order} compares all rows' gradients along one path of the weights, "
                "and under --local-steps each shard takes a path of its own. Choose another order"
            )
        if self.momentum and self.optimizer not in ("auto", "sgd"):
            raise InputError(f"--momentum belongs to --optimizer sgd, not {self.optimizer}")
        if self.l1:
            self._check_l1()
        if (self.order == "uploaded") != bool(self.sequences):
            raise InputError('the order "uploaded" and the attachment `sequences` go together')

    def _check_l1(self) -> None:
        is_fit = self.optimizer == "auto" or parse_optimizer(self.optimizer).applies_l1
        if self.momentum or not is_fit:
            raise InputError(
                "--l1 needs --optimizer ftrl, which it chooses by itself, and no --momentum"
            )
        if self.local_steps or self.average:
            raise InputError(
                "--l1 makes weights exactly 0, and the means that --local-steps and --average take "
                "would undo that"
            )

    @property
    def selects(self) -> bool:
        """Whether validation scores decide anything."""
        return bool(self.patience or self.keep_best or self.cutoffs)

    def can_keep_update(self, earlier: "JobSpec") -> bool:
        """Under `--init`: whether the earlier optimiser can do what this spec asks."""
        return not self.l1 or parse_optimizer(earlier.optimizer).applies_l1

    def check_validation(self, has_validation: bool) -> None:
        if self.selects and not has_validation:
            raise InputError(
                "--patience and --keep-best need --validation, such as --validation 0.1. The test "
                "data never decides anything"
            )


class PartialSpec(JobSpec):
    """A spec with `init`, which remembers the options that it was given."""

    _given: frozenset[str]

    def __init__(self, **given: Any) -> None:
        super().__init__(**given)
        object.__setattr__(self, "_given", frozenset(given))

    def completed(self, earlier: JobSpec) -> JobSpec:
        kept = {name: getattr(earlier, name) for name in _KEPT if name not in self._given}
        if kept.get("order") == "uploaded":  # its sequences are for the earlier rows
            del kept["order"]
        keeps_update = self.can_keep_update(earlier)
        if self.optimizer == "auto" and not self.momentum and keeps_update:
            kept["optimizer"] = earlier.optimizer
        if "momentum" not in self._given and self.optimizer in ("auto", "sgd") and keeps_update:
            kept["momentum"] = earlier.momentum
        kept["set"] = keywords_text(read_keywords(earlier.set) | read_keywords(self.set))
        return JobSpec(**asdict(self) | kept)


def parse_local_steps(text: str) -> int | str:
    """For the command line and the wire, where a number of steps is text too."""
    with suppress(ValueError):
        return int(text)
    return text.strip()


def _whole(option: str, value: int | str | None, least: int, most: int) -> None:
    if value is not None and not (isinstance(value, int) and least <= value <= most):
        raise InputError(f"{option} must be a whole number from {least} to {most:,}, not {value!r}")


def _real(option: str, value: float | None, wanted: str, holds: bool) -> None:
    if value is not None and not (holds and math.isfinite(value)):
        raise InputError(f"{option} must be a finite number, {wanted}, not {value!r}")


def _one_of(option: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InputError(f"{option}: {value!r} is not one of {', '.join(choices)}")
