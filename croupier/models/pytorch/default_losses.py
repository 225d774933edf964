"""The loss and the metric that a module's outputs and their targets call for, when the user has none."""

from dataclasses import dataclass
from typing import Any

import torch
from torch.nn import functional

from croupier.errors import JobFailedError
from croupier.models.metrics import RIGHT, SQUARED_ERROR
from croupier.models.signature import Signature

_PADDING = -100  # PyTorch's target for it


@dataclass
class Classes:
    logits: torch.Tensor  # with the classes on the second axis
    targets: torch.Tensor  # class numbers or, as after mixup, each class's probability

    def losses(self) -> torch.Tensor:
        try:
            losses = functional.cross_entropy(self.logits, self.targets, reduction="none")
        except IndexError as error:
            raise JobFailedError(
                f"the module has outputs for the classes 0 to {self.logits.shape[1] - 1}. {error}"
            ) from None
        return mean_over_targets(losses, self.targets)

    def terms(self) -> dict[str, torch.Tensor]:
        targets = self.targets.argmax(1) if self.targets.is_floating_point() else self.targets
        return {RIGHT: mean_over_targets((self.logits.argmax(1) == targets).double(), targets)}


@dataclass
class Flags:
    logits: torch.Tensor
    targets: torch.Tensor

    def losses(self) -> torch.Tensor:
        if len(outside := self.targets[(self.targets < 0) | (self.targets > 1)]):
            raise JobFailedError(
                f"the targets were taken to lie from 0 to 1, but one is {outside[0]:g}. For amounts, "
                "give --task regression. Class numbers must be integers"
            )
        losses = functional.binary_cross_entropy_with_logits(
            self.logits, self.targets, reduction="none"
        )
        return losses.mean(1)

    def terms(self) -> dict[str, torch.Tensor]:
        return {RIGHT: ((self.logits > 0) == (self.targets > 0.5)).double().mean(1)}


@dataclass
class Amounts:
    values: torch.Tensor
    targets: torch.Tensor
    scale: float | list[float]  # of the targets as the user gave them

    def losses(self) -> torch.Tensor:
        return torch.square(self.values - self.targets).mean(1) / 2

    def terms(self) -> dict[str, torch.Tensor]:
        errors = (self.values - self.targets).double()
        return {SQUARED_ERROR: (errors * errors.new_tensor(self.scale)).square().mean(1)}


def pair(
    outputs: torch.Tensor | None, targets: Any, signature: Signature
) -> Classes | Flags | Amounts | None:
    if outputs is None or not isinstance(targets, torch.Tensor):
        return None
    if signature.classes:
        return Classes(outputs, targets)
    kind, rows, own = signature.label_kind, len(targets), signature.own_data
    is_flags = kind == "flags" or targets.dtype == torch.bool
    if outputs.squeeze().shape == targets.squeeze().shape:
        ours, theirs = outputs.reshape(rows, -1), targets.reshape(rows, -1).float()
        # Its items have one class each, which `collate` has spread over several.
        is_spread = targets.is_floating_point() and theirs.shape[1] > 1
        if own and own.classes and kind != "amounts" and is_spread:
            return Classes(ours, theirs)
        return Flags(ours, theirs) if is_flags else Amounts(ours, theirs, signature.label_scale)
    if targets.is_floating_point() and not is_flags:
        return None
    if targets.shape == (rows, 1) and outputs.ndim == 2:
        targets = targets[:, 0]
    # Sequences have their classes last, and images have them second.
    last, second = outputs.shape[:-1], outputs.shape[:1] + outputs.shape[2:]
    if targets.shape == last and (outputs.ndim == 3 or targets.shape != second):
        return Classes(outputs.movedim(-1, 1), targets.long())
    return Classes(outputs, targets.long()) if targets.shape == second else None


def mean_over_targets(values: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """For each row, over those of its targets that are not padding."""
    if values.ndim == 1:
        return values
    if targets.is_floating_point():
        return values.flatten(1).mean(1)
    return values.flatten(1).sum(1) / (targets != _PADDING).flatten(1).sum(1).clamp(min=1)
