"""A module's tables: the weights of `nn.Embedding` and `nn.EmbeddingBag` with `sparse=True`.

A worker never holds one. Each look-up is served from the rows that the task has pulled. Which those must
be is found by a forward pass beforehand, in which the look-ups give made-up values.
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partialmethod
from inspect import signature
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import nn

from croupier.base.arrays import Array
from croupier.base.paged import page_out, paged_zeros
from croupier.errors import JobFailedError
from croupier.models.blocks import UNUSED_STEPS, Blocks, Role, put_rows, union_of
from croupier.models.pytorch.look_ups import Function, Recorder, give_back, take_over
from croupier.models.pytorch.table_probe import LAYERS


class Tables:
    def __init__(self, module: nn.Module, blocks: Blocks, names: Collection[str]) -> None:
        """`blocks` has the named tables as dense."""
        self.blocks, state = _with_tables(blocks, names), module.state_dict(keep_vars=True)
        self._first = paged_zeros(self.blocks.size * bool(names), np.float32)
        self._weights: list[tuple[nn.Parameter, torch.Tensor]] = []  # each with its first values
        self._first_rows: dict[str, np.int32] = {}
        row = 0
        for block in self.blocks[: len(names)]:
            first = torch.from_numpy(self._first[self.blocks.slices[block.name]]).view(block.shape)
            first.copy_(take_over(state[block.name], block.name, self._look_up))
            self._weights.append((state[block.name], first))
            self._first_rows[block.name], row = np.int32(row), row + block.shape[0]
        page_out(self._first)
        self._first_was_read = False
        self._recorder: Recorder | None = None
        # By width: the rows that have been pulled, or None for all, and their values.
        self._pulled: dict[int, tuple[Array | None, Array]] = {}
        # For each look-up: its places among those rows, and their copy, which gets the gradient.
        self._looked_up: list[tuple[Array, torch.Tensor]] = []

    def close(self) -> None:
        """The module may be the caller's own."""
        while self._weights:
            give_back(*self._weights.pop())

    def initial(self, others: Array) -> Array:
        """The first weights, given those of the other blocks."""
        if not self.blocks.tables:
            return others.copy()
        self._first[self.blocks.tabled :], self._first_was_read = others, True
        return self._first

    def rows_for(self, run: Callable[[], object]) -> Array:
        """Those that `run` looks up."""
        recorder = self._recorder = Recorder()
        try:
            with suppress(
                JobFailedError
            ):  # from the made-up values, or it comes again with real ones
                run()
        finally:
            self._recorder = None
        return union_of(
            [x + self._first_rows[name] for name, own in recorder.rows.items() for x in own]
        )

    def load(self, weights: Array, held: Array | None) -> Array:
        """Takes the tables' part of a pull for the rows `held`, or of the whole vector. Gives the rest."""
        blocks, self._looked_up = self.blocks, []
        if not blocks.tables:
            return weights
        if self._first_was_read:  # to be sent to the master, which paged it all in
            page_out(self._first)
            self._first_was_read = False
        if held is None:
            self._pulled = {each.width: (None, each.of(weights)) for each in blocks.tables}
            return weights[blocks.tabled :]
        self._pulled = {
            table.width: (rows + table.rows.start, values)
            for table, rows, values in blocks.split(held, weights)
        }
        return weights[blocks.values_in(held) :]

    def _look_up(
        self, name: str, width: int, indices: torch.Tensor, padding: int | None, call: Function
    ) -> Any:
        if self._recorder:
            return self._recorder(name, width, indices, padding, call)
        rows, inverse = np.unique(
            indices.numpy(force=True).astype(np.int32).ravel(), return_inverse=True
        )
        places = self._places(name, width, rows + self._first_rows[name])
        copy = torch.from_numpy(self._pulled[width][1].take(places, axis=0)).to(indices.device)
        if torch.is_grad_enabled():
            self._looked_up.append((places, copy.requires_grad_()))
        padding = (
            None if padding is None or padding not in rows else int(rows.searchsorted(padding))
        )
        return call(torch.from_numpy(inverse).to(indices).view(indices.shape), copy, padding)

    def _places(self, name: str, width: int, rows: Array) -> Array:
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
                put_rows(total, places, total.take(places, axis=0) + copy.grad.numpy(force=True))
        return out[in_rows:]


def _with_tables(blocks: Blocks, names: Collection[str]) -> Blocks:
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
        for layer in LAYERS:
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
