"""A convolution along the tokens, as a matrix multiplication with each token's neighbourhood."""

import functools

import numpy as np
from onnx import TensorProto

from onnxtransform._core.types import FLOAT32, Array
from onnxtransform._execution.steps.stored_weight import StoredWeight
from onnxtransform._execution.transformer.linears import Dense, Linear
from onnxtransform._execution.transformer.matrices import Matrix, MatrixKind
from onnxtransform._execution.transformer.patterns import linears
from onnxtransform._execution.transformer.patterns.levels import Start
from onnxtransform._execution.transformer.patterns.reader import LayerReader
from onnxtransform._execution.transformer.patterns.views import ROWS, TOKENS, View
from onnxtransform._execution.transformer.reasons import OtherPattern, require
from onnxtransform._execution.transformer.weights import byte_weight, raw_weight
from onnxtransform._graph.node import Node
from onnxtransform._model.weights import Weight, in_memory, read_rows

ATTRIBUTES = ("dilations", "kernel_shape", "pads", "strides")
_SWAPPED = [0, 2, 1]


def plain(reader: LayerReader, node: Node) -> View:
    weight = _matrix_of(reader, node)
    require(weight.element_type == TensorProto.FLOAT, "it is not float32")
    linear = Dense(StoredWeight(weight, FLOAT32, transposed=True))
    return _convolved(reader, node, node.inputs[0], linear, reader.optional(node.input(2)))


def quantized(reader: LayerReader, node: Node) -> View:
    """Cast(ConvInteger(...)) * (the input's scale * the weight's)"""
    if not (found := linears.behind_scales(reader, node.outputs[0], "ConvInteger")):
        raise OtherPattern("it is no quantized convolution")
    product, source, scales = found
    require(not reader.probes.unknown_attribute(product, ATTRIBUTES))
    require(reader.constant(scales).size == 1, "its weight has several scales")
    weight = _matrix_of(reader, product)
    turned = in_memory(read_rows(weight, np.arange(weight.shape[0])).T.copy())
    zeros = reader.constant(product.inputs[3]) if product.input(3) else np.zeros(1)
    linear = byte_weight(turned, reader.constant(scales), zeros)
    return _convolved(reader, product, source, linear, None)


def with_bias(reader: LayerReader, node: Node) -> View:
    """Add a number to each channel, as a quantized convolution does after its scales."""
    for scaled, added in reader.operands(node.outputs[0], "Add"):
        if linears.behind_scales(reader, scaled, "ConvInteger"):
            view, bias = reader.view(scaled).transposed(_SWAPPED), reader.constant(added)
            require(bias.shape[-2:] == (bias.size, 1), "it adds more than a bias")
            return reader.affine(view, bias=bias.ravel()).transposed(_SWAPPED)
    raise OtherPattern("it is no bias of a convolution")


def _matrix_of(reader: LayerReader, node: Node) -> Weight:
    weight = raw_weight(node.inputs[1], reader.probes.view)
    require(len(weight.shape) == 3, "it convolves along several axes")
    return weight.reshaped((weight.shape[0], weight.shape[1] * weight.shape[2]))


def _convolved(
    reader: LayerReader, node: Node, source: str, linear: Linear, bias: Array | None
) -> View:
    """The source and the result are [rows, channels, tokens]."""
    (stride,), (left, right) = node.attribute("strides", [1]), node.attribute("pads", [0, 0])
    kernel, _ = reader.probes.shape(node.inputs[1])[2]
    require(node.attribute("dilations", [1]) == [1], "it is dilated")
    require(stride > 0 and min(left, right) >= 0)
    # The scale of quantized neighbourhoods is that of the source only if they cover all of it.
    require(not linear.integer or stride <= min(kernel, right + 1), "it skips tokens")
    view = _tokens_of(reader, source)
    require((view.axis_of(ROWS), view.axis_of(TOKENS)) == (0, 1))
    level, spare = view.matrix.level, left + right - kernel
    if (stride, spare) != (1, -1):
        count = functools.partial(_sizes_after, spare, stride)
        sizes = reader.arrays.formula(count, reader.sizes(view), key=(_sizes_after, spare, stride))
        tokens = reader.probes.shape(node.outputs[0])[2]
        level = reader.levels.add(Start(tokens, sizes, (node.outputs[0], linear.columns)))
    part = view.vectors
    unfolded = Matrix(
        MatrixKind.UNFOLD, (part,), part.width * kernel, level, (kernel, stride, left)
    )
    return linears.applied(reader, reader.plain(unfolded), linear, bias).transposed(_SWAPPED)


def _tokens_of(reader: LayerReader, tensor: str) -> View:
    if tensor in reader.derived:
        return reader.view(tensor).transposed(_SWAPPED)
    require(reader.probes.element_type(tensor) == TensorProto.FLOAT, "it is not float32")
    rows, channels, tokens = reader.probes.shape(tensor)
    array = reader.arrays.formula(_channels_last, reader.arrays.of(tensor))
    return reader.start(array, (rows, tokens, channels), tensor)


def _channels_last(values: Array) -> Array:
    return values.transpose(_SWAPPED)


def _sizes_after(spare: int, stride: int, sizes: tuple[int, int]) -> tuple[int, int]:
    if sizes[1] + spare < 0:
        raise ValueError(f"{sizes[1]} frames are too few for a convolution")
    return sizes[0], (sizes[1] + spare) // stride + 1
