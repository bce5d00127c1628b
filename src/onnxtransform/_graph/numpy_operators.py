"""ONNX's light operators in NumPy, for what is too little work to start ONNX Runtime for."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx

from onnxtransform._core.types import Array
from onnxtransform._graph.node import Node
from onnxtransform._graph.small_values import ELEMENTWISE, slices

Function = Callable[..., Any]
_SOFTMAX_ALONG_ONE_AXIS = 13


def _divide(a: Array, b: Array) -> Any:
    if a.dtype.kind == "f":
        return a / b
    if not np.all(b):
        raise ValueError("an integer is divided by zero")
    return (a - np.fmod(a, b)) // b


def _matmul(a: Array, b: Array) -> Any:
    """Exporters write an outer product this way. A real one would start the threads of BLAS."""
    return np.einsum("...ik,...kj->...ij", a, b)


def _clip(x: Array, low: Any = None, high: Any = None) -> Any:
    x = x if low is None else np.maximum(x, low)
    return x if high is None else np.minimum(x, high)


_PLAIN: dict[str, Function] = {
    **ELEMENTWISE,
    "Clip": _clip,
    "Cos": np.cos,
    "Div": _divide,
    "Exp": np.exp,
    "Expand": lambda x, shape: np.broadcast_to(x, np.broadcast_shapes(x.shape, shape.tolist())),
    "IsNaN": np.isnan,
    "Log": np.log,
    "MatMul": _matmul,
    "Pow": np.power,
    "Range": lambda *ends: np.arange(*(each.item() for each in ends)),
    "Reciprocal": lambda x: 1 / x,
    "Relu": lambda x: np.maximum(x, 0),
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Sign": np.sign,
    "Sin": np.sin,
    "Size": np.size,
    "Tanh": np.tanh,
    "Tile": np.tile,
    "Xor": np.logical_xor,
}
_REDUCTIONS: dict[str, Function] = {
    "ReduceL2": lambda x, *axes, **more: np.sqrt(np.sum(x * x, *axes, **more)),
    "ReduceMax": np.max,
    "ReduceMean": np.mean,
    "ReduceMin": np.min,
    "ReduceProd": np.prod,
    "ReduceSum": np.sum,
}
ATTRIBUTES: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(_PLAIN, ()),
    **dict.fromkeys(_REDUCTIONS, ("axes", "keepdims", "noop_with_empty_axes")),
    **dict.fromkeys(["Concat", "Flatten", "Gather", "GatherElements"], ("axis",)),
    **dict.fromkeys(["DequantizeLinear", "LogSoftmax", "Softmax"], ("axis",)),
    **dict.fromkeys(["Squeeze", "Unsqueeze"], ("axes",)),
    "ArgMax": ("axis", "keepdims"),
    "Cast": ("to", "saturate", "round_mode"),
    "CastLike": ("saturate", "round_mode"),
    "ConstantOfShape": ("value",),
    "CumSum": (),
    "GatherND": (),
    "LayerNormalization": ("axis", "epsilon"),
    "LpNormalization": ("axis", "p"),
    "Mod": ("fmod",),
    "Reshape": ("allowzero",),
    "ScatterElements": ("axis",),
    "ScatterND": (),
    "Shape": ("start", "end"),
    "Slice": ("starts", "ends", "axes"),
    "Transpose": ("perm",),
    "Trilu": ("upper",),
}
"""The operators, each with those of its attributes that may differ from their defaults."""


def function_for(node: Node, opset: int) -> Function:
    """Give a function of the node's inputs. The caller casts its result to the right type."""
    get = node.attribute
    if node.op in _PLAIN:
        return _PLAIN[node.op]
    if node.op in _REDUCTIONS:
        options = get("axes"), bool(get("keepdims", 1)), bool(get("noop_with_empty_axes"))
        return functools.partial(_reduce, _REDUCTIONS[node.op], *options)
    axis, axes = get("axis"), get("axes")
    match node.op:
        case "ArgMax":
            return functools.partial(np.argmax, axis=axis or 0, keepdims=bool(get("keepdims", 1)))
        case "Cast" | "CastLike":
            return lambda x, like=None: x
        case "Concat":
            return lambda *parts: np.concatenate(parts, axis)
        case "ConstantOfShape":
            fill = onnx.numpy_helper.to_array(get("value")).reshape(()) if get("value") else 0
            return lambda shape: np.full(shape.tolist(), fill)
        case "CumSum":
            return lambda x, along: np.cumsum(x, along.item())
        case "DequantizeLinear":
            return functools.partial(_dequantize, 1 if axis is None else axis)
        case "Flatten":
            return lambda x: x.reshape(math.prod(x.shape[: 1 if axis is None else axis]), -1)
        case "Gather":
            return lambda x, indices: np.take(x, indices, axis or 0)
        case "GatherElements":
            return functools.partial(_gather_elements, axis or 0)
        case "GatherND":
            return lambda x, indices: x[tuple(np.moveaxis(indices, -1, 0))]
        case "LayerNormalization":
            return functools.partial(
                _layer_norm, -1 if axis is None else axis, get("epsilon", 1e-5)
            )
        case "LogSoftmax" | "Softmax":
            flattens = opset < _SOFTMAX_ALONG_ONE_AXIS
            along = (1 if flattens else -1) if axis is None else axis
            return functools.partial(_softmax, along, flattens, node.op == "LogSoftmax")
        case "LpNormalization":
            return functools.partial(_normalize, -1 if axis is None else axis, get("p", 2))
        case "Mod":
            return np.fmod if get("fmod") else np.mod
        case "Reshape":
            return functools.partial(_reshape, bool(get("allowzero")))
        case "ScatterElements":
            return functools.partial(_scatter_elements, axis or 0)
        case "ScatterND":
            return _scatter
        case "Shape":
            part = slice(get("start"), get("end"))
            return lambda x: x.shape[part]
        case "Slice":
            return lambda x, *limits: x[slices(node, x.ndim, list(limits))]
        case "Squeeze":
            return lambda x, given=None: x.squeeze(_axes(axes, given) or None)
        case "Transpose":
            order = get("perm")
            return lambda x: x.transpose(order)
        case "Trilu":
            keep = np.triu if get("upper", 1) else np.tril
            return lambda x, diagonal=None: keep(x, 0 if diagonal is None else diagonal.item())
    assert node.op == "Unsqueeze"
    return lambda x, given=None: np.expand_dims(x, _axes(axes, given))


