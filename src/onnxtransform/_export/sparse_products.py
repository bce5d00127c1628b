"""Spare a model the dense form of a vectorizer's result, which has a column for each term.

Converters write plain nodes on dense matrices. This pass follows the cells that are not zero
through casts, joins and scaling. A product with a constant then sums only those cells, and a choice
of columns fills only those that it keeps. Any other node still gets the dense matrix.
"""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from onnxtransform._core.types import BOOL, FLOAT32, Array, DType
from onnxtransform._export.sparse_rows import SparseRows
from onnxtransform._export.sums import Block
from onnxtransform._model import protos
from onnxtransform._model.builder import Builder

_BY_COLUMN = {"Mul": np.multiply, "Div": np.divide, "GreaterOrEqual": np.greater_equal}


class _DensePart(NamedTuple):
    tensor: str
    width: int

    def cast(self, add: Builder, dtype: DType) -> "_DensePart":
        return self._replace(tensor=add.cast(self.tensor, dtype))

    def with_columns(self, add: Builder, operator: str, operands: Array) -> "_DensePart":
        return self._replace(tensor=add(operator, self.tensor, add.constant(operands)))


_Part = SparseRows | _DensePart


def use_sparse_products(proto: onnx.ModelProto) -> dict[str, list[Block]]:
    """Rewrite the model in place, and say how each product was split. Tensors keep their names."""
    graph = proto.graph
    if not any(node.op_type == "ScatterND" for node in graph.node):
        return {}
    add = Builder(onnx.GraphProto(), protos.opset(proto), protos.Namer(protos.names_in(graph)))
    follower = _Follower(add, proto)
    for node in graph.node:
        result = follower.follow(node)
        add.graph.node.append(
            helper.make_node("Identity", [result], node.output) if result else node
        )
    wanted, nodes = {each.name for each in graph.output}, []
    for node in reversed(add.graph.node):
        if not wanted.isdisjoint(node.output):
            nodes.append(node)
            wanted.update(protos.reads(node))
    protos.replace_all(graph.node, reversed(nodes))
    graph.initializer.extend(add.graph.initializer)
    protos.keep_only(graph.initializer, [each.name in wanted for each in graph.initializer])
    return follower.blocks


class _Follower:
    def __init__(self, add: Builder, proto: onnx.ModelProto) -> None:
        self._add, self._types = add, protos.infer_types(proto)
        self._producers = protos.producers(proto.graph.node)
        self._constants = {each.name: each for each in proto.graph.initializer}
        self._parts: dict[str, list[_Part]] = {}
        """The runs of columns of each matrix that is at least partly sparse."""
        self.blocks: dict[str, list[Block]] = {}

    def follow(self, node: onnx.NodeProto) -> str | None:
        """Give another tensor with the node's result, if there is a cheaper one."""
        add, operator, result = self._add, protos.standard_op(node), node.output[0]
        if cells := SparseRows.behind(node, self._producers, self._constants):
            self._parts[result] = [cells]
        if self._parts.keys().isdisjoint(node.input):
            return None
        if operator == "Concat" and protos.attribute(node, "axis") == 1:
            joined = [self._parts.get(each) or self._as_dense(each) for each in node.input]
            if all(joined):
                self._parts[result] = [*itertools.chain(*joined)]
            return None
        parts = self._parts.get(node.input[0], [])
        width = sum(part.width for part in parts)
        if parts and operator in ("Cast", "Identity"):
            to = protos.attribute(node, "to")
            self._parts[result] = [
                part.cast(add, helper.tensor_dtype_to_np_dtype(to)) if to else part
                for part in parts
            ]
        if parts and operator == "LinearClassifier":
            self._classify_sums(node, parts, width)
        if not parts or len(node.input) != 2 or node.input[1] not in self._constants:
            return None
        operand = numpy_helper.to_array(self._constants[node.input[1]])
        if operator == "MatMul" and operand.ndim == 2:
            return self._product(parts, operand, result)
        if operator in _BY_COLUMN and operand.shape in ((), (1,), (width,)):
            self._by_column(operator, parts, np.broadcast_to(operand, width), result)
        elif operator == "Gather" and protos.attribute(node, "axis") == 1 and operand.ndim == 1:
            (part, *several), columns = parts, operand % width
            if isinstance(part, SparseRows) and not several and len({*columns}) == len(columns):
                self._parts[result] = [kept := part.selected(add, columns)]
                return kept.dense(add)
        return None

    def _product(self, parts: list[_Part], weights: Array, result: str = "") -> str:
        add, products, blocks = self._add, list[str](), list[Block]()
        for part, own in _shares(parts, weights):
            if isinstance(part, SparseRows):
                products.append(part.times(add, own))
                blocks.append(Block(part.width, products[-1], None))
            else:
                products.append(add("MatMul", part.tensor, table := add.constant(own)))
                blocks.append(Block(part.width, part.tensor, table))
        self.blocks[result] = blocks
        return add("Sum", *products) if products[1:] else products[0]

    def _classify_sums(self, node: onnx.NodeProto, parts: list[_Part], width: int) -> None:
        """The classifier gets the products ready made, and weighs each of them with 1."""
        (weights,) = (each.floats for each in node.attribute if each.name == "coefficients")
        matrix = np.array(weights, FLOAT32).reshape(-1, width).T
        node.input[0] = self._product([part.cast(self._add, FLOAT32) for part in parts], matrix)
        weights[:] = np.eye(matrix.shape[1]).ravel().tolist()

    def _as_dense(self, tensor: str) -> list[_Part]:
        axes = self._types.get(tensor, onnx.TypeProto()).tensor_type.shape.dim
        return [_DensePart(tensor, axes[1].dim_value)] if axes[1:] and axes[1].dim_value else []

    def _by_column(self, operator: str, parts: list[_Part], operands: Array, result: str) -> None:
        changed: list[_Part] = []
        for part, own in _shares(parts, operands):
            if isinstance(part, SparseRows) and _BY_COLUMN[operator](0, own).any():
                return  # since the zeros do not stay zeros
            new = part.with_columns(self._add, operator, own)
            is_test = isinstance(new, SparseRows) and operator == "GreaterOrEqual"
            changed.append(new._replace(dtype=BOOL) if is_test else new)
        self._parts[result] = changed


def _shares(parts: list[_Part], by_column: Array) -> Iterator[tuple[Any, Array]]:
    ends = np.cumsum([part.width for part in parts])
    return zip(parts, np.split(by_column, ends[:-1]), strict=True)
