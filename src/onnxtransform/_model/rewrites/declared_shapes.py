"""Forget the shapes that a model declares for what it computes."""

import onnx


def forget_declared_shapes(graph: onnx.GraphProto) -> None:
    """Converters declare wrong ones, which ONNX Runtime warns about or optimizes on. Types stay.

    Free input axes get names of their own, since equal names need not mean equal sizes.
    """
    for value in graph.input:
        for axis, dimension in enumerate(value.type.tensor_type.shape.dim):
            if not dimension.HasField("dim_value") or dimension.dim_value < 0:
                dimension.dim_param = f"{value.name}:{axis}"
    inputs = {value.name: value for value in graph.input}
    for value in [*graph.output, *graph.value_info]:
        if value.name in inputs:
            value.type.CopyFrom(inputs[value.name].type)
        else:
            _forget(value.type)


def _forget(kind: onnx.TypeProto) -> None:
    match kind.WhichOneof("value"):
        case "tensor_type":
            kind.tensor_type.ClearField("shape")
        case "sequence_type":
            _forget(kind.sequence_type.elem_type)
        case "optional_type":
            _forget(kind.optional_type.elem_type)