def _axes(attribute: list[int] | None, given: Array | None) -> tuple[int, ...]:
    return tuple(attribute or ()) if given is None else tuple(given.ravel().tolist())


def _reduce(
    reduce: Function, axes: Any, keeps: bool, noop: bool, x: Array, given: Array | None = None
) -> Any:
    along = _axes(axes, given)
    return reduce(x, along if along or noop else None, keepdims=keeps)


def _dequantize(axis: int, x: Array, scale: Array, zero: Array | None = None) -> Any:
    shape = (-1, *[1] * (x.ndim - 1 - axis % x.ndim)) if scale.size > 1 else ()
    values = x.astype(np.float32)
    if zero is not None:
        values -= zero.reshape(shape).astype(np.float32)
    values *= scale.reshape(shape)
    return values


def _elements(axis: int, indices: Array) -> tuple[Array, ...]:
    grid: list[Array] = list(np.indices(indices.shape, sparse=True))
    grid[axis] = indices
    return tuple(grid)


def _gather_elements(axis: int, x: Array, indices: Array) -> Any:
    return x[_elements(axis, indices)]


def _scatter_elements(axis: int, x: Array, indices: Array, updates: Array) -> Any:
    result = x.copy()
    result[_elements(axis, indices)] = updates
    return result


def _softmax(axis: int, flattens: bool, logarithm: bool, x: Array) -> Any:
    axes = tuple(range(axis % x.ndim, x.ndim)) if flattens else axis
    shifted = x - x.max(axes, keepdims=True)
    powers = np.exp(shifted)
    total = powers.sum(axes, keepdims=True)
    return shifted - np.log(total) if logarithm else powers / total


def _layer_norm(axis: int, epsilon: float, x: Array, gain: Array, bias: Array | None = None) -> Any:
    axes = tuple(range(axis % x.ndim, x.ndim))
    scaled = (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)
    return scaled * gain if bias is None else scaled * gain + bias


def _normalize(axis: int, order: int, x: Array) -> Any:
    norms = (np.abs(x) ** order).sum(axis, keepdims=True) ** (1 / order)
    return np.where(norms == 0, 0, x / norms)


def _reshape(allows_zero: bool, x: Array, shape: Array) -> Any:
    sizes = shape.tolist()
    return x.reshape(sizes if allows_zero else [n or x.shape[i] for i, n in enumerate(sizes)])


def _scatter(x: Array, indices: Array, updates: Array) -> Any:
    result = x.copy()
    result[tuple(np.moveaxis(indices, -1, 0))] = updates
    return result
