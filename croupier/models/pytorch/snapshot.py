"""A copy of what a model file keeps outside the weights: its globals and its modules' attributes.

It is restored in place, so references between the user's objects stay as they are. What it cannot
reach, such as a closure or a random generator, has moved on by the time of a replay, and shows so.
"""

from collections import deque
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from croupier.models.pytorch.blocks import identical, is_dense

# Anything larger is taken for a table of constants, and is not copied.
_MOST_ITEMS, _MOST_VALUES = 1000, 1 << 16


class _Container(NamedTuple):
    name: str
    live: Any
    keys: list[Any]  # empty unless it is a dict
    values: list[Any]
    numbers: list[object]  # for each value: itself as a number, or None


class Snapshot:
    def __init__(
        self,
        file: ModuleType,
        module: nn.Module,
        is_weight: Callable[[object], bool],
        earlier: "Snapshot | None" = None,
    ) -> None:
        """It leaves out the weights, and covers whatever `earlier` covers."""
        self._file, self._is_weight = file, is_weight
        self._containers: dict[int, _Container] = {}
        self._arrays: dict[int, tuple[str, Any, Any]] = {}  # the name, the live one and a copy
        self._required = earlier._containers.keys() if earlier else ()
        self._visit("", module)
        self._copy("", vars(file))

    def _visit(self, name: str, value: Any) -> None:
        if id(value) in self._containers or self._is_weight(value):
            return
        if isinstance(value, dict | list | set | deque):
            if len(value) <= _MOST_ITEMS or id(value) in self._required:
                self._copy(name, value)
        elif isinstance(value, np.ndarray):
            if value.size <= _MOST_VALUES and value.flags.writeable and value.dtype.kind in "biuf":
                self._arrays[id(value)] = name, value, value.copy()
        elif is_dense(value):
            if value.numel() <= _MOST_VALUES:
                self._arrays[id(value)] = name, value, value.detach().clone()
        elif isinstance(value, nn.Module) or type(value).__module__ == self._file.__name__:
            attributes = getattr(value, "__dict__", None)
            if isinstance(attributes, dict) and id(attributes) not in self._containers:
                self._copy(name, attributes)

    def _copy(self, name: str, live: Any) -> None:
        keys, values = _contents(live)
        numbers = [None if self._is_weight(each) else _number(each) for each in values]
        self._containers[id(live)] = _Container(name, live, keys, values, numbers)
        for key, value in zip(keys or range(len(values)), values, strict=True):
            if not str(key).startswith("__"):
                self._visit(_joined(name, key), value)

    def restore(self) -> None:
        for _, live, keys, values, _ in self._containers.values():
            keys_now, values_now = _contents(live)
            if identical(keys, keys_now) and identical(values, values_now):
                continue
            if live is not vars(self._file):  # torch.compile adds globals, and needs them to stay
                live.clear()
            if isinstance(live, dict):
                live.update(dict(zip(keys, values, strict=True)))
            elif isinstance(live, set):
                live.update(values)
            else:
                live.extend(values)
        for _, live, copy in self._arrays.values():
            if _equal(live, copy):
                continue
            if isinstance(live, np.ndarray):
                live[...] = copy
            else:
                live.data = copy.clone()

    def has_other_numbers(self, other: "Snapshot") -> bool:
        """Whether a number differs in the same place. A log that grows is of another length."""
        return any(
            len(ours.values) == len(theirs.values) and ours.numbers != theirs.numbers
            for key, ours in self._containers.items()
            if (theirs := other._containers.get(key))
        )

    def differences(self, other: "Snapshot") -> list[str]:
        names = [
            name
            for key, (name, _, copy) in self._arrays.items()
            if key in other._arrays and not _equal(copy, other._arrays[key][2])
        ]
        for key, ours in self._containers.items():
            if not (theirs := other._containers.get(key)):
                continue
            before = dict(zip(theirs.keys, theirs.values, strict=False))
            names += [
                _joined(ours.name, key)
                for key, value in zip(ours.keys, ours.values, strict=False)
                if before.get(key) is not value
                and key != "training"
                and not str(key).startswith("__")
            ]
            if not ours.keys and not identical(ours.values, theirs.values):
                names.append(ours.name)
        return names


def _joined(name: str, key: object) -> str:
    return name if key in ("_modules", "_buffers") else f"{name}.{key}".removeprefix(".")


def _contents(live: Any) -> tuple[list[Any], list[Any]]:
    return (list(live), list(live.values())) if isinstance(live, dict) else ([], list(live))


def _number(value: Any) -> object:
    if isinstance(value, int | float | np.number):
        return value
    if isinstance(value, np.ndarray):
        return value.item() if value.size == 1 and value.dtype.kind in "biuf" else None
    return value.item() if is_dense(value) and value.numel() == 1 else None


def _equal(left: Any, right: Any) -> bool:
    if isinstance(left, np.ndarray):
        return np.array_equal(left, right, equal_nan=True)
    return bool(
        left.device == right.device and left.dtype == right.dtype and torch.equal(left, right)
    )
