"""A matrix in a graph, as the list of its cells that are not zero."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np
import onnx
from onnx import helper, numpy_helper

from onnxtransform._core.types import FLOAT64, INT64, Array, DType
from onnxtransform._export.loops import repeated
from onnxtransform._model.builder import Builder, element_type

_NODE_NAME = "sparse rows"
_BLOCK_ROWS = 8
_FEW_COLUMNS = 8
"""For a product with more columns, a loop of MatMuls is faster than a scatter of each cell."""


def taken(add: Builder, vector: str, places: str) -> str:
    """ONNX Runtime's Gather takes several times as long for single elements."""
    return add("GatherElements", vector, places)


def sparse_tensors(graph: onnx.GraphProto) -> set[str]:
    """The matrices that were made of lists of cells."""
    return {node.output[0] for node in graph.node if node.name.startswith(_NODE_NAME)}


class SparseRows(NamedTuple):
    """Three vectors with an element for each cell, in the order of the rows."""

    rows: str
    columns: str
    values: str
    dtype: DType
    height: str
    """The number of rows, as a vector of one element."""
    width: int

    def dense(self, add: Builder) -> str:
        cells = [add.along("Unsqueeze", each, [1]) for each in (self.rows, self.columns)]
        zeros, name = self._zeros(add, self.dtype, self.width), add.fresh(_NODE_NAME)
        return add("ScatterND", zeros, add("Concat", *cells, axis=1), self.values, name=name)

    @classmethod
    def behind(
        cls,
        node: onnx.NodeProto,
        producers: Mapping[str, onnx.NodeProto],
        constants: Mapping[str, onnx.TensorProto],
    ) -> Self | None:
        """The cells of which ``dense`` made this node, if it did."""
        if node.op_type != "ScatterND" or not node.name.startswith(_NODE_NAME):
            return None
        zeros, cells = producers[node.input[0]], producers[node.input[1]]
        count, width = producers[zeros.input[0]].input
        rows, columns = (producers[each].input[0] for each in cells.input)
        dtype = numpy_helper.to_array(zeros.attribute[0].t).dtype
        columns_count = int(numpy_helper.to_array(constants[width])[0])
        return cls(rows, columns, node.input[2], dtype, count, columns_count)

    def cast(self, add: Builder, dtype: DType) -> Self:
        if dtype == self.dtype:
            return self
        return self._replace(values=add.cast(self.values, dtype), dtype=dtype)

    def with_columns(self, add: Builder, operator: str, operands: Array) -> Self:
        """Apply an operator to each cell and its column's operand."""
        own = taken(add, add.constant(operands, self.dtype), self.columns)
        return self._replace(values=add(operator, self.values, own))

    def selected(self, add: Builder, columns: Array) -> Self:
        """Keep these columns, each of which is named once."""
        places = np.full(self.width, -1, np.int32)
        places[columns] = np.arange(len(columns))
        new = add.cast(taken(add, add.constant(places), self.columns), INT64)
        kept = add("GreaterOrEqual", new, add.integers(0))
        rows, new, values = (add("Compress", each, kept) for each in (self.rows, new, self.values))
        return self._replace(rows=rows, columns=new, values=values, width=len(columns))

    def normalized(self, add: Builder, norm: str) -> Self:
        """scikit-learn sums a sparse row in order and in doubles."""
        sizes = add("Mul", self.values, self.values) if norm == "l2" else add("Abs", self.values)
        sums = self._sums(add, add.cast(sizes, FLOAT64), FLOAT64)
        norms = add("Sqrt", sums) if norm == "l2" else sums
        norms = add("Where", add("Equal", norms, add.constant(0.0)), add.constant(1.0), norms)
        shares = add("Div", add.cast(self.values, FLOAT64), taken(add, norms, self.rows))
        return self._replace(values=add.cast(shares, self.dtype))

    def times_in_order(self, add: Builder, weights: Array) -> str:
        """A dense product whose terms are rounded, and then added in the order of the cells."""
        values, rows = (add.along("Unsqueeze", each, [1]) for each in (self.values, self.rows))
        terms = add("Mul", add("Gather", add.constant(weights, self.dtype), self.columns), values)
        zeros = self._zeros(add, self.dtype, weights.shape[1])
        places = add("Expand", rows, add.integers([1, weights.shape[1]]))
        return add("ScatterElements", zeros, places, terms, reduction="add")

    def times(self, add: Builder, weights: Array) -> str:
        """The dense product with a matrix that has a row for each column of this one.

        A loop takes a few rows at a time, as a small matrix with a column for each of their cells.
        Its zeros would turn an infinite weight into NaN.
        """
        if (width := weights.shape[1]) <= _FEW_COLUMNS or not np.isfinite(weights).all():
            return self.times_in_order(add, weights)
        size, table = add.integers(_BLOCK_ROWS), add.constant(weights, self.dtype)
        count = add("Div", add("Add", self.height, add.integers(_BLOCK_ROWS - 1)), size)
        blocks = self._replace(rows=add("Div", self.rows, size), height=count)
        lengths = blocks._sums(add, add("Expand", add.integers(1), add("Shape", self.rows)), INT64)
        places = add("Sub", self.rows, add("Mul", blocks.rows, size))

        def one_block(inner: Builder, number: str, start: str) -> tuple[str, str]:
            stop = inner("Add", start, inner("Gather", lengths, number))
            rows, columns, values = (
                inner("Slice", each, start, stop) for each in (places, self.columns, self.values)
            )
            is_own = inner("Equal", rows, inner.integers(np.arange(_BLOCK_ROWS)[:, None]))
            block = inner("Mul", inner.cast(is_own, self.dtype), values)
            return stop, inner("MatMul", block, inner("Gather", table, columns))

        types = [
            helper.make_tensor_type_proto(element_type(dtype), shape)
            for dtype, shape in ((INT64, [1]), (self.dtype, [_BLOCK_ROWS, width]))
        ]
        products = repeated(add, add.reshape(count, []), add.integers([0]), types, one_block)
        products = add("Slice", add.reshape(products, [-1, width]), add.integers([0]), self.height)
        return add("Reshape", products, add("Concat", self.height, add.integers([width]), axis=0))

    def _sums(self, add: Builder, values: str, dtype: DType) -> str:
        return add("ScatterElements", self._zeros(add, dtype), self.rows, values, reduction="add")

    def _zeros(self, add: Builder, dtype: DType, *width: int) -> str:
        shape = add("Concat", self.height, add.integers(width), axis=0) if width else self.height
        return add("ConstantOfShape", shape, value=numpy_helper.from_array(np.zeros(1, dtype)))
