"""Takes over the look-ups in a sparse embedding, whose parameter keeps its shape and loses its values."""

from collections import defaultdict
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from croupier.base.arrays import Array
from croupier.base.randomness import Purpose, stream, uniform
from croupier.errors import JobFailedError

# Calls PyTorch's own function with other indices, another table and another padding index.
Function = Callable[[torch.Tensor, torch.Tensor, int | None], Any]
# Takes the table's name and width, the indices, the table's padding index, and that function.
LookUp = Callable[[str, int, torch.Tensor, int | None, Function], Any]

_FUNCTIONS = functional.embedding, functional.embedding_bag
# What may be asked of a table's parameter, since it needs none of its values.
_HARMLESS = {
    "shape", "size", "dim", "ndim", "numel", "__len__", "dtype", "device", "is_cuda", "layout", "is_nested",
    "is_floating_point", "requires_grad", "is_leaf", "grad", "new_zeros", "new_ones", "new_full",
    "new_tensor",
}  # fmt: skip
_MADE_UP_ROWS = 61


class UsedWholeError(JobFailedError):
    def __init__(self, name: str) -> None:
        super().__init__(
            f"{name} is a sparse embedding, of which a worker has only the rows that are looked up, but "
            "some batches use it in another way. Only call its layer, or build that with sparse=False"
        )
        self.name = name


class TableWeight(nn.Parameter):  # type: ignore[misc, unused-ignore]
    """A table's own parameter becomes one of these, so that every reference to it is covered."""

    table: tuple[str, int, int, LookUp]  # its name, its rows, their width, and who serves them

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if (
            func in _FUNCTIONS
            and isinstance(weight := args[1], TableWeight)
            and not args[0].is_nested
        ):
            return _look_up(*weight.table, func, args[0], kwargs)
        asked = func.__self__ if func.__name__ == "__get__" else func
        if getattr(asked, "__name__", "") not in _HARMLESS:
            leaves = torch.utils._pytree.tree_leaves((args, kwargs))
            raise UsedWholeError(next(x.table[0] for x in leaves if isinstance(x, TableWeight)))
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **kwargs)


def take_over(weight: Any, name: str, look_up: LookUp) -> torch.Tensor:
    """Gives the values that the parameter had."""
    values: torch.Tensor = weight.data
    weight.data = values.new_zeros(()).expand(values.shape)
    weight.__class__, weight.table = TableWeight, (name, *values.shape, look_up)
    return values


def give_back(weight: Any, values: torch.Tensor) -> None:
    del weight.table
    weight.__class__ = nn.Parameter
    weight.data = values


def _look_up(
    name: str, rows: int, width: int, serve: LookUp, func: Any, indices: torch.Tensor, options: Any
) -> Any:
    if indices.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"the indices into {name} must be int32 or int64, not {indices.dtype}")
    wanted = indices.numpy(force=True)
    if wanted.size and not 0 <= wanted.min() <= wanted.max() < rows:
        stray = wanted[(wanted < 0) | (wanted >= rows)][0]
        raise IndexError(f"the index {stray} is out of range for the {rows:,} rows of {name}")

    def call(places: torch.Tensor, table: torch.Tensor, padding: int | None) -> Any:
        return func(places, table, **options | {"sparse": False, "padding_idx": padding})

    padding = options["padding_idx"]
    return serve(name, width, indices, None if padding is None else padding % rows, call)


class Recorder:
    """A `LookUp` that notes the rows, and answers with made-up values."""

    def __init__(self, seed: int = 0) -> None:
        self.rows: defaultdict[str, list[Array]] = defaultdict(list)  # by table, for each look-up
        self._seed = seed

    def __call__(self, name: str, width: int, indices: torch.Tensor, _: Any, call: Function) -> Any:
        self.rows[name].append(indices.numpy(force=True).astype(np.int32).ravel())
        table = torch.tensor(_made_up(self._seed, width), device=indices.device)
        return call(indices % _MADE_UP_ROWS, table, None)


@cache
def _made_up(seed: int, width: int) -> Array:
    values = uniform(stream(seed, Purpose.ESTIMATE), _MADE_UP_ROWS * width) - 0.5
    return values.astype(np.float32).reshape(-1, width)
