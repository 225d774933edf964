"""A model's layers in ONNX, from raw inputs to predictions. Weights are inputs × outputs here.

Sparse rows and categories gather rows of the weights, so the cost does not grow with the features.
"""

from collections.abc import Mapping

import numpy as np

from croupier.base.arrays import Array
from croupier.data.readers.tables.encoding import Encoding
from croupier.errors import InputError
from croupier.inference.onnx.entries import Entries, squared, weighted_sum
from croupier.inference.onnx.graph import ROWS, Graph, Port
from croupier.inference.onnx.tables import table_entries
from croupier.models.scaling import Scaling
from croupier.models.signature import Signature


def build_graph(
    signature: Signature, tensors: Mapping[str, Array], *, sparse: bool, float64: bool
) -> Graph:
    graph = Graph()
    entries, scaling = _inputs(graph, signature, sparse=sparse, float64=float64)
    if signature.name.rank:
        scores = _factorization(graph, entries, scaling, tensors["embeddings"], tensors["bias"])
    else:
        depths = range(len(signature.name.widths) + 1)
        prefixes = [""] if signature.is_linear else [f"layers.{depth}." for depth in depths]
        first, *rest = [(tensors[f"{each}weight"].T, tensors[f"{each}bias"]) for each in prefixes]
        scores = _first_layer(graph, entries, scaling, *first)
        for weight, bias in rest:
            scores = graph.apply("Gemm", graph.apply("Relu", scores), weight, bias)
    _add_outputs(graph, signature, scores)
    return graph


def _inputs(
    graph: Graph, signature: Signature, *, sparse: bool, float64: bool
) -> tuple[list[Entries], Scaling | None]:
    """Also gives the scaling that the entries still lack."""
    stored, dtype = signature.description.encoding, "float64" if float64 else "float32"
    if signature.description.is_table:
        if sparse:
            raise InputError("--sparse is for LIBSVM and arrays. A table's graph takes its columns")
        return table_entries(graph, Encoding.from_dict(stored)), signature.scaling
    graph.included.append("Any scaling of the columns: give raw values.")
    if stored.get("first_index") == 1:
        graph.left_out.append("Counting from 0: LIBSVM's index 1 is feature 0.")
    if bits := stored.get("hash_bits"):
        graph.left_out.append(f"Hashing LIBSVM's indices to {bits} bits, as docs/data.md says.")
    entries = (_sparse_rows if sparse else _dense_rows)(graph, signature, dtype)
    graph.left_out.append("Parsing, and refusing NaN and infinity.")
    return [entries], signature.scaling if sparse else None


def _first_layer(
    graph: Graph, entries: list[Entries], scaling: Scaling | None, weight: Array, bias: Array
) -> str:
    if scaling:
        folded = weight * scaling.factor[:, np.newaxis]
        bias = (bias - scaling.offset @ folded).astype(bias.dtype)
        weight = folded.astype(weight.dtype)
    return graph.apply("Add", weighted_sum(graph, entries, weight), bias)


def _factorization(
    graph: Graph, entries: list[Entries], scaling: Scaling | None, table: Array, bias: Array
) -> str:
    """As in `models.factorization`."""
    features, outputs, size = table.shape
    factors, norms = table[:, :, 1:].reshape(features, -1), np.square(table[:, :, 1:]).sum(axis=2)
    linear = _first_layer(graph, entries, scaling, table[:, :, 0], bias)
    sums = _first_layer(graph, entries, scaling, factors, np.zeros(factors.shape[1]))
    sums = graph.apply("Reshape", sums, np.array([0, outputs, size - 1]))
    pairs = graph.apply("ReduceSumSquare", sums, axes=[2], keepdims=0)
    if scaling:  # (x − offset)² is x², less offset · (2x − offset)
        norms = norms * np.square(scaling.factor)[:, np.newaxis]
        shifts = norms * scaling.offset[:, np.newaxis]
        shifted = _first_layer(graph, entries, None, 2 * shifts, -scaling.offset @ shifts)
        pairs = graph.apply("Add", pairs, shifted)
    pairs = graph.apply("Sub", pairs, weighted_sum(graph, squared(graph, entries), norms))
    return graph.apply("Add", linear, graph.apply("Mul", pairs, np.array(0.5)))


def _dense_rows(graph: Graph, signature: Signature, dtype: str) -> Entries:
    shape = signature.description.row_shape
    rows = graph.add_input(Port("features", dtype, (ROWS, *shape), "Each row's raw values."))
    if len(shape) > 1:
        rows = graph.apply("Flatten", rows)
    if scaling := signature.scaling:
        rows = graph.cast(rows, exact := np.promote_types(dtype, signature.dtype))
        rows = graph.apply("Sub", rows, scaling.offset.astype(exact))
        rows = graph.apply("Mul", rows, scaling.factor.astype(exact))
    return Entries(np.arange(signature.features), rows)


def _sparse_rows(graph: Graph, signature: Signature, dtype: str) -> Entries:
    shape = (ROWS, "entries")
    meaning = f"Each row's features, from 0 to {signature.features - 1}."
    indices = graph.add_input(Port("indices", "int64", shape, meaning))
    values = graph.add_input(Port("values", dtype, shape, "Their raw values."))
    graph.left_out.append("Padding short rows, with the index 0 and the value 0.")
    graph.left_out.append("Dropping indices that training never saw.")
    if signature.name.rank:
        graph.left_out.append("Adding up the values of an index that a row has twice.")
    return Entries(indices, values)


def _add_outputs(graph: Graph, signature: Signature, scores: str) -> None:
    if not signature.classes:
        values = graph.apply("Reshape", graph.cast(scores, np.float64), np.array([-1]))
        values = graph.apply("Exp", values) if signature.loss.log_link else values
        values = graph.apply("Mul", values, np.array(float(signature.label_scale)))
        values = graph.apply("Add", values, np.array(float(signature.label_offset)))
        graph.add_output(Port("prediction", "float64", (ROWS,), "In the labels' own unit."), values)
        return
    if signature.outputs == 1:  # one margin, for the second class
        scores = graph.apply("Mul", scores, np.array([0, 1], signature.dtype))
    if signature.description.label_names:
        dtype, labels = "string", np.array(signature.labels, object)
    else:
        whole = all(isinstance(each, int) and abs(each) < 2**63 for each in signature.labels)
        dtype = "int64" if whole else "float64"
        labels = np.array(signature.labels, dtype)
    best = graph.apply("Gather", labels, graph.apply("ArgMax", scores, axis=1, keepdims=0))
    graph.add_output(Port("prediction", dtype, (ROWS,), "The likeliest label."), best)
    meaning = "A column for each label, in ascending order."
    port = Port("probabilities", signature.dtype.name, (ROWS, len(labels)), meaning)
    graph.add_output(port, graph.apply("Softmax", scores, axis=1))
