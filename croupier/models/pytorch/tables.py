"""A module's tables: the weights of `nn.Embedding` and `nn.EmbeddingBag` with `sparse=True`.

A worker never holds one. Its parameter keeps its shape and loses its values, and each look-up is served
from the rows that the task has pulled. Which those must be is found by a forward pass beforehand, in which
every look-up gives zeros.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partialmethod
from inspect import signature
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from croupier.base.arrays import Array
from croupier.base.paged import page_out, paged_zeros
from croupier.base.wording import listed
from croupier.errors import JobFailedError
from croupier.models.blocks import UNUSED_STEPS, Blocks, Role, union_of
from croupier.models.pytorch.blocks import loose_tensors, restoring_buffers

_LAYERS = nn.Embedding, nn.EmbeddingBag
_LOOK_UPS = functional.embedding, functional.embedding_bag
# What may be asked of a table's parameter, since it needs none of its values.
_HARMLESS = {
    "shape", "size", "dim", "ndim", "numel", "__len__", "dtype", "device", "is_cuda", "layout", "is_nested",
    "is_floating_point", "requires_grad", "is_leaf", "grad", "new_zeros", "new_ones", "new_full",
    "new_tensor",
}  # fmt: skip


_Recorded = defaultdict[str, list[Array]]  # the rows of each look-up, by table


class _UsedWholeError(JobFailedError):
    def __init__(self, name: str) -> None:
        super().__init__(
            f"{name} is a sparse embedding, of which a worker has only the rows that are looked up, but "
            "some batches use it in another way. Only call its layer, or build that with sparse=False"
        )
        self.name = name


class _Weight(nn.Parameter):
    """A table's own parameter becomes one of these, so that every reference to it is covered."""

    owner: "Tables"
    block_name: str

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _LOOK_UPS and isinstance(weight := args[1], _Weight) and not args[0].is_nested:
            return weight.owner.look_up(weight.block_name, func, args[0], kwargs)
        asked = func.__self__ if func.__name__ == "__get__" else func
        if getattr(asked, "__name__", "") not in _HARMLESS:
            leaves = torch.utils._pytree.tree_leaves((args, kwargs))
            raise _UsedWholeError(next(x.block_name for x in leaves if isinstance(x, _Weight)))
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **kwargs)


