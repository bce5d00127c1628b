"""Evaluate the operators with which exporters compute shapes, on small arrays."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx

from onnxtransform._core.types import Array
from onnxtransform._graph.node import Node

MOST_ELEMENTS = 64
"""No shape, and no list of axes or pads, is longer."""

ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Neg": np.negative,
    "Abs": np.abs,
    "Sqrt": np.sqrt,
    "Floor": np.floor,
    "Ceil": np.ceil,
    "Equal": np.equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "And": np.logical_and,
    "Or": np.logical_or,
    "Not": np.logical_not,
    "Where": np.where,
    "Identity": np.asarray,
    "Min": lambda *values: functools.reduce(np.minimum, values),
    "Max": lambda *values: functools.reduce(np.maximum, values),
}


def evaluate(node: Node, inputs: list[Any], shape: tuple[int, ...]) -> Array | None:
    """The node's first output, whose ``shape`` is known, or None for any other operator.

    The caller casts it to the right type. An omitted input is None.
    """
    first = inputs[0]
    match node.op:
        case name if name in ELEMENTWISE:
            result = ELEMENTWISE[name](*inputs)
        case "Cast" | "CastLike" | "Reshape" | "Unsqueeze" | "Squeeze" | "Flatten":
            result = first
        case "Div":
            result = first / inputs[1]  # the cast to an integer truncates, as ONNX does
        case "Pow":
            result = np.power(first, inputs[1], dtype=float)
        case "Mod":
            result = (np.fmod if node.attribute("fmod") else np.mod)(*inputs)
        case "Concat":
            result = np.concatenate(inputs, node.attribute("axis"))
        case "Gather":
            result = np.take(first, inputs[1], node.attribute("axis", 0))
        case "Transpose":
            result = np.transpose(first, node.attribute("perm"))
        case "Expand":
            result = np.broadcast_to(first, shape)
        case "Range":
            result = np.arange(*inputs)
        case "ReduceProd" if first.ndim == 1:
            result = np.prod(first)
        case "ConstantOfShape":
            value = node.attribute("value")
            result = np.full(shape, onnx.numpy_helper.to_array(value).item() if value else 0)
        case "Slice":
            result = first[slices(node, first.ndim, inputs[1:])]
        case _:
            return None
    return np.reshape(result, shape)


def slices(node: Node, rank: int, inputs: list[Any]) -> tuple[slice, ...]:
    given: Any = inputs or [node.attribute(name) for name in ("starts", "ends", "axes")]
    starts, ends = given[:2]
    axes, steps = [*given[2:], None, None][:2]
    parts = [slice(None)] * rank
    for i, (start, end) in enumerate(zip(starts, ends, strict=True)):
        parts[i if axes is None else axes[i]] = slice(start, end, 1 if steps is None else steps[i])
    return tuple(parts)
