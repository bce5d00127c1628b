"""A large quantized weight outside a transformer's layers, which then streams as it is stored."""

from typing import Any

from onnxtransform._execution.rules.rule import Form, GraphView, Rule
from onnxtransform._execution.rules.weights import WEIGHT_FORMS
from onnxtransform._execution.steps.native import NativeStep
from onnxtransform._graph.node import Node


def match(node: Node, view: GraphView) -> NativeStep[Any] | None:
    # Only a streamed model comes here, and a resident one starts faster without this import.
    from onnxtransform._execution.transformer.quantized_step import step_for

    return step_for(node, view)


_CONTRIB = {
    "ms.DynamicQuantizeMatMul": Form(1, 1, 5),
    "ms.GatherBlockQuantized": Form(
        1, 1, 4, ("bits", "block_size", "gather_axis", "quantize_axis")
    ),
    "ms.MatMulIntegerToFloat": Form(1, 1, 7),
    "ms.MatMulNBits": Form(1, 1, 6, ("K", "N", "accuracy_level", "bits", "block_size")),
}
_FORMS = {
    **WEIGHT_FORMS,
    "Gemm": Form(7, 29, 3, ("alpha", "beta", "transA", "transB")),
    "MatMul": Form(1, 13, 2),
    "MatMulInteger": Form(10, 10, 4),
}

RULE = Rule(
    match,
    ends=("Cast", "Gemm", "MatMul"),
    forms=_FORMS,
    saves="memory",
    contrib=_CONTRIB,
)
