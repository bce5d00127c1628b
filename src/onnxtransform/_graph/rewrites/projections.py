"""Find the projection that ends a decoder, and write it again for fewer tokens or fewer columns."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from onnxtransform._core.byte_sizes import MIB
from onnxtransform._core.types import Array
from onnxtransform._graph.graph import Graph
from onnxtransform._graph.node import Node
from onnxtransform._graph.operators import MICROSOFT
from onnxtransform._graph.tensors import Shapes
from onnxtransform._model.builder import Builder
from onnxtransform._model.weights import Weight, add_weight, element_bits, in_memory, read_rows

Columns = range | tuple[int, ...]
OneToken = Callable[[str, str, int], str]
"""Keeps one token of each row, given a tensor, another of its shape, and its element type."""

_READ_BYTES = 4 * MIB
_OPSET_WITH_BROADCASTING = 7
_ELEMENTWISE = {
    *("Add", "Sub", "Mul", "Div", "Min", "Max", "Pow", "Where", "Clip", "Neg", "Tanh", "Sigmoid"),
    *("Identity", "Cast", "QuantizeLinear", "DequantizeLinear"),
}
_ALONG_A_VECTOR = ("Softmax", "LogSoftmax")
# For each product, the axis that runs over the result's columns in the inputs that have one.
_COLUMN_AXES = {
    "MatMul": {1: -1},
    "Gemm": {1: -1, 2: -1},
    "MatMulInteger": {1: -1, 3: -1},
    "QLinearMatMul": {3: -1, 4: -1, 5: -1},
    "ms.MatMulIntegerToFloat": {1: -1, 3: -1, 5: -1, 6: -1},
    "ms.DynamicQuantizeMatMul": {1: -1, 2: -1, 3: -1, 4: -1},
    "ms.MatMulNBits": {1: 0, 2: 0, 3: 0, 5: 0},
}
_BLOCK_ATTRIBUTES = {"K", "N", "bits", "block_size", "accuracy_level"}


class NotApart(Exception):
    """Some columns of the projection cannot be computed without the others."""


@dataclass(frozen=True)
class Projection:
    """A product with a constant matrix, and the later nodes, which treat each token by itself."""

    product: Node
    later: tuple[Node, ...]
    width: int

    @classmethod
    def before(
        cls, tensor: str, graph: Graph, shapes: Shapes, constants: frozenset[str]
    ) -> "Projection | None":
        """``shapes`` are those of a batch in which no free axis has size 1."""
        axes = shapes[tensor].axes
        width = axes[-1] if axes else None
        if not width or graph.opset < _OPSET_WITH_BROADCASTING:
            return None
        pending, products, later = [tensor], set[Node](), set[Node]()
        while pending:
            name = pending.pop()
            node, axes = graph.producers.get(name), shapes[name].axes
            if node is None or not axes or axes[-1] != width:
                return None
            if node.full_op in _COLUMN_AXES and _is_projection(node, shapes, constants):
                products.add(node)
            elif node not in later:
                if not (sources := _sources(node, shapes, graph.opset)):
                    return None
                later.add(node)
                pending += sources
        if len(products) != 1:
            return None
        return cls(products.pop(), tuple(node for node in graph.nodes if node in later), width)


def _is_shared(name: str, shapes: Shapes) -> bool:
    """Whether all tokens get the same value of this operand."""
    shape = shapes[name].shape
    return shape is not None and math.prod(shape[:-1]) == 1


def _is_scalar(name: str, shapes: Shapes) -> bool:
    return shapes[name].shape in ((), (1,))


def _is_projection(node: Node, shapes: Shapes, constants: frozenset[str]) -> bool:
    if node.contrib == "MatMulNBits":
        known = _BLOCK_ATTRIBUTES.issuperset(each.name for each in node.proto.attribute)
        return known and constants.issuperset(node.reads[1:])
    places = _COLUMN_AXES[node.full_op]
    matrix, *vectors = (node.input(place) for place in places)
    scalars = [name for place, name in enumerate(node.inputs) if place and place not in places]
    return (
        matrix in constants
        and len(shapes[matrix].shape or ()) == 2
        and not node.attribute("transA")
        and all(_is_shared(name, shapes) for name in vectors if name)
        and all(_is_scalar(name, shapes) for name in scalars if name)
    )


def _sources(node: Node, shapes: Shapes, opset: int) -> Sequence[str]:
    """The inputs that have a vector for each token, or none if the node may mix tokens."""
    if node.op == "Reshape":  # the caller checks that it keeps the last axis
        return node.inputs[:1]
    if node.op in _ALONG_A_VECTOR:
        last = len(shapes[node.outputs[0]].axes or ()) - 1
        is_last = node.attribute("axis", -1 if opset >= 13 else 1) in (-1, last)
        return node.inputs if is_last else ()
    if node.op.endswith("Linear") and not all(_is_scalar(n, shapes) for n in node.reads[1:]):
        return ()
    return [name for name in node.reads if not _is_shared(name, shapes)] * (node.op in _ELEMENTWISE)


class ProjectionWriter:
    """Adds copies of a projection to a builder. The new weights go into ``weights``."""

    def __init__(
        self, graph: Graph, shapes: Shapes, add: Builder, weights: dict[str, Weight], streamed: bool
    ) -> None:
        self._graph, self._shapes, self._add = graph, shapes, add
        self._weights, self._streamed = weights, streamed

    def write(
        self,
        projection: Projection,
        columns: Columns | None = None,
        one_token: OneToken | None = None,
    ) -> str:
        """Give the result as a matrix with a row for each token that is left."""
        add, product, width = self._add, projection.product, projection.width
        if isinstance(columns, range):
            product = self._without_transpose(product)
        inputs, changes = list(product.inputs), {}
        if columns is not None:
            axes = _COLUMN_AXES[product.full_op] | ({1: 0} if product.attribute("transB") else {})
            for place, axis in axes.items():
                if product.input(place):
                    inputs[place] = self._part(inputs[place], axis, columns, width)
            changes = {"N": len(columns)} if product.contrib == "MatMulNBits" else {}
        if one_token and product.contrib == "DynamicQuantizeMatMul":
            result = self._with_scale_of_all_tokens(inputs, one_token)
        else:
            inputs[0] = self._vectors(inputs[0], one_token) if one_token else inputs[0]
            result = self._copy(product, inputs, **changes)
        new = {product.outputs[0]: result}
        for node in projection.later:
            if node.op == "Reshape":
                result = new[node.inputs[0]]
            elif node.op in _ALONG_A_VECTOR:
                if columns is not None:
                    raise NotApart
                result = self._copy(node, [add.reshape(new[node.inputs[0]], [-1, width])], axis=1)
            else:
                operands = (new.get(n) or self._part(n, -1, columns, width) for n in node.inputs)
                result = self._copy(node, list(operands))
            new[node.outputs[0]] = result
        return add.reshape(result, [-1, width if columns is None else len(columns)])

    def _without_transpose(self, product: Node) -> Node:
        """ONNX Runtime would make one more copy of a tied embedding, in parts, as it loads."""
        source = self._graph.producers.get(product.input(1))
        swaps = source and source.op == "Transpose" and source.attribute("perm", [1, 0]) == [1, 0]
        if product.op != "MatMul" or not source or not swaps:
            return product
        if source.inputs[0] not in self._graph.initializers:
            return product
        vectors = self._add("Flatten", product.inputs[0], axis=-1)
        return Node.make("Gemm", [vectors, source.inputs[0]], product.outputs, transB=1)

    def _vectors(self, name: str, one_token: OneToken) -> str:
        """A DequantizeLinear stays beside the product, since ONNX Runtime fuses the two."""
        node = self._graph.producers.get(name)
        is_static = node and node.op == "DequantizeLinear"
        if node and is_static and all(_is_scalar(n, self._shapes) for n in node.reads[1:]):
            return self._copy(node, [self._vectors(node.inputs[0], one_token), *node.inputs[1:]])
        return one_token(name, name, self._shapes[name].element_type)

    def _with_scale_of_all_tokens(self, inputs: list[str], one_token: OneToken) -> str:
        """Split DynamicQuantizeMatMul into its two halves, and pick the token between them."""
        add, (vectors, matrix, scales, zeros, bias) = self._add, [*inputs, "", ""][:5]
        values, scale, zero = outputs = [add.fresh("quantized") for _ in range(3)]
        add.graph.node.append(onnx.helper.make_node("DynamicQuantizeLinear", [vectors], outputs))
        picked = one_token(values, vectors, onnx.TensorProto.UINT8)
        operands = picked, matrix, scale, scales, zero, zeros, bias
        return add("MatMulIntegerToFloat", *operands, domain=MICROSOFT)

    def _copy(self, node: Node, inputs: Sequence[str], **changes: int) -> str:
        copy = node.copy_proto()
        copy.input[:], copy.output[:] = inputs, [self._add.fresh(node.outputs[0])]
        copy.name = node.proto.name and self._add.fresh(f"{node.proto.name}_part")
        kept = [each for each in node.proto.attribute if each.name not in changes]
        del copy.attribute[:]
        copy.attribute.extend([*kept, *(onnx.helper.make_attribute(*c) for c in changes.items())])
        self._add.graph.node.append(copy)
        return str(copy.output[0])

    def _part(self, name: str, axis: int, columns: Columns | None, width: int) -> str:
        """The share of these columns in an operand. One that broadcasts stays whole."""
        shape = self._shapes[name].shape if name else ()
        if shape is None:
            raise NotApart
        if columns is None or not shape or shape[axis] == 1:
            return name
        axis %= len(shape)
        if node := self._graph.producers.get(name):
            if node.op in ("Identity", "Cast"):
                return self._copy(node, [self._part(node.inputs[0], axis, columns, width)])
            if node.op == "Transpose":
                source = node.attribute("perm", range(len(shape))[::-1])[axis]
                return self._copy(node, [self._part(node.inputs[0], source, columns, width)])
            if node.op == "Mul":
                parts = (self._aligned(n, axis - len(shape), columns, width) for n in node.inputs)
                return self._copy(node, list(parts))
            if node.op == "DequantizeLinear":
                return self._dequantized(node, axis, len(shape), columns, width)
        return self._stored(name, axis, columns, width) or self._cut(name, axis, columns, width)

    def _aligned(self, name: str, axis: int, columns: Columns, width: int) -> str:
        has_axis = len(self._shapes[name].axes or ()) >= -axis
        return self._part(name, axis, columns, width) if has_axis else name

    def _dequantized(self, node: Node, axis: int, rank: int, columns: Columns, width: int) -> str:
        along, in_blocks = node.attribute("axis", 1) % rank == axis, node.attribute("block_size")
        if along and in_blocks:
            raise NotApart
        values, *others = node.inputs
        if along or in_blocks:
            others = [self._part(n, axis if in_blocks else 0, columns, width) for n in others]
        return self._copy(node, [self._part(values, axis, columns, width), *others])

    def _stored(self, name: str, axis: int, columns: Columns, width: int) -> str:
        """Point into the weight's file, or read a few of its columns. Else give no name."""
        tensor = self._graph.initializers.get(name)
        weight = None if tensor is None else self._graph.model.weight_of(tensor)
        if not weight or not weight.is_plain or element_bits(weight.element_type) < 8:
            return ""
        shape = list(weight.shape)
        shape[axis] = shape[axis] // width * len(columns)  # MatMulNBits' scales may lie flat
        # A session that also holds the whole weight, as an embedding, would hold it twice.
        may_point = self._streamed or len(self._graph.consumers[name]) == 1
        if axis == 0 and isinstance(columns, range) and may_point:
            part = weight.reshaped((width, math.prod(weight.shape) // width))
            part = part.rows(columns.start, columns.stop)
        elif isinstance(columns, tuple) and weight.nbytes / width * len(columns) <= _READ_BYTES:
            part = in_memory(_read_columns(weight, axis, columns, width))
        else:
            return ""
        new = self._add.graph.initializer.add(
            name=self._add.fresh(name), data_type=weight.element_type, dims=shape
        )
        add_weight(new, part.reshaped(tuple(shape)), self._weights)
        return str(new.name)

    def _cut(self, name: str, axis: int, columns: Columns, width: int) -> str:
        """Leave it to ONNX Runtime, which holds the whole tensor to do so."""
        add, info = self._add, self._shapes[name]
        if element_bits(info.element_type) < 8 or (self._streamed and info.nbytes > _READ_BYTES):
            raise NotApart
        assert info.shape
        is_flat = info.shape[axis] != width
        whole = add.reshape(name, [width, -1]) if is_flat else name
        if isinstance(columns, range):
            part = add.slice(whole, columns.start, columns.stop, axis)
        else:
            part = add("Gather", whole, add.integers(columns), axis=axis)
        return add.reshape(part, [-1, *info.shape[1:]]) if is_flat else part


def _read_columns(weight: Weight, axis: int, columns: tuple[int, ...], width: int) -> Array:
    if axis == 0:
        table = weight.reshaped((width, math.prod(weight.shape) // width))
        return read_rows(table, np.array(columns))
    count = weight.shape[0]
    step = max(_READ_BYTES * count // weight.nbytes, 1)
    blocks = (weight.rows(start, min(start + step, count)) for start in range(0, count, step))
    return np.concatenate(
        [
            block.read().view(block.dtype).reshape(block.shape).take(columns, axis)
            for block in blocks
        ]
    )
