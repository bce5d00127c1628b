"""Undo the changes by which OnnxStream's converter leaves standard ONNX."""

import numpy as np
import onnx
from onnx import TensorProto, helper

from onnxtransform._model import protos

_BINARY = {"Mul", "Add", "Sub", "Div", "Equal", "Less", "Greater"}


def restore_standard_forms(
    model: onnx.ModelProto, shapes: dict[str, list[int | None] | None]
) -> onnx.ModelProto:
    """``shapes`` are the activations' shapes as written. The outputs get their types, too."""
    graph = model.graph
    fresh = protos.Namer(protos.names_in(graph))
    stored = {tensor.name.removesuffix(":stored"): tensor for tensor in graph.initializer}
    constants = set(stored)
    nodes = []
    for node in graph.node:
        if node.op_type == "Gemm":  # the weight is already transposed
            protos.keep_only(node.attribute, [each.name != "transB" for each in node.attribute])
        elif node.op_type == "Conv" and len(node.input) > 1 and node.input[1] in stored:
            weight = stored[node.input[1]]
            spatial = (
                protos.attribute(node, "kernel_shape") or (shapes.get(node.input[0]) or [])[2:]
            )
            if len(spatial) == 1 and len(weight.dims) == 4:  # it gained a last axis
                axes, squeezed = fresh("axes"), fresh(node.input[1])
                graph.initializer.append(onnx.numpy_helper.from_array(np.array([3]), axes))
                nodes.append(helper.make_node("Squeeze", [node.input[1], axes], [squeezed]))
                node.input[1] = squeezed
        elif node.op_type == "ConstantOfShape":
            constants.update(node.output)
        nodes.append(node)
    protos.replace_all(graph.node, nodes)
    _match_constant_types(model, constants, fresh)

    inferred = {value.name: value for value in _infer(model).graph.output}
    for output in graph.output:
        element = inferred[output.name].type.tensor_type.elem_type or TensorProto.FLOAT
        output.CopyFrom(helper.make_tensor_value_info(output.name, element, shapes[output.name]))
    return model


def _match_constant_types(model: onnx.ModelProto, constants: set[str], fresh: protos.Namer) -> None:
    """A Mul's int64 constant is written as float32, and a tensor attribute has no type at all."""
    nodes = []
    for node in model.graph.node:
        if node.op_type in _BINARY and len(node.input) == 2 and node.input[0] != node.input[1]:
            fixed = [index for index in (1, 0) if node.input[index] in constants]
            if fixed:
                like, cast = node.input[1 - fixed[0]], fresh(node.input[fixed[0]])
                nodes.append(helper.make_node("CastLike", [node.input[fixed[0]], like], [cast]))
                node.input[fixed[0]] = cast
        nodes.append(node)
    protos.replace_all(model.graph.node, nodes)

    # Now that inference gets through, each CastLike becomes a Cast, or nothing.
    graph = _infer(model).graph
    types = {v.name: v.type.tensor_type.elem_type for v in [*graph.value_info, *graph.input]}
    types.update({tensor.name: tensor.data_type for tensor in graph.initializer})
    unchanged = {}
    for node in model.graph.node:
        if node.op_type == "CastLike" and node.input[0] in constants and types.get(node.input[1]):
            if types.get(node.input[0]) == types[node.input[1]]:
                unchanged[node.output[0]] = node.input[0]
            node.CopyFrom(
                helper.make_node("Cast", node.input[:1], node.output, to=types[node.input[1]])
            )
    protos.keep_only(
        model.graph.node, [node.output[0] not in unchanged for node in model.graph.node]
    )
    protos.rename_uses(model.graph, unchanged)


def _infer(model: onnx.ModelProto) -> onnx.ModelProto:
    try:
        return onnx.shape_inference.infer_shapes(model)
    except onnx.shape_inference.InferenceError:
        return model  # ONNX Runtime reports what is wrong with it
