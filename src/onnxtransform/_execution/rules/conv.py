"""A 2-D Conv with a large weight, with the residual Add and the activation that follow it."""

import math
from dataclasses import replace

import numpy as np

from onnxtransform._core.types import FLOAT32
from onnxtransform._execution.rules.epilogue import EPILOGUE_ENDS, EPILOGUE_FORMS, with_epilogue
from onnxtransform._execution.rules.rule import Form, GraphView, Rule
from onnxtransform._execution.rules.weights import WEIGHT_FORMS, weight_operand
from onnxtransform._execution.steps.conv import Conv
from onnxtransform._graph.node import Node

# Smaller weights work on large images, where ONNX Runtime's direct convolution wins.
_SMALLEST_ELEMENTS = 256 * 1024
_FORM = Form(1, 22, 3, ("dilations", "kernel_shape", "pads", "strides"), ("auto_pad", "group"))


def match(node: Node, view: GraphView) -> Conv | None:
    step = _alone(node, view) or with_epilogue(node, view, _alone, _with_residual)
    # A residual that broadcasts is added outside the kernel, where only Relu can follow it.
    return None if step and step.inputs[1:] and step.activation == "Gelu" else step


def _alone(node: Node, view: GraphView) -> Conv | None:
    stored = weight_operand(node, 1, view) if node.op == "Conv" else None
    if not stored or stored.dtype != FLOAT32 or stored.axis != 0:
        return None
    shape = stored.weight.shape
    if len(shape) != 4 or math.prod(shape) < _SMALLEST_ELEMENTS:
        return None
    strides, dilations = (node.attribute(name, [1, 1]) for name in ("strides", "dilations"))
    pads = node.attribute("pads", [0] * 4)
    if (len(strides), len(dilations), len(pads)) != (2, 2, 4):
        return None
    valid = min(*strides, *dilations) > 0 and min(pads) >= 0
    if not valid or tuple(node.attribute("kernel_shape", shape[2:])) != shape[2:]:
        return None
    bias = view.array(node.inputs[2]) if node.input(2) else np.zeros(shape[0], np.float32)
    if bias is None or (bias.shape, bias.dtype) != (shape[:1], FLOAT32):
        return None
    return Conv(
        node=node,
        inputs=node.inputs[:1],
        outputs=(node.outputs[0],),
        stored=stored,
        transposed=True,
        bias=bias,
        strides=strides,
        dilations=dilations,
        pads=pads,
    )


def _with_residual(step: Conv, name: str, view: GraphView) -> Conv | None:
    own, other = view.shapes[step.outputs[0]], view.shapes[name]
    alike = own.shape is not None and (own.shape, own.element_type) == (
        other.shape,
        other.element_type,
    )
    if not alike or 1 in (own.shape or ())[1:] or view.array(name) is not None:
        return None
    return replace(step, inputs=(*step.inputs, name))


RULE = Rule(
    match,
    ends=("Conv", *EPILOGUE_ENDS),
    forms={"Conv": _FORM, **WEIGHT_FORMS, **EPILOGUE_FORMS},
    saves="memory",
)