class Tables:
    def __init__(self, module: nn.Module, blocks: Blocks, run: Callable[[], object] | None) -> None:
        """`blocks` has them as dense. `run` computes the same few rows. Without it, none is a table."""
        state = module.state_dict(keep_vars=True)
        names = _sparse_embeddings(module, state, blocks) if run else []
        self._weights: dict[str, Any] = {name: state[name] for name in names}
        self._values = {name: each.data for name, each in self._weights.items()}
        self._shapes = {name: each.shape for name, each in self._values.items()}
        self._first_rows = dict.fromkeys(names, 0)
        self._recorded: _Recorded | None = None
        self._fill = 0.0  # what a look-up gives while they are recorded
        self._pulled: dict[
            int, tuple[Array | None, Array]
        ] = {}  # by width: the rows and their values
        self._looked_up: list[
            tuple[Array, torch.Tensor]
        ] = []  # places among those rows, and their copy
        for name, weight in self._weights.items():
            weight.data = weight.new_zeros(()).expand(weight.shape)
            weight.__class__, weight.owner, weight.block_name = _Weight, self, name
        self._left_dense: list[str] = []
        while run and self._weights and (name := self._find_unfit(module, run)):
            self._give_back(name)
            self._left_dense.append(name)
        self.blocks = _with_tables(blocks, set(self._weights))
        self._first = paged_zeros(self.blocks.size * bool(self._weights), np.float32)
        row = 0
        for block in self.blocks[: len(self._weights)]:
            first = torch.from_numpy(self._first[self.blocks.slices[block.name]]).view(block.shape)
            self._values[block.name] = first.copy_(self._values[block.name])
            self._first_rows[block.name], row = row, row + block.shape[0]
        page_out(self._first)

    def _find_unfit(self, module: nn.Module, run: Callable[[], object]) -> str:
        """One that is used whole, or whose look-ups change with the weights."""
        try:
            for training in False, True:
                module.train(training)
                first = self._trial(module, run, 0.0)
                with _other_weights(module):
                    second = self._trial(module, run, 1.0)
                for name in self._weights:
                    if not np.array_equal(union_of(first[name]), union_of(second[name])):
                        return name
        except _UsedWholeError as error:
            return error.name
        finally:
            module.train()
        return ""

    def _trial(self, module: nn.Module, run: Callable[[], object], fill: float) -> _Recorded:
        with restoring_buffers(module), self.recording(fill):
            try:
                run()
            except _UsedWholeError:
                raise
            except Exception:  # it comes from the made-up rows, or comes again with real ones
                pass
            return self._recorded or defaultdict(list)

    def _give_back(self, name: str) -> None:
        weight = self._weights.pop(name)
        del weight.owner, weight.block_name
        weight.__class__ = nn.Parameter
        weight.data = self._values.pop(name)

    def close(self) -> None:
        """The module may be the caller's own."""
        for name in list(self._weights):
            self._give_back(name)

    def notes(self) -> Iterator[str]:
        if self._weights:
            yield f"Only the rows that a batch looks up travel and are updated in {listed(self._weights)}."
        if self._left_dense:
            yield (
                f"Despite sparse=True, {listed(self._left_dense)} travels and is updated whole, as the "
                "module uses it for more than look-ups, or chooses its rows by the weights."
            )

    def holds(self, value: object) -> bool:
        return isinstance(value, _Weight)

    def initial(self, others: Array) -> Array:
        """The first weights, given those of the other blocks."""
        if not self.blocks.tables:
            return others.copy()
        self._first[self.blocks.tabled :] = others
        return self._first

    @contextmanager
    def recording(self, fill: float = 0.0) -> Iterator[Callable[[], Array]]:
        """Gives what lists the rows that have been looked up within it."""
        recorded = self._recorded = defaultdict(list)
        self._fill = fill
        try:
            yield lambda: union_of([rows for each in recorded.values() for rows in each])
        finally:
            self._recorded = None

    def load(self, weights: Array, held: Array | None) -> Array:
        """Takes the tables' part of a pull for the rows `held`, or of the whole vector. Gives the rest."""
        blocks, self._looked_up = self.blocks, []
        if not blocks.tables:
            return weights
        if held is None:
            self._pulled = {each.width: (None, each.of(weights)) for each in blocks.tables}
            return weights[blocks.tabled :]
        self._pulled = {
            table.width: (rows + table.rows.start, values)
            for table, rows, values in blocks.split(held, weights)
        }
        return weights[blocks.values_in(held) :]

    def look_up(
        self, name: str, func: Callable[..., Any], indices: torch.Tensor, options: dict[str, Any]
    ) -> Any:
        count, width = self._shapes[name]
        wanted, options = indices.numpy(force=True).ravel(), options | {"sparse": False}
        if wanted.dtype.kind != "i":
            raise TypeError(f"the indices into {name} must be whole numbers, not {indices.dtype}")
        if len(wanted) and not 0 <= wanted.min() <= wanted.max() < count:
            stray = wanted[(wanted < 0) | (wanted >= count)][0]
            raise IndexError(f"the index {stray} is out of range for the {count:,} rows of {name}")
        if self._recorded is not None:
            self._recorded[name].append(wanted.astype(np.int32) + np.int32(self._first_rows[name]))
            row = torch.full((1, width), self._fill, dtype=torch.float32, device=indices.device)
            return func(torch.zeros_like(indices), row, **options | {"padding_idx": None})
        rows, inverse = np.unique(wanted, return_inverse=True)
        places = self._places(name, rows.astype(np.int32) + np.int32(self._first_rows[name]))
        copy = torch.from_numpy(self._pulled[width][1].take(places, axis=0)).to(indices.device)
        if torch.is_grad_enabled():
            self._looked_up.append((places, copy.requires_grad_()))
        if (padding := options["padding_idx"]) is not None:
            found = np.flatnonzero(rows == padding % count)
            options["padding_idx"] = int(found[0]) if len(found) else None
        return func(torch.from_numpy(inverse).to(indices).view(indices.shape), copy, **options)

    def _places(self, name: str, rows: Array) -> Array:
        width = self._shapes[name][1]
        if (held := self._pulled[width][0]) is None:
            return rows - next(x.rows.start for x in self.blocks.tables if x.width == width)
        places: Array = held.searchsorted(rows)
        if len(rows) and (places[-1] == len(held) or (held[places] != rows).any()):
            raise JobFailedError(
                f"the rows that are looked up in {name} depend on the weights, so they cannot be "
                "pulled beforehand. Build its layer with sparse=False"
            )
        return places

    def collect(self, out: Array, held: Array | None) -> Array:
        """Writes the tables' gradients to their part of a push. Gives the rest of it."""
        if held is None:
            return out
        out[: (in_rows := self.blocks.values_in(held))] = 0
        sums = {table.width: values for table, _, values in self.blocks.split(held, out)}
        for places, copy in self._looked_up:
            if copy.grad is not None:
                total = sums[copy.shape[1]]
                total[places] = total.take(places, axis=0) + copy.grad.numpy(force=True)
        return out[in_rows:]


