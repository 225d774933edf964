"""Hands a table's rows to a module that asks for them as `categories` and `numbers`."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from croupier.errors import InputError
from croupier.models.signature import Signature


def field_sizes(signature: Signature, file_name: str) -> tuple[list[int], int, int]:
    """What its function is called with: the categories' sizes, and how many numbers and outputs there are."""
    if (fields := signature.fields) is None:
        raise InputError(
            f"{file_name}: {signature.name.function} takes `categories` and `numbers`, which need a table "
            "that was read for it. Give a table, and --model as FILE.py:NAME, with the function or the "
            "class defined in that very file"
        )
    return fields, signature.features - len(fields), signature.outputs


@dataclass
class SplitFields:
    """A forward pre-hook. It leaves alone a call that has both arguments."""

    fields: int

    def __call__(self, _: nn.Module, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        if len(arguments) != 1:
            return arguments
        rows: torch.Tensor = arguments[0]
        return rows[:, : self.fields].long(), rows[:, self.fields :].float()
