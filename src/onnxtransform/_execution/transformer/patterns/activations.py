"""Activations: as one operator, or written out as a product."""

from dataclasses import replace

import numpy as np

from onnxtransform._core.types import FLOAT32
from onnxtransform._execution.transformer.matrices import Activation, MatrixKind
from onnxtransform._execution.transformer.patterns.reader import LayerReader
from onnxtransform._execution.transformer.patterns.views import View
from onnxtransform._execution.transformer.reasons import OtherPattern
from onnxtransform._graph.node import Node

_QUICK_SLOPE = FLOAT32.type(1.702)
OPERATORS = {
    "Relu": Activation.RELU,
    "Sigmoid": Activation.SIGMOID,
    "Tanh": Activation.TANH,
    "Gelu": Activation.GELU,
    "BiasGelu": Activation.GELU,
    "FastGelu": Activation.TANH_GELU,
    "QuickGelu": Activation.SILU,
    "Swish": Activation.SILU,
}


def _activated(reader: LayerReader, view: View, activation: Activation) -> View:
    matrix = view.matrix
    if matrix.kind == MatrixKind.LINEAR and view.part.is_whole and not matrix.sizes[0]:
        return view.of(replace(matrix, sizes=(activation,)))
    return reader.each(MatrixKind.ACTIVATE, view, sizes=(activation,))


def operator(reader: LayerReader, node: Node) -> View:
    activation = OPERATORS[node.contrib or node.op]
    view = reader.affine(reader.view(node.inputs[0]), bias=reader.optional(node.input(1)))
    approximation = node.attribute("approximate", b"none")
    slope = node.attribute("alpha", 1.702 if node.contrib == "QuickGelu" else 1)
    if slope != 1:
        return _gated(reader, view, slope)
    return _activated(
        reader, view, Activation.TANH_GELU if approximation == b"tanh" else activation
    )


def _gated(reader: LayerReader, view: View, slope: float) -> View:
    """x * sigmoid(slope * x)"""
    if FLOAT32.type(slope) == _QUICK_SLOPE:
        return _activated(reader, view, Activation.QUICK_GELU)
    scaled = reader.affine(view, gain=np.array(slope, FLOAT32))
    return reader.affine(
        _activated(reader, scaled, Activation.SILU), gain=np.array(1 / slope, FLOAT32)
    )


def written_out(reader: LayerReader, node: Node) -> View:
    """Match x * sigmoid(x), or a GELU, which may be the quick one."""
    for outer, inner in reader.operands(node.outputs[0], "Mul"):
        gate = reader.producer(inner, "Sigmoid")
        if gate and reader.source(gate.inputs[0]) == outer:
            return _activated(reader, reader.view(outer), Activation.SILU)
        if gate and reader.without(gate.inputs[0], "Mul", float(_QUICK_SLOPE)) == outer:
            return _activated(reader, reader.view(outer), Activation.QUICK_GELU)
    if gelu := reader.gelu(node):
        activation = Activation.GELU if gelu.is_exact else Activation.TANH_GELU
        return _activated(reader, reader.view(gelu.input), activation)
    raise OtherPattern("it is no activation")
