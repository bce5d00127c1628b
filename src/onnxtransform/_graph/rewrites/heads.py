"""Append pooling and activations, so that a tensor per token never leaves the graph."""

from dataclasses import replace

import onnx
from onnx import helper

from onnxtransform._core.outputs import Head
from onnxtransform._graph.graph import Graph
from onnxtransform._graph.node import Node
from onnxtransform._model.builder import Builder

_OPSET_IF_NONE = 17
_TO_THE_END = 2**31
_OPSET_WITH_WHERE = 9


def append_head(graph: Graph, tensor: str, head: Head) -> tuple[Graph, str]:
    """Also returns the name of the head's result. A row with no real token pools to NaN."""
    add = Builder(onnx.GraphProto(), graph.opset or _OPSET_IF_NONE, graph.namer())
    result = _build(add, tensor, head)
    extended = replace(
        graph,
        nodes=(*graph.nodes, *map(Node, add.graph.node)),
        initializers={**graph.initializers, **{each.name: each for each in add.graph.initializer}},
        opsets={**graph.opsets, "": add.opset},
    )
    return extended, result


def _build(add: Builder, tensor: str, head: Head) -> str:
    value = add("Cast", tensor, to=head.element_type)
    if head.mask:
        value = _pool_real(add, value, _aligned_mask(add, head), head)
    elif head.pool in ("mean", "max"):
        value = add.along("ReduceMean" if head.pool == "mean" else "ReduceMax", value, head.axes)
    elif head.pool:
        for axis in reversed(head.axes):
            start, stop = (0, 1) if head.pool == "first" else (-1, _TO_THE_END)
            value = add.slice(value, start, stop, axis)
        value = add.along("Squeeze", value, head.axes)
    last = head.rank - len(head.axes) - 1
    match head.apply:
        case "softmax":
            return add("Softmax", value, axis=last)
        case "sigmoid":
            return add.sigmoid(value, helper.tensor_dtype_to_np_dtype(head.element_type))
        case "argmax":
            return add("ArgMax", value, axis=last, keepdims=0)
        case "normalize":
            wide = add("Cast", value, to=onnx.TensorProto.DOUBLE)  # so squares do not overflow
            return add("Cast", add("LpNormalization", wide, axis=last, p=2), to=head.element_type)
    return value


def _aligned_mask(add: Builder, head: Head) -> str:
    """The mask with its axes where the tensor has its rows and tokens, and 1 elsewhere."""
    assert head.mask
    mask, (tokens,) = add("Cast", head.mask, to=head.element_type), head.axes
    if head.mask_row_axis is None:
        own = {tokens}
    elif head.row_axis is None:
        mask, own = add.along("Squeeze", mask, [head.mask_row_axis]), {tokens}
    else:
        mask = add.move_axis(mask, 2, head.mask_row_axis, int(head.row_axis > tokens))
        own = {head.row_axis, tokens}
    return add.along("Unsqueeze", mask, [axis for axis in range(head.rank) if axis not in own])


def _pool_real(add: Builder, value: str, mask: str, head: Head) -> str:
    (axis,) = head.axes
    if head.pool == "max":
        largest = add.along(
            "ReduceMax", add("Add", _zeroed(add, value, mask, head), add("Log", mask)), [axis]
        )
        count = add.along("ReduceSum", mask, [axis])
        return add("Mul", largest, add("Div", count, count))
    # The other three are weighted means.
    if head.pool == "first":
        value, mask = add.slice(value, 0, 1, axis), add.slice(mask, 0, 1, axis)
    elif head.pool == "last":
        first = add.slice(mask, 0, 1, axis)
        following = [add.slice(mask, 1, _TO_THE_END, axis), add("Sub", first, first)]
        mask = add("Sub", mask, add("Concat", *following, axis=axis))
    total = add.along("ReduceSum", _zeroed(add, value, mask, head), [axis])
    return add("Div", total, add.along("ReduceSum", mask, [axis]))


def _zeroed(add: Builder, value: str, mask: str, head: Head) -> str:
    """Multiplying by the mask would keep a NaN or an infinity where the mask is 0."""
    if add.opset < _OPSET_WITH_WHERE:
        return add("Mul", value, mask)
    zero = add.constant(0, helper.tensor_dtype_to_np_dtype(head.element_type))
    return add("Where", add("Cast", mask, to=onnx.TensorProto.BOOL), value, zero)
