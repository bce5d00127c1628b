"""Activations: as one operator, or written out as a product."""

import math
from dataclasses import replace

import numpy as np

from onnxtransform._core.types import FLOAT32
from onnxtransform._execution.transformer.matrices import Activation, Kind
from onnxtransform._execution.transformer.patterns.reader import Reader
from onnxtransform._execution.transformer.patterns.views import Declined, View
from onnxtransform._graph.node import Node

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
_CUBIC = 0.044715


def _activated(reader: Reader, view: View, activation: Activation) -> View:
    matrix = view.matrix
    if matrix.kind == Kind.LINEAR and view.part.is_whole and not matrix.sizes[0]:
        return view.of(replace(matrix, sizes=(activation,)))
    return reader.each(Kind.ACTIVATE, view, sizes=(activation,))


def operator(reader: Reader, node: Node) -> View:
    activation = OPERATORS[node.contrib or node.op]
    view = reader.affine(reader.view(node.inputs[0]), bias=reader.optional(node.input(1)))
    approximation = node.attribute("approximate", b"none")
    slope = node.attribute("alpha", 1.702 if node.contrib == "QuickGelu" else 1)
    if slope != 1:
        return _gated(reader, view, slope)
    return _activated(
        reader, view, Activation.TANH_GELU if approximation == b"tanh" else activation
    )


def _gated(reader: Reader, view: View, slope: float) -> View:
    """x * sigmoid(slope * x)"""
    scaled = reader.affine(view, gain=np.array(slope, FLOAT32))
    return reader.affine(
        _activated(reader, scaled, Activation.SILU), gain=np.array(1 / slope, FLOAT32)
    )


def written_out(reader: Reader, node: Node) -> View:
    """x * sigmoid(x), or 0.5 * x * (1 + f(x)) with its three factors in any order."""
    for outer, inner in reader.operands(node.outputs[0], "Mul"):
        if (gate := reader.producer(inner, "Sigmoid")) and reader.source(gate.inputs[0]) == outer:
            return _activated(reader, reader.view(outer), Activation.SILU)
        factors = [outer, *next(reader.operands(inner, "Mul"), ())]
        others = [name for name in factors if reader.scalar(name) != 0.5]
        for x, total in (others, others[::-1]) if (len(factors), len(others)) == (3, 2) else ():
            if activation := _gelu(reader, x, reader.without(total, "Add", 1)):
                return _activated(reader, reader.view(x), activation)
    raise Declined("it is no activation")


def _gelu(reader: Reader, x: str, curve: str) -> Activation | None:
    if erf := reader.producer(curve, "Erf"):
        scaled = erf.inputs[0]
        exact = x in (
            reader.without(scaled, "Div", 2**0.5),
            reader.without(scaled, "Mul", 0.5**0.5),
        )
        return Activation.GELU if exact else None
    tanh = reader.producer(curve, "Tanh")
    total = reader.without(tanh.inputs[0], "Mul", math.sqrt(2 / math.pi)) if tanh else ""
    for first, term in reader.operands(total, "Add"):
        cube = reader.without(term, "Mul", _CUBIC)
        squares = (
            next(reader.operands(b, "Mul"), ()) for a, b in reader.operands(cube, "Mul") if a == x
        )
        if first == x and (reader.without(cube, "Pow", 3) == x or (x, x) in squares):
            return Activation.TANH_GELU
    return None
