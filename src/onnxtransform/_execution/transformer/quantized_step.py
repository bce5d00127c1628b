"""Make the step for a large quantized weight outside a transformer's layers."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import TensorProto

from onnxtransform._core.types import FLOAT32, Array
from onnxtransform._execution.rules.rule import GraphView
from onnxtransform._execution.steps.gather import GatherBlocks
from onnxtransform._execution.transformer import weights
from onnxtransform._execution.transformer.formulas import Formula, Formulas
from onnxtransform._execution.transformer.linears import Linear
from onnxtransform._execution.transformer.matrices import (
    Matrix,
    MatrixKind,
    linear_matrix,
    quantized_for,
)
from onnxtransform._execution.transformer.reasons import Unsupported, require
from onnxtransform._execution.transformer.step import SIZES, Layers, Level
from onnxtransform._graph.node import Node

# A smaller weight costs next to nothing in a segment, where ONNX Runtime can fuse it.
_SMALLEST_ELEMENTS = 2**18
_BYTES = (TensorProto.INT8, TensorProto.UINT8)


class QuantizedMatMul(Layers):
    """A native program that stands for a single node."""

    name = "MatMul"
    takes_empty_batches = True

    @property
    def main_operators(self) -> tuple[tuple[str, int], ...]:
        return ()


def step_for(node: Node, view: GraphView) -> Layers | GatherBlocks | None:
    try:
        if node.contrib == "GatherBlockQuantized":
            table = weights.block_table(node, view)
            return GatherBlocks(node, table) if table.values.length >= _SMALLEST_ELEMENTS else None
        require(view.shapes[node.outputs[0]].element_type == TensorProto.FLOAT)
        return (_contrib if node.contrib else _sums if node.op == "Cast" else _static)(node, view)
    except (Unsupported, ValueError):
        return None


def _bytes(view: GraphView, weight: str, scales: str, zeros: str) -> Linear:
    def constant(name: str, default: int) -> Any:
        return view.array(name) if name else np.array(default)

    stored = weights.raw_weight(weight, view)
    return weights.byte_weight(stored, constant(scales, 1), constant(zeros, 0))


def _contrib(node: Node, view: GraphView) -> Layers:
    given = [node.input(place) for place in range(7)]
    if node.contrib == "MatMulNBits":
        return _step(node, view, weights.block_weight(node, view), given[0], given[5])
    if node.contrib == "DynamicQuantizeMatMul":
        return _step(node, view, _bytes(view, *given[1:4]), given[0], given[4])
    values, weight, scale, scales, zero, zeros, bias = given
    return _step(node, view, _bytes(view, weight, scales, zeros), values, bias, (scale, zero))


def _sums(node: Node, view: GraphView) -> Layers:
    """A MatMulInteger whose result is cast to float32."""
    product = view.producer(node.inputs[0])
    if not product or product.op != "MatMulInteger":
        raise Unsupported
    linear = _bytes(view, product.inputs[1], "", product.input(3))
    return _step(node, view, linear, product.inputs[0], "", ("", product.input(2)))


def _static(node: Node, view: GraphView) -> Layers:
    """A MatMul or Gemm behind two DequantizeLinear nodes, or one with blocks for its weight."""
    get = node.attribute
    require(not get("transA") and get("alpha", 1) == 1 == get("beta", 1))
    if weights.dequantizer_of_blocks(node.inputs[1], view):
        converted = weights.float_weight(node.inputs[1], view, bool(get("transB")))
        return _step(node, view, converted, node.inputs[0], node.input(2))
    left, right = map(view.producer, node.inputs[:2])
    if not left or not right or not left.op == right.op == "DequantizeLinear":
        raise Unsupported
    by_row = (
        view.shapes[right.inputs[1]].shape not in ((), (1,)) and right.attribute("axis", 1) % 2 == 0
    )
    if get("transB") or by_row:  # the weight is then converted to float32, which is exact too
        converted = weights.float_weight(node.inputs[1], view, bool(get("transB")))
        return _step(node, view, converted, node.inputs[0], node.input(2))
    linear = _bytes(view, *map(right.input, range(3)))
    return _step(node, view, linear, left.inputs[0], node.input(2), (left.inputs[1], left.input(2)))


def _step(
    node: Node,
    view: GraphView,
    linear: Linear,
    source: str,
    bias: str,
    quantization: tuple[str, str] | None = None,
) -> Layers:
    """A batch is one sequence. A source of bytes has a ``quantization``: a scale and a zero."""
    require(
        linear.depth * linear.columns >= _SMALLEST_ELEMENTS
        and source not in view.analysis.constants
    )
    require(view.shapes[source].element_type in (_BYTES if quantization else [TensorProto.FLOAT]))
    scale, zero = quantization or ("", "")
    require(all(math.prod(view.shapes[name].shape or ()) == 1 for name in (scale, zero) if name))
    formulas = {
        "\0rows": Formula(functools.partial(_as_rows, linear.depth), (source, zero)),
        "\0given": Formula(_scale_and_zero, (source, scale, zero)),
        SIZES: Formula(lambda rows: rows.shape[:2], ("\0rows",)),
        "\0shape": Formula(np.shape, (source,)),
        node.outputs[0]: Formula(_finished, ("\0result", "\0shape", bias)),
    }
    x = Matrix(MatrixKind.ENTRY, (), linear.depth, 1, array="\0rows").whole
    given = Matrix(MatrixKind.ENTRY, (), 2, 1, array="\0given").whole if quantization else None
    result = linear_matrix(linear, quantized_for(linear, x, given).whole if linear.integer else x)
    constants: Mapping[str, Array] = {
        name: value for name in (scale, zero, bias) if (value := view.array(name)) is not None
    }
    after = Formulas(formulas, constants, node.outputs, ["\0shape"])
    wanted = ["\0rows", *["\0given"] * bool(given), SIZES, *set(after.inputs) - {"\0result"}]
    before = Formulas(formulas, constants, wanted)
    measured = node.outputs[0], linear.columns
    return QuantizedMatMul(
        node=node,
        inputs=before.inputs,
        outputs=node.outputs,
        output_types=(FLOAT32,),
        before=before,
        results={"\0result": result},
        after=after,
        measured=measured,
        levels=(Level((SIZES,), measured),),
    )


def _as_rows(depth: int, values: Array, zero: Array | None) -> Array:
    if values.shape[-1:] != (depth,):
        raise ValueError(f"shape {values.shape} does not fit a weight of depth {depth}")
    rows = values.reshape(1, -1, depth)
    return rows if zero is None else np.subtract(rows, zero.reshape(()), dtype=FLOAT32)


def _scale_and_zero(values: Array, scale: Array | None, zero: Array | None) -> Array:
    """The kernel takes unsigned bytes."""
    unsigned = (0 if zero is None else zero.item()) + 128 * (values.dtype == np.int8)
    return np.array([1 if scale is None else scale.item(), unsigned], FLOAT32)


def _finished(result: Array, shape: tuple[int, ...], bias: Array | None) -> Array:
    result = result.reshape(*shape[:-1], result.shape[-1])
    return result if bias is None else np.add(result, bias, out=result)
