"""MatMul or Gemm with a large weight, with the bias and the activation that follow it."""

import math
from dataclasses import replace

import numpy as np

from onnxtransform._core.types import FLOAT32
from onnxtransform._execution.rules.epilogue import EPILOGUE_ENDS, EPILOGUE_FORMS, with_epilogue
from onnxtransform._execution.rules.rule import Form, GraphView, Rule
from onnxtransform._execution.rules.weights import WEIGHT_FORMS, weight_operand
from onnxtransform._execution.steps.matmul import MatMul
from onnxtransform._execution.steps.stored_weight import StoredWeight
from onnxtransform._graph.node import Node

# A smaller weight costs next to nothing in a segment, where ONNX Runtime can fuse it.
_SMALLEST_ELEMENTS = 16 * 1024
_FORMS = {"MatMul": Form(1, 13, 2), "Gemm": Form(7, 29, 3, ("alpha", "beta", "transA", "transB"))}


def match(node: Node, view: GraphView) -> MatMul | None:
    return _alone(node, view) or with_epilogue(node, view, _final, _with_bias)


def _alone(node: Node, view: GraphView) -> MatMul | None:
    for side in (1, 0) if node.op in _FORMS else ():
        stored = weight_operand(node, side, view)
        shape = stored.weight.shape if stored else ()
        if stored and len(shape) == 2 and math.prod(shape) >= _SMALLEST_ELEMENTS:
            return _step(node, stored, side, view)
    return None


def _step(node: Node, stored: StoredWeight, side: int, view: GraphView) -> MatMul:
    """``side`` is the weight's position among the inputs."""
    transposes = [bool(node.attribute(name)) for name in ("transA", "transB")]
    alpha, beta = (node.attribute(name, 1.0) for name in ("alpha", "beta"))
    addend, weight_first = node.input(2) if beta else "", side == 0
    step = MatMul(
        node=node,
        inputs=(node.inputs[1 - side], *filter(None, [addend])),
        outputs=(node.outputs[0],),
        stored=stored,
        transposed=stored.transposed ^ transposes[side] ^ weight_first,
        weight_first=weight_first,
        transposes_input=transposes[1 - side] ^ weight_first,
        alpha=alpha,
        beta=beta,
    )
    bias = view.array(addend)
    if bias is None or bias.shape != (step.columns,) or weight_first or alpha != 1:
        return step
    return replace(step, inputs=step.inputs[:1], bias=bias.astype(np.float32) * np.float32(beta))


def _final(node: Node, view: GraphView) -> MatMul | None:
    """The step, if nothing is left to do once its kernel has run."""
    step = _alone(node, view)
    final = step and len(step.inputs) == 1 and step.alpha == 1 and step.dtype == FLOAT32
    return step if final else None


def _with_bias(step: MatMul, name: str, view: GraphView) -> MatMul | None:
    bias = view.array(name)
    if step.bias is not None or step.weight_first or bias is None:
        return None
    return (
        replace(step, bias=bias) if (bias.shape, bias.dtype) == ((step.columns,), FLOAT32) else None
    )


RULE = Rule(
    match,
    ends=(*_FORMS, *EPILOGUE_ENDS),
    forms={**_FORMS, **WEIGHT_FORMS, **EPILOGUE_FORMS},
    saves="memory",
)
