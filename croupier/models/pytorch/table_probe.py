"""Finds which of a module's sparse embeddings can be tables, by running it on a few rows."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from torch import nn

from croupier.models.blocks import Blocks, Role, union_of
from croupier.models.pytorch.blocks import loose_tensors, restoring_buffers
from croupier.models.pytorch.look_ups import (
    Recorder,
    TableWeight,
    UsedWholeError,
    give_back,
    take_over,
)

LAYERS = nn.Embedding, nn.EmbeddingBag
Run = Callable[[], object]


def find_tables(module: nn.Module, blocks: Blocks, run: Run) -> tuple[list[str], list[str]]:
    """The names of those that can, and of the others. Each call of `run` must compute the same rows."""
    state = module.state_dict(keep_vars=True)
    layers = (each for each in module.modules() if isinstance(each, LAYERS) and each.sparse)
    sparse = {id(each._parameters.get("weight")) for each in layers}
    names = [
        x.name for x in blocks if x.role is Role.DENSE and x.size and id(state[x.name]) in sparse
    ]
    viewed = loose_tensors(module, {id(each) for each in state.values()})
    fit = {
        name: weight
        for name in names
        if not (weight := state[name])._backward_hooks  # which expect the whole table's gradient
        and weight.untyped_storage().data_ptr() not in viewed
    }
    while fit and (name := _find_unfit(module, fit, run)):
        del fit[name]
    module.train()
    return list(fit), [name for name in names if name not in fit]


def _find_unfit(module: nn.Module, weights: dict[str, Any], run: Run) -> str:
    """One that is used whole, or whose look-ups change with the weights."""
    try:
        for training in False, True:
            module.train(training)
            first, second = (_record(module, weights, run, seed).rows for seed in (0, 1))
            for name in weights:
                if not np.array_equal(union_of(first[name]), union_of(second[name])):
                    return name
    except UsedWholeError as error:
        return error.name
    return ""


def _record(module: nn.Module, weights: dict[str, Any], run: Run, seed: int) -> Recorder:
    """With the seed 1, all other weights are changed too."""
    recorder = Recorder(seed)
    values = [take_over(weight, name, recorder) for name, weight in weights.items()]
    try:
        with restoring_buffers(module), _other_weights(module if seed else nn.Module()):
            run()
    except UsedWholeError:
        raise
    except Exception:  # it comes from what was made up, or comes again with real rows
        pass
    finally:
        for weight, held in zip(weights.values(), values, strict=True):
            give_back(weight, held)
    return recorder


@contextmanager
def _other_weights(module: nn.Module) -> Iterator[None]:
    trained = (x for x in module.parameters() if x.requires_grad and not isinstance(x, TableWeight))
    before = [(each, each.data) for each in trained]
    for parameter, values in before:
        parameter.data = 0.5 - 2 * values
    try:
        yield
    finally:
        for parameter, values in before:
            parameter.data = values
