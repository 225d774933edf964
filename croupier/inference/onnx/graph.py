"""An ONNX graph under construction, and the sentences that describe it to its user."""

from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from croupier.base.arrays import Array

# Old on purpose, so that any runtime since 2022 loads the file.
_IR_VERSION, _OPSET, _ML_OPSET = 8, 17, 2
ML_DOMAIN = "ai.onnx.ml"
ROWS = "rows"


@dataclass(frozen=True)
class Port:
    name: str
    dtype: str  # NumPy's name for it, or "string"
    shape: tuple[int | str, ...]
    meaning: str
    columns: tuple[str, ...] = ()  # of a table, in order


class Graph:
    def __init__(self) -> None:
        self.inputs: list[Port] = []
        self.outputs: list[Port] = []
        # The preprocessing that the graph does, and that which it does not.
        self.included: list[str] = []
        self.left_out: list[str] = []
        self.constant_bytes = 0
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []

    def add_input(self, port: Port) -> str:
        self.inputs.append(port)
        return port.name

    def add_output(self, port: Port, value: str) -> None:
        self.outputs.append(port)
        self._nodes.append(helper.make_node("Identity", [value], [port.name], port.name))

    def apply(self, operator: str, *operands: str | Array, domain: str = "", **options: Any) -> str:
        """Takes earlier values by name and constants as arrays. Gives the result's name."""
        name = f"{operator.lower()}_{len(self._nodes)}"
        inputs = [each if isinstance(each, str) else self.constant(each) for each in operands]
        node = helper.make_node(operator, inputs, [name], name, None, domain, **options)
        self._nodes.append(node)
        return name

    def cast(self, value: str, dtype: Any) -> str:
        return self.apply("Cast", value, to=_element_type(np.dtype(dtype).name))

    def constant(self, values: Array) -> str:
        name = f"constant_{len(self._constants)}"
        self.constant_bytes += values.nbytes
        self._constants.append(numpy_helper.from_array(values, name))
        return name

    def serialise(self, metadata: dict[str, str]) -> bytes:
        inputs, outputs = list(map(_declare, self.inputs)), list(map(_declare, self.outputs))
        opsets = [helper.make_opsetid("", _OPSET)]
        if any(node.domain == ML_DOMAIN for node in self._nodes):
            opsets.append(helper.make_opsetid(ML_DOMAIN, _ML_OPSET))
        model = helper.make_model(
            helper.make_graph(self._nodes, "croupier", inputs, outputs, self._constants),
            ir_version=_IR_VERSION,
            opset_imports=opsets,
            producer_name="croupier",
            producer_version=version("croupier"),
            doc_string=" ".join(["In the graph:", *self.included, "Not in it:", *self.left_out]),
        )
        helper.set_model_props(model, metadata)
        serialised: bytes = model.SerializeToString()
        return serialised


def _element_type(dtype: str) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(object if dtype == "string" else dtype)))


def _declare(port: Port) -> ValueInfoProto:
    element = _element_type(port.dtype)
    return helper.make_tensor_value_info(port.name, element, port.shape, port.meaning)
