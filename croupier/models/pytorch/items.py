"""A user's own data set: builds it, checks it against the client's copy, and loads its items in batches."""

from collections.abc import Callable, Mapping, MutableMapping
from copy import copy
from dataclasses import fields, is_dataclass
from typing import Any, NamedTuple

import torch
from torch.utils.data import IterableDataset, default_collate

from croupier import limits
from croupier.base.randomness import Purpose, stream
from croupier.errors import InputError, JobFailedError
from croupier.models.base import ModelContext, ModelSetup, ModelUnavailableError
from croupier.models.names import OBJECTS, parse_model
from croupier.models.own_data import DATA_SEED, OwnData
from croupier.models.pytorch.code import Function, UserFile, open_file
from croupier.models.pytorch.fingerprint import take_fingerprint
from croupier.models.pytorch.runtime import Runtime


class BatchKey(NamedTuple):
    tag: float  # the data set's
    epoch: int | None  # None in an evaluation
    numbers: tuple[int, ...]


def build_data(file: UserFile, name: str, keywords: Mapping[str, Any], runtime: Runtime) -> Any:
    function = parse_model(name).function
    with runtime.turn(stream(DATA_SEED, Purpose.OWN_DATA), f"building the data set {function}"):
        data = file.call(function, keywords)
        is_indexed = hasattr(data, "__getitem__") and hasattr(data, "__len__")
        if not is_indexed or isinstance(data, IterableDataset | tuple):
            raise InputError(
                f"{file.name}: {function} must give a Dataset with __getitem__ and __len__, and not "
                f"a {type(data).__name__}. Croupier does the shuffling and the batching"
            )
        if not len(data):
            raise InputError(f"{file.name}: the data set {function} has no items")
        limits.check(f"items in {function}", len(data), limits.ROWS)
    return data


def describe(name: str, setup: ModelSetup, keywords: Mapping[str, Any]) -> OwnData:
    """For the client, whose copy of the data is the one that counts."""
    module = parse_model(name).module
    runtime = Runtime(setup.file_name(module), "cpu", 1)
    with open_file(module, setup, runtime, DATA_SEED) as file:
        data = build_data(file, name, keywords, runtime)
        return take_fingerprint(name, data, file, runtime, with_targets=True)


class Items:
    """A job's data sets, each checked against the client's copy."""

    def __init__(
        self,
        model_file: UserFile,
        module: str,
        setup: ModelSetup,
        context: ModelContext,
        runtime: Runtime,
    ) -> None:
        """`model_file` is open, and has the name `module`."""
        self._context, self._runtime = context, runtime
        self._data: dict[float, Any] = {}
        self.files: dict[str, UserFile] = {}  # those besides the model's, by module name
        self.collate: Function | None = None
        for own in context.own_data:
            if (home := parse_model(own.name).module) == module:
                self._add(own, model_file, runtime)
                continue
            apart = Runtime(setup.file_name(home), "cpu", 1)
            with open_file(home, setup, apart, DATA_SEED) as self.files[home]:
                self._add(own, self.files[home], apart)
        # Messages about an item name the training data's file.
        self._runtime = runtime.for_loading(
            setup.file_name(parse_model(context.own_data[0].name).module)
        )

    def _add(self, own: OwnData, file: UserFile, runtime: Runtime) -> None:
        data = self._data[own.tag] = build_data(file, own.name, self._context.keywords, runtime)
        if parse_model(own.name).module == OBJECTS:  # the very object that the client described
            return
        if len(data) != own.length:
            difference = f"it has {len(data):,} items, and not {own.length:,}"
        elif take_fingerprint(own.name, data, file, runtime, False).fingerprint != own.fingerprint:
            difference = (
                "its items, or a batch of them, hold other values. If its files are the same, look for "
                "a set or a list of files that is not sorted"
            )
        else:
            return
        raise ModelUnavailableError(
            f"its copy of the data set {own.name} differs from the job's: {difference}"
        )

    def load(self, key: BatchKey) -> Any:
        """The batch shares no tensor with the data set, so the user's code may write to it."""
        context, data, items = self._context, self._data[key.tag], []
        # Under --init an item is augmented anew. In an evaluation it is always the same.
        seed, epoch, start = (
            (DATA_SEED, 0, 0)
            if key.epoch is None
            else (context.seed, key.epoch + 1, context.earlier_steps)
        )
        for number in key.numbers:
            source = stream(seed, Purpose.ITEM, epoch, start, number)
            with self._runtime.turn(source, f"loading item {number}"):
                items.append(data[number])
        with self._runtime.turn(
            stream(seed, Purpose.OWN_DATA, epoch, start, key.numbers[0] + 1), "collating a batch"
        ):
            return map_tensors(torch.clone, (self.collate or _collate)(items))


def _collate(items: list[Any]) -> Any:
    try:
        return default_collate(items)
    except (RuntimeError, TypeError) as error:
        raise JobFailedError(
            f"cannot stack the items into a batch: {error}. Define collate(items) in the model file"
        ) from None


def map_tensors(function: Callable[[torch.Tensor], torch.Tensor], batch: Any) -> Any:
    if isinstance(batch, torch.Tensor):
        return function(batch)
    if isinstance(batch, MutableMapping):
        changed = copy(batch)
        changed.update({key: map_tensors(function, each) for key, each in batch.items()})
        return changed
    if is_dataclass(batch) and not isinstance(batch, type):
        copied = copy(batch)
        for name in (each.name for each in fields(batch)):
            object.__setattr__(copied, name, map_tensors(function, getattr(batch, name)))
        return copied
    if isinstance(batch, list | tuple):
        values = [map_tensors(function, each) for each in batch]
        return getattr(batch, "_make", type(batch))(values)  # a named tuple has `_make`
    return batch
