"""Turns a module and a batch into each row's loss, and into the terms of its metrics."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import nn

from croupier import limits
from croupier.base.arrays import Array
from croupier.errors import JobFailedError
from croupier.models.metrics import OWN_NAME, Metrics
from croupier.models.pytorch.code import Functions
from croupier.models.pytorch.default_losses import Classes, mean_over_targets, pair
from croupier.models.signature import Signature


class Scored(NamedTuple):
    losses: torch.Tensor  # one for each row
    # Both or neither. Without them there is no built-in metric but the loss.
    outputs: torch.Tensor | None = None
    targets: torch.Tensor | None = None


class Objective:
    def __init__(self, functions: Functions, signature: Signature) -> None:
        self.functions, self.signature = functions, signature
        self.always_transforms = False  # in evaluation and prediction too

    def transformed(self, batch: Any, rows: int, training: bool) -> Any:
        transform = self.functions.transform
        if not (transform and (training or self.always_transforms)):
            return batch
        inputs, *rest = batch if isinstance(batch, tuple | list) else [None]
        if not isinstance(inputs, torch.Tensor):
            raise JobFailedError("the transform needs a batch of the form (inputs, targets)")
        inputs = transform(inputs)
        if not isinstance(inputs, torch.Tensor) or inputs.shape[:1] != (rows,):
            wanted = f"the transform must return a tensor of {rows} rows"
            raise JobFailedError(f"{wanted}, not {_described(inputs)}")
        return inputs, *rest

    def score(self, module: nn.Module, batch: Any, rows: int) -> Scored:
        if self.functions.batch_loss:
            return Scored(_row_losses(self.functions.batch_loss(module, batch), rows, "batch_loss"))
        if isinstance(batch, Mapping):
            return _with_its_own_loss(module(**batch), batch, rows)
        if not (isinstance(batch, tuple | list) and len(batch) == 2):
            raise JobFailedError(
                f"a batch must be a pair (inputs, targets) or a dictionary, not {_described(batch)}. "
                "For any other, define batch_loss(module, batch) in the model file"
            )
        inputs, targets = batch
        returned = _forward(module, inputs)
        outputs = self.outputs(returned, rows)
        if self.functions.loss:
            is_plain = isinstance(returned, torch.Tensor)
            losses = self.functions.loss(outputs if is_plain else returned, targets)
            shape = getattr(targets, "shape", ())
            if not self.signature.has_one_label and getattr(losses, "shape", None) == shape:
                losses = mean_over_targets(losses, targets)
            losses = _row_losses(losses, rows, "the loss")
        else:
            losses = self._default_losses(outputs, targets)
        is_scored = outputs is not None and isinstance(targets, torch.Tensor)
        return Scored(losses, outputs, targets) if is_scored else Scored(losses)

    def outputs(self, returned: Any, rows: int) -> torch.Tensor | None:
        """The logits or values among what a module returned."""
        outputs, width = _main_output(returned), self.signature.outputs
        if self.signature.has_one_label:
            if outputs is not None and width == 1 and outputs.numel() == rows:
                outputs = outputs.reshape(rows, 1)  # as after a squeeze
            if outputs is None or outputs.shape != (rows, width):
                raise JobFailedError(
                    f"the module must return a tensor of shape {(rows, width)}, rows × outputs, "
                    f"not {_described(returned if outputs is None else outputs)}"
                )
        return None if outputs is None else outputs.float()

    def _default_losses(self, outputs: torch.Tensor | None, targets: Any) -> torch.Tensor:
        if (pairing := pair(outputs, targets, self.signature)) is None:
            raise JobFailedError(
                f"no usual loss fits {_described(outputs)} as the outputs and {_described(targets)} "
                "as the targets. Define loss(outputs, targets) or batch_loss(module, batch)"
            )
        return pairing.losses()

    def terms(self, module: nn.Module, batch: Any, scored: Scored) -> dict[str, torch.Tensor]:
        """By name, what each row adds to the totals from which metrics are worked out."""
        terms = self._own_terms(module, batch, len(scored.losses))
        if self.signature.has_one_label:
            return terms
        pairing = pair(scored.outputs, scored.targets, self.signature)
        # Under a user's loss the outputs may be on any scale, and only the highest class is sure.
        if pairing and (isinstance(pairing, Classes) or not self.functions.loss):
            terms |= pairing.terms()
        return terms

    def _own_terms(self, module: nn.Module, batch: Any, rows: int) -> dict[str, torch.Tensor]:
        if not self.functions.batch_metrics:
            return {}
        given = _named(self.functions.batch_metrics(module, batch), "batch_metrics")
        terms = {name: torch.as_tensor(each) for name, each in given.items()}
        for name, term in terms.items():
            if term.shape[:1] != (rows,):
                raise JobFailedError(
                    f"batch_metrics must give {name} for each of the {rows} rows, so that it can be "
                    f"added up, and not as {_described(term)}"
                )
        size = sum(each[0].numel() for each in terms.values())
        limits.check("numbers that batch_metrics gives for a row", size, limits.METRIC_TERMS)
        return terms

    def summarise(self, totals: Mapping[str, Array]) -> Metrics:
        assert self.functions.total_metrics
        tensors = {name: torch.tensor(each, dtype=torch.float64) for name, each in totals.items()}
        metrics = _named(self.functions.total_metrics(tensors), "total_metrics")
        for name, value in metrics.items():
            if torch.as_tensor(value).numel() != 1:
                raise JobFailedError(
                    f"total_metrics must give one number as {name}, not {_described(value)}"
                )
        return {name: float(value) for name, value in metrics.items()}


def predict(objective: Objective, module: nn.Module, inputs: torch.Tensor) -> torch.Tensor:
    (inputs,) = objective.transformed((inputs,), len(inputs), training=False)
    outputs = objective.outputs(returned := module(inputs), len(inputs))
    if outputs is None:
        raise JobFailedError(
            f"to predict, the module must return a tensor, not {_described(returned)}"
        )
    return outputs


def _forward(module: nn.Module, inputs: Any) -> Any:
    if isinstance(inputs, Mapping):
        return module(**inputs)
    if type(inputs) in (tuple, list) and all(map(torch.is_tensor, inputs)):
        return module(*inputs)
    return module(inputs)


def _main_output(returned: Any) -> torch.Tensor | None:
    if isinstance(returned, Mapping):
        returned = returned.get("logits")
    elif isinstance(returned, tuple | list) and returned:
        returned = returned[0]
    return returned if isinstance(returned, torch.Tensor) else None


def _with_its_own_loss(returned: Any, batch: Mapping[str, Any], rows: int) -> Scored:
    """Hugging Face's models give the batch's mean loss. It stands for that of each row."""
    is_mapping = isinstance(returned, Mapping)
    loss = returned.get("loss") if is_mapping else getattr(returned, "loss", _main_output(returned))
    if not isinstance(loss, torch.Tensor) or loss.shape not in ((), (rows,)):
        raise JobFailedError(
            "given a dictionary, the module must return its loss, as Hugging Face's do when the "
            "dictionary has `labels`. Or define batch_loss(module, batch) in the model file"
        )
    logits, labels = _main_output(returned) if is_mapping else None, batch.get("labels")
    if logits is not None and isinstance(labels, torch.Tensor) and logits.ndim == 2:
        return Scored(loss.float().expand(rows), logits.float(), labels)
    return Scored(loss.float().expand(rows))


def _row_losses(losses: Any, rows: int, source: str) -> torch.Tensor:
    if not isinstance(losses, torch.Tensor) or losses.shape not in ((rows,), (rows, 1)):
        raise JobFailedError(
            f"{source} must return one value for each of the {rows} rows, as PyTorch's do with "
            f'reduction="none", not {_described(losses)}'
        )
    return losses.flatten().float()


def _named(metrics: Any, source: str) -> Mapping[str, Any]:
    if not isinstance(metrics, Mapping):
        raise JobFailedError(f"{source} must return a dictionary, not {_described(metrics)}")
    limits.check(f"names that {source} gives", len(metrics), limits.METRICS)
    for name in metrics:
        if not (isinstance(name, str) and OWN_NAME.fullmatch(name)):
            raise JobFailedError(
                f"{source} gives {name!r}. A metric's name is made of letters, digits and _, and is "
                "not loss, rows, seconds or unseen_labels"
            )
    return metrics


def _described(value: object) -> str:
    if isinstance(value, torch.Tensor):
        return f"a tensor of shape {tuple(value.shape)}"
    return "None" if value is None else f"a {type(value).__name__}"
