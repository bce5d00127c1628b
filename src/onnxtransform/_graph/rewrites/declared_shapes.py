"""Forget the shapes that a model declares for what it computes."""

import copy
from dataclasses import replace

import onnx

from onnxtransform._graph.graph import Graph


def forget_declared_shapes(graph: Graph) -> Graph:
    """Converters declare wrong shapes, which ONNX Runtime warns about or optimizes on. Types stay.

    Free input axes get names of their own, since equal names need not mean equal sizes.
    """
    inputs = {name: copy.deepcopy(kind) for name, kind in graph.inputs.items()}
    for name, kind in inputs.items():
        for axis, dimension in enumerate(kind.tensor_type.shape.dim):
            if not dimension.HasField("dim_value") or dimension.dim_value < 0:
                dimension.dim_param = f"{name}:{axis}"
    declared = {name: without_shape(kind) for name, kind in graph.declared.items()}
    declared.update({name: inputs[name] for name in graph.outputs if name in inputs})
    return replace(graph, inputs=inputs, declared=declared)


def without_shape(kind: onnx.TypeProto) -> onnx.TypeProto:
    match kind.WhichOneof("value"):
        case "tensor_type":
            return onnx.TypeProto(tensor_type={"elem_type": kind.tensor_type.elem_type})
        case "sequence_type":
            return onnx.helper.make_sequence_type_proto(without_shape(kind.sequence_type.elem_type))
        case "optional_type":
            return onnx.helper.make_optional_type_proto(without_shape(kind.optional_type.elem_type))
    return kind
