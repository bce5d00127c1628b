"""Collect the nodes that expand an attention mask, so that the step can run them block by block."""

from collections.abc import Iterable

import numpy as np
import onnx

from onnxtransform._execution.rules.forms import ARITHMETIC, CAST, IDENTITY
from onnxtransform._execution.rules.rule import Form, GraphView
from onnxtransform._execution.steps.masks import MaskProgram
from onnxtransform._graph.node import Node

MASK_FORMS = {
    **IDENTITY,
    **CAST,
    **{name: ARITHMETIC[name] for name in ("Add", "Sub", "Mul")},
    **dict.fromkeys(["Neg", "Abs", "Sqrt", "Floor", "Ceil"], Form(6, 13, 1)),
    **dict.fromkeys(["Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"], Form(7, 19, 2)),
    **dict.fromkeys(["And", "Or"], Form(7, 7, 2)),
    **dict.fromkeys(["Min", "Max"], Form(8, 13, 8)),
    "Not": Form(1, 1, 1),
    "Where": Form(9, 16, 3),
    "Expand": Form(8, 13, 2),
    "ConstantOfShape": Form(9, 25, 1, ("value",)),
    "Trilu": Form(14, 14, 2, ("upper",)),
}
_PLAIN_TYPES = {onnx.helper.np_dtype_to_tensor_dtype(np.dtype(code)) for code in "?bBiqefd"}
# A longer chain is no mask, but part of the model's real work.
_MOST_NODES = 32


def mask_program(results: Iterable[str], view: GraphView) -> MaskProgram:
    program, seen = MaskProgram([], {}, []), set[str]()

    def visit(name: str, needed_whole: bool = False) -> None:
        node = view.producer(name)
        if (value := view.array(name, 0)) is not None:
            program.constants[name] = value
        elif name in seen and not needed_whole:
            return
        elif needed_whole or not node or len(seen) >= _MOST_NODES or not _can_run(node, view):
            if name not in program.inputs:
                program.inputs.append(name)
        else:
            seen.add(name)
            for position, each in enumerate(filter(None, node.inputs)):
                visit(each, needed_whole=_is_size(node, position))
            program.nodes.append(node)

    for name in results:
        visit(name)
    return program


def _can_run(node: Node, view: GraphView) -> bool:
    types = {view.shapes[name].element_type for name in (*node.reads, *node.writes)}
    return node.op in MASK_FORMS and types <= _PLAIN_TYPES


def _is_size(node: Node, position: int) -> bool:
    return node.op == "ConstantOfShape" or (node.op in ("Expand", "Trilu") and position == 1)
