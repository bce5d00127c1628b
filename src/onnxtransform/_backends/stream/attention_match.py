"""Find attention in a graph, as exporters write it. What is not recognised stays with ORT."""

import onnx

from onnxtransform._backends.stream.attention import (
    AttentionOperator,
    AttentionPattern,
    Edit,
    Operand,
)
from onnxtransform._backends.stream.masks import MaskProgram
from onnxtransform._backends.stream.native_op import NativeOp
from onnxtransform._backends.stream.stored import Lookup
from onnxtransform._model import graph as g
from onnxtransform._model.model import Model
from onnxtransform._model.shapes import Size

_PLAIN_ATTRIBUTES = {"is_causal", "scale", "q_num_heads", "kv_num_heads"}
_MOST_EDITS = 8


class AttentionMatcher:
    def __init__(self, model: Model, lookup: Lookup, sizes: dict[str, Size]) -> None:
        """``sizes`` are those of a batch in which no free axis has size 1."""
        self._lookup, self._sizes = lookup, sizes
        self._opset = g.opset(model.proto)

    def match(self, node: onnx.NodeProto) -> NativeOp | None:
        match g.standard_op(node):
            case "Attention":
                return self._operator(node)
            case "MatMul":
                return self._pattern(node)
            case "Transpose":
                axes, maker = g.attribute(node, "perm"), self._maker(node.input[0])
                if (
                    axes
                    and axes[-1] == len(axes) - 1
                    and maker
                    and maker.op_type == "MatMul"
                    and (op := self._pattern(maker))
                ):
                    op.output, op.out_axes = node.output[0], tuple(axes)
                    return op
        return None

    def _are_matrices(self, names: list[str]) -> bool:
        sizes = [self._sizes[name] for name in names]
        return all(
            s.element_type == onnx.TensorProto.FLOAT and len(s.shape or ()) >= 2 for s in sizes
        )

    def _operator(self, node: onnx.NodeProto) -> NativeOp | None:
        extras = any(a.name not in _PLAIN_ATTRIBUTES and (a.i or a.f) for a in node.attribute)
        if extras or any(node.input[4:]) or any(node.output[1:]):
            return None
        if any(node.input[3:]):
            mask, keys = self._sizes[node.input[3]], self._sizes[node.input[1]].shape
            plain = mask.element_type in (onnx.TensorProto.FLOAT, onnx.TensorProto.BOOL)
            if not plain or not mask.shape or not keys or mask.shape[-1] != keys[-2]:
                return None
        return AttentionOperator(node) if self._are_matrices(node.input[:3]) else None

    def _maker(self, name: str, readers: int = 1) -> onnx.NodeProto | None:
        """Looks through nodes that change nothing."""
        node = self._lookup.private_maker(name, readers)
        while node and (
            node.op_type == "Identity"
            or (node.op_type == "Cast" and self._are_matrices([node.input[0], node.output[0]]))
        ):
            node = self._lookup.private_maker(node.input[0])
        return node

    def _pattern(self, node: onnx.NodeProto) -> AttentionPattern | None:
        softmax = self._maker(node.input[0])
        nan_to_zero = False
        if softmax and softmax.op_type == "Where" and self._lookup.scalar(softmax.input[1]) == 0:
            check = self._maker(softmax.input[0])
            nan_to_zero = bool(
                check and check.op_type == "IsNaN" and check.input[0] == softmax.input[2]
            )
            softmax = self._maker(softmax.input[2], readers=2) if nan_to_zero else None
        if not softmax or softmax.op_type != "Softmax" or not self._are_matrices(softmax.input[:1]):
            return None
        rank = len(self._sizes[softmax.input[0]].shape or ())
        if g.attribute(softmax, "axis", -1 if self._opset >= 13 else 1) not in (-1, rank - 1):
            return None
        found = self._scores(softmax.input[0], _MOST_EDITS)
        if not found:
            return None
        product, edits = found
        operands = [*product.input, node.input[1]]
        quantized = any(map(self._lookup.is_dequantized, operands))
        weighted = any(self._lookup.stored(name) for name in operands)
        if quantized or weighted or not self._are_matrices(operands):
            return None
        names = [name for e in edits for name in (e.add, e.condition, e.fill) if name]
        masks = MaskProgram(names, self._lookup, self._sizes)
        (query, first), (key, second) = map(self._unscaled, product.input)
        views = [self._operand(name) for name in (query, key, node.input[1])]
        return AttentionPattern(node, views, [*first, *second, *edits], masks, nan_to_zero)

    def _unscaled(self, name: str) -> tuple[str, list[Edit]]:
        """A scale on queries or keys becomes one on the scores."""
        node = self._maker(name)
        readings = self._readings(node) if node and node.op_type in ("Mul", "Div") else []
        return (readings[0][0], [readings[0][1]]) if readings else (name, [])

    def _operand(self, name: str) -> Operand:
        axes = None
        while (
            (node := self._maker(name))
            and node.op_type == "Transpose"
            and (order := g.attribute(node, "perm"))
        ):
            name, axes = node.input[0], tuple(order[axis] for axis in axes or range(len(order)))
        if node and node.op_type == "Reshape" and not g.attribute(node, "allowzero"):
            return Operand(node.input[0], node.input[1], axes)
        return Operand(name, None, axes)

    def _scores(self, name: str, depth: int) -> tuple[onnx.NodeProto, list[Edit]] | None:
        """The product of queries and keys, and what is done to it on the way to ``name``."""
        node = self._maker(name)
        if not node or depth < 0:
            return None
        if node.op_type == "MatMul":
            return node, []
        for source, edit in self._readings(node):
            keys = {(self._sizes[each].shape or ())[-1:] for each in (source, name)}
            if len(keys) == 1 and (found := self._scores(source, depth - 1)):
                # Scaling a mask apart from the scores would round fully masked rows differently.
                masked = any(each.add or each.condition for each in found[1])
                return None if masked and edit.scale != 1 else (found[0], [*found[1], edit])
        return None

    def _readings(self, node: onnx.NodeProto) -> list[tuple[str, Edit]]:
        """The ways to read a node as an edit of one of its inputs."""
        if node.op_type == "Where":
            condition, yes, no = node.input
            return [
                (yes, Edit(condition=condition, fill=no)),
                (no, Edit(condition=condition, fill=yes, keep_where=False)),
            ]
        pairs = [tuple(node.input), tuple(node.input)[::-1]]
        if node.op_type == "Add":
            return [(scores, Edit(add=other)) for scores, other in pairs]
        if node.op_type == "Mul":
            return [
                (scores, Edit(by)) for scores, other in pairs if (by := self._lookup.scalar(other))
            ]
        if node.op_type == "Div" and (by := self._lookup.scalar(node.input[1])):
            return [(node.input[0], Edit(1 / by))]
        return []
