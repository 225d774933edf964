"""A graph's inputs as the entries of sparse rows, and their sums."""

from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np

from croupier.base.arrays import Array
from croupier.inference.onnx.graph import Graph


@dataclass(frozen=True)
class Entries:
    """Both are rows × entries, but for features that are the same in every row."""

    features: str | Array
    values: str
    may_repeat: bool = False  # by hashing, a feature may come again, here or in other such entries


def weighted_sum(graph: Graph, entries: list[Entries], weight: Array) -> str:
    """Each row times `weight`, which is features × outputs."""
    sums, table = [], ""
    for each in entries:
        values = graph.cast(each.values, weight.dtype)
        if not isinstance(each.features, str):
            sums.append(graph.apply("MatMul", values, weight[each.features]))
            continue
        table = table or graph.constant(weight)
        gathered = graph.apply("Gather", table, each.features)
        terms = graph.apply("Mul", gathered, graph.apply("Unsqueeze", values, np.array([2])))
        sums.append(graph.apply("ReduceSum", terms, np.array([1]), keepdims=0))
    return reduce(partial(graph.apply, "Add"), sums)


def squared(graph: Graph, entries: list[Entries]) -> list[Entries]:
    """Entries that add up to the squares of the features' values."""
    exact = [replace(each, values=graph.cast(each.values, np.float64)) for each in entries]
    squares = [
        replace(x, values=graph.apply("Mul", x.values, x.values)) for x in exact if not x.may_repeat
    ]
    if repeating := [each for each in exact if each.may_repeat]:
        features = graph.apply("Concat", *(each.features for each in repeating), axis=1)
        values = graph.apply("Concat", *(each.values for each in repeating), axis=1)
        across, down = (graph.apply("Unsqueeze", features, np.array([axis])) for axis in (1, 2))
        is_same = graph.cast(graph.apply("Equal", across, down), np.float64)
        alike = graph.apply("Mul", is_same, graph.apply("Unsqueeze", values, np.array([1])))
        totals = graph.apply("ReduceSum", alike, np.array([2]), keepdims=0)
        squares.append(Entries(features, graph.apply("Mul", values, totals)))
    return squares
