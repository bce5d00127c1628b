"""Attention, as the operator or as exporters write it out, without its matrix of scores."""

import onnx

from onnxtransform._execution.rules.forms import ARITHMETIC, TRANSPOSE
from onnxtransform._execution.rules.masks import MASK_FORMS, mask_program
from onnxtransform._execution.rules.rule import Form, GraphView, Rule
from onnxtransform._execution.rules.weights import WEIGHT_FORMS, is_dequantized, stored_weight
from onnxtransform._execution.steps.attention import (
    AttentionOperator,
    AttentionPattern,
    Operand,
    ScoreEdit,
)
from onnxtransform._graph.node import Node

_MOST_EDITS = 8
_SHORT_MASKS_ARE_PADDED = 24
_SOFTMAX_DEFAULTS_TO_LAST_AXIS = 13
_FORMS = {
    "Attention": Form(
        23,
        25,
        4,
        ("is_causal", "scale", "q_num_heads", "kv_num_heads"),
        declines=(
            *("softcap", "softmax_precision", "qk_matmul_output_mode"),
            *("left_window_size", "right_window_size"),
            *("past_key", "past_value", "nonpad_kv_seqlen"),
        ),
    ),
    "MatMul": Form(1, 13, 2),
    "Softmax": Form(1, 13, 1, ("axis",)),
    "IsNaN": Form(9, 20, 1),
    "Reshape": Form(5, 25, 2, declines=("allowzero",)),
}


def match(node: Node, view: GraphView) -> AttentionOperator | AttentionPattern | None:
    if node.op == "Attention":
        return _operator(node, view)
    if node.op == "MatMul":
        return _pattern(node, None, view)
    axes, source = node.attribute("perm"), _producer(node.inputs[0], view)
    keeps_last_axis = axes and axes[-1] == len(axes) - 1
    return (
        _pattern(source, node, view)
        if keeps_last_axis and source and source.op == "MatMul"
        else None
    )


def _are_matrices(view: GraphView, *names: str) -> bool:
    infos = [view.shapes[name] for name in names]
    return all(i.element_type == onnx.TensorProto.FLOAT and len(i.shape or ()) >= 2 for i in infos)


def _operator(node: Node, view: GraphView) -> AttentionOperator | None:
    pads_mask = view.graph.opset >= _SHORT_MASKS_ARE_PADDED
    if node.input(3):
        mask, keys = view.shapes[node.inputs[3]], view.shapes[node.inputs[1]].shape
        plain = mask.element_type in (onnx.TensorProto.FLOAT, onnx.TensorProto.BOOL)
        if not plain or not mask.shape or not keys:
            return None
        if not pads_mask and mask.shape[-1] != keys[-2:][0]:
            return None
    if not _are_matrices(view, *node.inputs[:3]):
        return None
    return AttentionOperator(node, pads_mask)


def _producer(name: str, view: GraphView, consumers: int = 1) -> Node | None:
    """The private producer of a tensor, looking through nodes that change nothing."""
    node = view.private_producer(name, consumers)
    while node and (
        node.op == "Identity"
        or (node.op == "Cast" and _are_matrices(view, *node.reads, *node.writes))
    ):
        node = view.private_producer(node.inputs[0])
    return node


def _pattern(node: Node, transpose: Node | None, view: GraphView) -> AttentionPattern | None:
    """``node`` multiplies the result of the softmax with the values."""
    softmax, nan_to_zero = _producer(node.inputs[0], view), False
    if softmax and softmax.op == "Where" and view.scalar(softmax.inputs[1]) == 0:
        check, _, source = softmax.inputs
        is_nan = _producer(check, view)
        nan_to_zero = bool(is_nan and is_nan.op == "IsNaN" and is_nan.inputs[0] == source)
        softmax = _producer(source, view, consumers=2) if nan_to_zero else None
    if not softmax or softmax.op != "Softmax" or not _are_matrices(view, softmax.inputs[0]):
        return None
    rank = len(view.shapes[softmax.inputs[0]].shape or ())
    default_axis = -1 if view.graph.opset >= _SOFTMAX_DEFAULTS_TO_LAST_AXIS else 1
    if softmax.attribute("axis", default_axis) not in (-1, rank - 1):
        return None
    if not (found := _scores(softmax.inputs[0], _MOST_EDITS, view)):
        return None
    scores, edits = found
    operands = [*scores.inputs, node.inputs[1]]
    ordinary = not any(is_dequantized(name, view) or stored_weight(name, view) for name in operands)
    if not ordinary or not _are_matrices(view, *operands):
        return None
    masks = mask_program([n for e in edits for n in (e.add, e.condition, e.fill) if n], view)
    (query, query_scale), (key, key_scale) = (_unscaled(name, view) for name in scores.inputs)
    views = [_operand(name, view) for name in (query, key, node.inputs[1])]
    edits = [*query_scale, *key_scale, *edits]
    return AttentionPattern(node, views, edits, masks, nan_to_zero, transpose)


def _unscaled(name: str, view: GraphView) -> tuple[str, list[ScoreEdit]]:
    """A scale on the queries or the keys becomes one on the scores."""
    node = _producer(name, view)
    readings = _readings(node, view) if node and node.op in ("Mul", "Div") else []
    return (readings[0][0], [readings[0][1]]) if readings else (name, [])


def _operand(name: str, view: GraphView) -> Operand:
    axes = None
    while (
        (node := _producer(name, view))
        and node.op == "Transpose"
        and (order := node.attribute("perm"))
    ):
        name, axes = node.inputs[0], tuple(order[axis] for axis in axes or range(len(order)))
    if node and node.op == "Reshape":
        return Operand(node.inputs[0], node.inputs[1], axes)
    return Operand(name, None, axes)


def _scores(name: str, depth: int, view: GraphView) -> tuple[Node, list[ScoreEdit]] | None:
    """The MatMul of queries and keys, and what is done to its result on the way to ``name``."""
    node = _producer(name, view)
    if not node or depth < 0:
        return None
    if node.op == "MatMul":
        return node, []
    for source, edit in _readings(node, view):
        keys = {(view.shapes[each].shape or ())[-1:] for each in (source, name)}
        if len(keys) == 1 and (found := _scores(source, depth - 1, view)):
            # Scaling a mask apart from the scores would round fully masked rows differently.
            masked = any(each.add or each.condition for each in found[1])
            return None if masked and edit.scale != 1 else (found[0], [*found[1], edit])
    return None


def _readings(node: Node, view: GraphView) -> list[tuple[str, ScoreEdit]]:
    """The ways to read a node as an edit of one of its inputs."""
    if node.op == "Where":
        condition, yes, no = node.inputs
        return [
            (yes, ScoreEdit(condition=condition, fill=no)),
            (no, ScoreEdit(condition=condition, fill=yes, keep_where=False)),
        ]
    pairs = [node.inputs, node.inputs[::-1]]
    if node.op == "Add":
        return [(scores, ScoreEdit(add=other)) for scores, other in pairs]
    if node.op == "Mul":
        return [(scores, ScoreEdit(by)) for scores, other in pairs if (by := view.scalar(other))]
    if node.op == "Div" and (by := view.scalar(node.inputs[1])):
        return [(node.inputs[0], ScoreEdit(1 / by))]
    return []


RULE = Rule(
    match,
    ends=("Attention", "MatMul", "Transpose"),
    forms={**_FORMS, **ARITHMETIC, **TRANSPOSE, **MASK_FORMS, **WEIGHT_FORMS},
    saves="memory",
)
