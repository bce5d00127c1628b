"""The shapes of a graph's tensors for two batches, which differ in every size that is free."""

from collections.abc import Mapping

import numpy as np
import onnx

from onnxtransform._core.batch_shape import BatchShape, InputShape
from onnxtransform._core.errors import short
from onnxtransform._core.types import Array
from onnxtransform._execution.rules.attribute_values import has_listed_value
from onnxtransform._execution.rules.rule import GraphView, has_default
from onnxtransform._execution.rules.weights import WEIGHT_FORMS
from onnxtransform._execution.transformer.patterns.views import Size
from onnxtransform._execution.transformer.reasons import require
from onnxtransform._graph.analysis import Analysis
from onnxtransform._graph.node import Node

_ROWS, _TOKENS = (2, 3), (7, 11)
_OPSETS = range(9, 29)
_INTEGERS = (onnx.TensorProto.INT64, onnx.TensorProto.INT32, onnx.TensorProto.BOOL)


class Probes:
    def __init__(self, analysis: Analysis, batch: BatchShape) -> None:
        self.view = GraphView(analysis, batch, WEIGHT_FORMS)
        graph = analysis.graph
        read = [each for each in batch.inputs if each.name in graph.inputs]
        batched = [each for each in read if each.row_axis is not None]
        require(batched and graph.opset in _OPSETS, "the model has no batch axis, or an old opset")
        declared = [graph.inputs[each.name].tensor_type.shape.dim for each in batched]
        fixed = (d[s.row_axis or 0].dim_value for d, s in zip(declared, batched, strict=True) if d)
        rows = next(filter(None, fixed), None)
        self.rows: Size = (rows, rows) if rows else _ROWS
        self._shapes = [
            analysis.shapes({each.name: self._probe(each, turn) for each in read})
            for turn in (0, 1)
        ]

    def _probe(self, given: InputShape, turn: int) -> tuple[int, ...]:
        graph, shape = self.view.graph, list(given.at(self.rows[turn]))
        kind = graph.inputs[given.name].tensor_type
        if given.row_axis != 0 or given.name in graph.known.empty_inputs:
            return tuple(shape)
        is_mask = any(head.mask == given.name for _, head in graph.known.pooled.values())
        for axis, declared in enumerate(kind.shape.dim):
            if axis == 0 or declared.dim_value or axis >= len(shape):
                continue
            if kind.elem_type in _INTEGERS or is_mask or (axis == 1 and len(shape) == 3):
                shape[axis] = _TOKENS[turn]
            elif len(shape) == 4 and axis > 1:  # an image, or a mask for each query
                shape[axis] *= 1 + turn
        return tuple(shape)

    def shape(self, tensor: str) -> tuple[Size, ...]:
        a, b = (each[tensor].shape for each in self._shapes)
        require(a is not None and b is not None and len(a) == len(b), "its shape is not known")
        return tuple(zip(a or (), b or (), strict=True))

    def element_type(self, tensor: str) -> int:
        return self._shapes[0][tensor].element_type

    def fixed_value(self, tensor: str) -> Array | None:
        """The value of a small tensor that is constant, or follows from fixed sizes."""
        if not tensor:
            return None
        a, b = (each[tensor].value for each in self._shapes)
        return a if a is not None and b is not None and np.array_equal(a, b) else None

    def counts_rows(self, tensor: str, step: Size = (1, 1)) -> bool:
        """Whether a tensor holds each row's number, times ``step``."""
        values = (each[tensor].value for each in self._shapes)
        return all(
            value is not None and np.array_equal(value.ravel(), np.arange(rows) * own)
            for value, rows, own in zip(values, self.rows, step, strict=True)
        )

    def is_empty(self, tensor: str) -> bool:
        """Whether a tensor is left out, or is a cache that we feed empty."""
        return not tensor or tensor in self.view.graph.known.empty_inputs

    def knows(self, node: Node, attributes: Mapping[str, tuple[str, ...]]) -> bool:
        """Whether the operator is listed, and each attribute is listed or at its default."""
        known = attributes.get(node.full_op)
        return known is not None and not self.unknown_attribute(node, known)

    def unknown_attribute(self, node: Node, known: tuple[str, ...]) -> str:
        """The first attribute that is not at its default, and whose name or value is unlisted."""
        for each in node.proto.attribute:
            listed = each.name in known and has_listed_value(node, each)
            if not listed and not has_default(node, each, self.view.graph):
                return f"{each.name}={short(node.attribute(each.name))}"
        return ""
