"""Centre and scale the columns of a model's input natively.

An ``ai.onnx.ml.Scaler`` has been rewritten as Sub and Mul by the time that rules see it. Further
inside a graph the pair stays with ONNX Runtime, where a native step would split a session in two.
"""

import onnx

from onnxtransform._core.types import FLOAT32
from onnxtransform._execution.rules.forms import ARITHMETIC
from onnxtransform._execution.rules.rule import GraphView, Rule
from onnxtransform._execution.steps.scaler import Scaler
from onnxtransform._graph.node import Node


def match(node: Node, view: GraphView) -> Scaler | None:
    centring = view.private_producer(node.inputs[0])
    if (
        not centring
        or centring.op != "Sub"
        or (source := centring.inputs[0]) not in view.graph.inputs
    ):
        return None
    tensor = view.graph.inputs[source].tensor_type
    if tensor.elem_type != onnx.TensorProto.FLOAT or len(tensor.shape.dim) != 2:
        return None
    offsets, scales = view.array(centring.inputs[1]), view.array(node.inputs[1])
    if offsets is None or scales is None or not offsets.dtype == scales.dtype == FLOAT32:
        return None
    per_column = offsets.size > 0 and offsets.shape == scales.shape == (
        tensor.shape.dim[1].dim_value,
    )
    return Scaler(node, (source,), (node.outputs[0],), offsets, scales) if per_column else None


RULE = Rule(match, ends=("Mul",), forms={op: ARITHMETIC[op] for op in ("Sub", "Mul")}, saves="time")
