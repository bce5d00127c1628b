"""1-D convolutions: those that lead from a waveform to frames, and a lone one of a large weight."""

import math
from dataclasses import replace

import numpy as np

from onnxtransform._core.types import FLOAT32, Array
from onnxtransform._execution.rules.epilogue import EPILOGUE_FORMS, activation_at
from onnxtransform._execution.rules.rule import Form, GraphView, Rule
from onnxtransform._execution.rules.weights import (
    READABLE,
    WEIGHT_FORMS,
    is_dequantized,
    stored_weight,
)
from onnxtransform._execution.steps.signal_convs import Layer, SignalConvs, TimeNorm
from onnxtransform._graph.node import Node

_SMALLEST_ELEMENTS = 256 * 1024
_MOST_NORMED_TAPS = 32  # the covariance takes their square for each position
_CONV = {
    "Conv": Form(1, 22, 3, ("group", "kernel_shape", "pads", "strides", "dilations"), ("auto_pad",))
}
_NORM = {
    "InstanceNormalization": Form(6, 22, 3, ("epsilon",)),
    "Reshape": Form(5, 25, 2, ("allowzero",)),
    "Shape": Form(1, 25, 1, ("start",), ("end",)),
}


def match_lone(node: Node, view: GraphView) -> SignalConvs | None:
    if not (layer := _layer(node, view)) or not _is_large(layer):
        return None
    return SignalConvs(
        node=node, inputs=(node.inputs[0],), outputs=(node.outputs[0],), layers=(layer,)
    )


def match_encoder(node: Node, view: GraphView) -> SignalConvs | None:
    """Go back from an activation, through convolutions that each have one, to a single channel."""
    layers: list[Layer] = []
    last: Node | None = node
    while last and (activation := activation_at(last, view)):
        conv, norm = view.private_producer(activation.input, activation.consumers), None
        if conv and conv.op == "Add":
            conv, norm = _group_norm(conv, view) or (None, None)
        if not conv or not (layer := _layer(conv, view)) or layer.groups > 1 or any(layer.pads):
            return None
        layers.insert(0, replace(layer, activation=activation.name))
        if layer.weight.shape[1] == 1:
            if not any(map(_is_large, layers)):
                return None
            inputs, outputs = (conv.inputs[0],), (node.outputs[0],)
            return SignalConvs(
                node=conv, inputs=inputs, outputs=outputs, layers=(*layers,), norm=norm
            )
        last = None if norm else view.private_producer(conv.inputs[0])
    return None


def _is_large(layer: Layer) -> bool:
    return math.prod(layer.weight.shape) >= _SMALLEST_ELEMENTS


def _layer(node: Node, view: GraphView) -> Layer | None:
    stored = stored_weight(node.inputs[1], view, small_too=True) if node.op == "Conv" else None
    if not stored or stored.dtype != FLOAT32 or stored.scales is not None:
        return None
    weight, shape = stored.weight, stored.weight.shape
    if len(shape) != 3 or not all(shape) or weight.element_type not in READABLE:
        return None
    strides, pads = node.attribute("strides", [1]), node.attribute("pads", [0, 0])
    groups, taps = node.attribute("group", 1), [*node.attribute("kernel_shape", shape[2:])]
    if (len(strides), len(pads), taps) != (1, 2, [shape[2]]) or strides[0] < 1 or min(pads) < 0:
        return None
    if [*node.attribute("dilations", [1])] != [1] or is_dequantized(node.inputs[0], view):
        return None
    # With few channels in a group, as in a depthwise convolution, most of a kernel would idle.
    if shape[0] % groups or (groups > 1 and shape[0] // groups < 16):
        return None
    bias = _vector(node.inputs[2], shape[:1], view) if node.input(2) else None
    if node.input(2) and bias is None:
        return None
    return Layer(weight=weight, bias=bias, stride=strides[0], groups=groups, pads=tuple(pads))


def _group_norm(add: Node, view: GraphView) -> tuple[Node, TimeNorm] | None:
    """Match PyTorch's form of a group norm with a group for each channel, and the Conv before it.

    That is Reshape to [0, groups, -1], InstanceNormalization, Reshape back, Mul and Add.
    """
    chain = [add]
    for operator in ("Mul", "Reshape", "InstanceNormalization", "Reshape", "Conv"):
        node = view.private_producer(chain[-1].inputs[0], 2 if operator == "Conv" else 1)
        if not node or node.op != operator:
            return None
        chain.append(node)
    _, mul, back, norm, split, conv = chain
    size, weight = view.private_producer(back.inputs[1]), view.array(conv.inputs[1])
    if not size or (size.op, size.inputs[0]) != ("Shape", conv.outputs[0]) or weight is None:
        return None
    channels, groups = len(weight), view.array(split.inputs[1])
    if size.attribute("start", 0) or split.attribute("allowzero", 0) or groups is None:
        return None
    if groups.tolist() != [0, channels, -1] or weight[0].size > _MOST_NORMED_TAPS:
        return None
    scale, shift = (_vector(name, (channels,), view) for name in norm.inputs[1:])
    factor, term = (_vector(each.inputs[1], (channels, 1), view) for each in (mul, add))
    if scale is None or shift is None or factor is None or term is None:
        return None
    epsilon, matrix = norm.attribute("epsilon", 1e-5), weight.reshape(channels, -1)
    return conv, TimeNorm(scale * factor, shift * factor + term, epsilon, matrix.astype(np.float64))


def _vector(name: str, shape: tuple[int, ...], view: GraphView) -> Array | None:
    values = view.array(name)
    fits = values is not None and (values.shape, values.dtype) == (shape, FLOAT32)
    return values.ravel() if fits and values is not None else None


RULE = Rule(
    match_encoder,
    ends=("Relu", "Gelu", "Mul"),
    forms={**_CONV, **_NORM, **WEIGHT_FORMS, **EPILOGUE_FORMS},
    saves="time",
)
LONE_RULE = Rule(match_lone, ends=("Conv",), forms={**_CONV, **WEIGHT_FORMS}, saves="memory")
