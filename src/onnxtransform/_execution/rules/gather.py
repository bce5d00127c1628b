"""Gather along the first axis of a large table, which then never has to be loaded."""

from onnxtransform._core.byte_sizes import KIB
from onnxtransform._execution.rules.rule import Form, GraphView, Rule
from onnxtransform._execution.rules.weights import WEIGHT_FORMS, stored_weight
from onnxtransform._execution.steps.gather import Gather
from onnxtransform._graph.node import Node

_SMALLEST_BYTES = 256 * KIB


def match(node: Node, view: GraphView) -> Gather | None:
    table = stored_weight(node.inputs[0], view)
    if not table or table.dtype.isbuiltin != 1:
        return None
    along_rows = node.attribute("axis", 0) in (0, -len(table.weight.shape))
    return Gather(node, table) if along_rows and table.weight.nbytes >= _SMALLEST_BYTES else None


RULE = Rule(
    match,
    ends=("Gather",),
    forms={"Gather": Form(1, 13, 2, ("axis",)), **WEIGHT_FORMS},
    saves="memory",
)
