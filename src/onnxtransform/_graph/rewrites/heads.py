"""Append pooling and activations, so that a tensor per token never leaves the graph."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import onnx
from onnx import helper

from onnxtransform._core.outputs import Head
from onnxtransform._core.types import Array
from onnxtransform._graph.graph import Graph
from onnxtransform._graph.node import Node
from onnxtransform._graph.numpy_operators import function_for
from onnxtransform._model.builder import Builder
from onnxtransform._model.protos import Namer

_OPSET_IF_NONE = 17
TO_THE_END = 2**31
_OPSET_WITH_WHERE = 9


def append_head(graph: Graph, tensor: str, head: Head) -> tuple[Graph, str]:
    """Return the new graph and the name of the head's result. A row of padding pools to NaN."""
    add = Builder(onnx.GraphProto(), graph.opset or _OPSET_IF_NONE, graph.namer())
    pooled = pool(add, add("Cast", tensor, to=head.element_type), head)
    result = _apply(add, pooled, head)
    sources = {**graph.known.pooled, **({pooled: (tensor, head)} if head.pool else {})}
    extended = replace(
        graph,
        nodes=(*graph.nodes, *map(Node, add.graph.node)),
        initializers={**graph.initializers, **{each.name: each for each in add.graph.initializer}},
        opsets={**graph.opsets, "": add.opset},
        known=replace(graph.known, pooled=sources),
    )
    return extended, result


def after_pooling_in_numpy(head: Head) -> Callable[[Array], Array]:
    """Give the nodes that follow the pooling as a function, for values that were pooled apart."""
    add = Builder(onnx.GraphProto(), _OPSET_IF_NONE, Namer([pooled := "pooled"]))
    result = _apply(add, pooled, head)
    constants = {each.name: onnx.numpy_helper.to_array(each) for each in add.graph.initializer}
    nodes = [(node, function_for(node, add.opset)) for node in map(Node, add.graph.node)]

    def compute(values: Array) -> Array:
        known = {**constants, pooled: values}
        with np.errstate(all="ignore"):
            for node, function in nodes:
                known[node.outputs[0]] = function(*(known[name] for name in node.inputs))
        return np.asarray(known[result])

    return compute


def pool(add: Builder, value: str, head: Head) -> str:
    """The value already has the head's element type."""
    if head.pool == "log_likelihood":
        value = _log_likelihood(add, value, head)
    elif head.mask:
        value = _pool_real(add, value, aligned_mask(add, head), head)
    elif head.pool in ("mean", "max"):
        value = add.along("ReduceMean" if head.pool == "mean" else "ReduceMax", value, head.axes)
    elif head.pool:
        for axis in reversed(head.axes):
            start, stop = (0, 1) if head.pool == "first" else (-1, TO_THE_END)
            value = add.slice(value, start, stop, axis)
        value = add.along("Squeeze", value, head.axes)
    return value


def _log_likelihood(add: Builder, logits: str, head: Head) -> str:
    """The logits have the shape [rows, tokens, vocabulary]. A row of one token gives NaN."""
    assert head.ids
    following = add.cast(add.slice(head.ids, 1, TO_THE_END, 1), np.dtype(np.int64))
    scores = add("LogSoftmax", add.slice(logits, 0, -1, 1), axis=2)
    chosen = add("GatherElements", scores, add.along("Unsqueeze", following, [2]), axis=2)
    return mean_from_second_token(add, add.along("Squeeze", chosen, [2]), head)


def mean_from_second_token(add: Builder, values: str, head: Head) -> str:
    """The values have the shape [rows, tokens - 1]. Those of the padding are left out."""
    assert head.ids
    real = head.mask or add("Equal", head.ids, head.ids)
    mask = add.slice(add("Cast", real, to=head.element_type), 1, TO_THE_END, 1)
    total = add.along("ReduceSum", _zeroed(add, values, mask, head), [1])
    return add("Div", total, add.along("ReduceSum", mask, [1]))


def _apply(add: Builder, value: str, head: Head) -> str:
    last = head.rank - len(head.axes) - 1
    dtype = helper.tensor_dtype_to_np_dtype(head.element_type)
    for width, matrix, bias, activation in head.dense:
        weight = add.constant(np.frombuffer(matrix, np.float32).reshape(-1, width), dtype)
        shift = add.constant(np.frombuffer(bias, np.float32), dtype)
        value = add(activation, add("Add", add("MatMul", value, weight), shift))
    if head.take is not None:
        value = add("Gather", value, add.integers(head.take), axis=last)
    match head.apply:
        case "softmax" | "log_softmax":
            return add("Softmax" if head.apply == "softmax" else "LogSoftmax", value, axis=last)
        case "sigmoid":
            return add.sigmoid(value, dtype)
        case "argmax":
            return add("ArgMax", value, axis=last, keepdims=0)
        case "normalize":
            wide = add("Cast", value, to=onnx.TensorProto.DOUBLE)  # so squares do not overflow
            return add("Cast", add("LpNormalization", wide, axis=last, p=2), to=head.element_type)
    return value


def aligned_mask(add: Builder, head: Head) -> str:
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
        following = [add.slice(mask, 1, TO_THE_END, axis), add("Sub", first, first)]
        mask = add("Sub", mask, add("Concat", *following, axis=axis))
    total = add.along("ReduceSum", _zeroed(add, value, mask, head), [axis])
    return add("Div", total, add.along("ReduceSum", mask, [axis]))


def _zeroed(add: Builder, value: str, mask: str, head: Head) -> str:
    """Multiplying by the mask would keep a NaN or an infinity where the mask is 0."""
    if add.opset < _OPSET_WITH_WHERE:
        return add("Mul", value, mask)
    zero = add.constant(0, helper.tensor_dtype_to_np_dtype(head.element_type))
    return add("Where", add("Cast", mask, to=onnx.TensorProto.BOOL), value, zero)