def _sparse_embeddings(module: nn.Module, state: dict[str, Any], blocks: Blocks) -> list[str]:
    """The trained ones, but for any of which the module keeps a view."""
    layers = (each for each in module.modules() if isinstance(each, _LAYERS) and each.sparse)
    sparse = {id(each._parameters.get("weight")) for each in layers}
    viewed = loose_tensors(module, {id(each) for each in state.values()})
    return [
        block.name
        for block in blocks
        if block.role is Role.DENSE
        and block.size
        and id(weight := state[block.name]) in sparse
        and weight.untyped_storage().data_ptr() not in viewed
    ]


@contextmanager
def _other_weights(module: nn.Module) -> Iterator[None]:
    dense = [
        (x, x.data) for x in module.parameters() if x.requires_grad and not isinstance(x, _Weight)
    ]
    for parameter, values in dense:
        parameter.data = 0.5 - 2 * values
    try:
        yield
    finally:
        for parameter, values in dense:
            parameter.data = values


def _with_tables(blocks: Blocks, names: set[str]) -> Blocks:
    return Blocks(
        replace(each, role=Role.ROWS, decays=True)
        if each.name in names
        else replace(each, shape=(each.size - len(names),))
        if each.name == UNUSED_STEPS
        else each
        for each in blocks
    )


@contextmanager
def paging_tables() -> Iterator[None]:
    """Sparse embeddings that are built within it lie in files if they are large, and so need no memory."""
    with ExitStack() as stack:
        for layer in _LAYERS:
            paged = partialmethod(_build_paged, layer.__init__)
            stack.enter_context(patch.object(layer, "__init__", paged))
        yield


def _build_paged(self: Any, build: Any, *arguments: Any, **keywords: Any) -> None:
    given = signature(build).bind(self, *arguments, **keywords).arguments
    is_plain = all(given.get(each) is None for each in ("_weight", "device", "dtype"))
    if not (given.get("sparse") and is_plain and torch.get_default_dtype() == torch.float32):
        build(**given)
        return
    shape = int(given["num_embeddings"]), int(given["embedding_dim"])
    weight = torch.from_numpy(paged_zeros(shape[0] * shape[1], np.float32)).view(shape)
    build(**given | {"_weight": weight})
    self.reset_parameters()
