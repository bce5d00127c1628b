"""The shapes of a graph's tensors for two batches, which differ in every size that is free."""

from collections.abc import Callable, Hashable, Mapping

import numpy as np
import onnx

from onnxtransform._core.batch_shape import BatchShape, InputShape
from onnxtransform._core.byte_sizes import MIB
from onnxtransform._core.errors import short
from onnxtransform._core.types import Array
from onnxtransform._execution.rules.attribute_values import has_listed_value
from onnxtransform._execution.rules.rule import GraphView, has_default
from onnxtransform._execution.rules.weights import WEIGHT_FORMS
from onnxtransform._execution.transformer.patterns.views import Size
from onnxtransform._execution.transformer.reasons import require
from onnxtransform._graph.analysis import Analysis
from onnxtransform._graph.node import Node
from onnxtransform._graph.tensors import Shapes

_ROWS, _TOKENS = (2, 3), (7, 11)
_FEWEST_SAMPLES = 16000  # so that many tokens are left of a waveform
_Resizing = Callable[[int, int], Size]
"""Gives an axis' two sizes, from the size that it was given and the least that is typical."""
_RESIZINGS: tuple[_Resizing, ...] = (
    lambda size, least: (max(size, least), 2 * max(size, least)),
    lambda size, least: (size, -(-size // 2)),
    lambda size, least: (size, size + 1),
    lambda size, least: (size, size),
)
_OPSETS = range(9, 29)
_INTEGERS = (onnx.TensorProto.INT64, onnx.TensorProto.INT32, onnx.TensorProto.BOOL)


class Probes:
    largest_constant_bytes = 4 * MIB
    """A formula holds no larger constant."""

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
        self._convolves = convolves = any(node.op in ("Conv", "STFT") for node in graph.nodes)
        self._samples = {each.row for each in batched if convolves and self._is_waveform(each)}
        self._shapes = self._best_shapes(read)

    def _is_waveform(self, given: InputShape) -> bool:
        kind = self.view.graph.inputs[given.name].tensor_type
        is_free = len(kind.shape.dim) == 2 and not kind.shape.dim[1].dim_value
        return is_free and kind.elem_type not in _INTEGERS

    def _best_shapes(self, read: list[InputShape]) -> list[Shapes]:
        """Take the first pair of sizes for images and waveforms that the model's shapes allow.

        A model may declare them as free, and yet have position embeddings for one size alone.
        """
        names = [name for node in self.view.graph.nodes for name in node.writes]
        tried: dict[Hashable, tuple[int, list[Shapes]]] = {}
        for resize in _RESIZINGS:
            feeds = [{x.name: self._probe(x, turn, resize) for x in read} for turn in (0, 1)]
            if (key := tuple(tuple(each.values()) for each in feeds)) not in tried:
                shapes = [*map(self.view.analysis.shapes, feeds)]
                tried[key] = sum(each[n].shape is None for each in shapes for n in names), shapes
            if not tried[key][0]:
                break
        return min(tried.values(), key=lambda each: each[0])[1]

    def _probe(self, given: InputShape, turn: int, resize: _Resizing) -> tuple[int, ...]:
        graph, shape = self.view.graph, list(given.at(self.rows[turn]))
        kind = graph.inputs[given.name].tensor_type
        if given.row_axis != 0 or given.name in graph.known.empty_inputs:
            return tuple(shape)
        is_mask = any(head.mask == given.name for _, head in graph.known.pooled.values())
        fixed = [bool(each.dim_value) for each in kind.shape.dim[1:]]
        has_split_heads = fixed == [True, False, True] and not self._convolves
        for axis, declared in enumerate(kind.shape.dim):
            if axis == 0 or declared.dim_value or axis >= len(shape):
                continue
            if given.row in self._samples:  # a waveform, or its mask
                shape[axis] = resize(shape[axis], _FEWEST_SAMPLES)[turn]
            elif (
                kind.elem_type in _INTEGERS
                or is_mask
                or (axis == 1 and len(shape) == 3)
                or (axis == 2 and has_split_heads)
            ):
                shape[axis] = _TOKENS[turn]
            elif axis > 1:  # an image, a signal with channels, or a mask for each query
                shape[axis] = resize(shape[axis], _FEWEST_SAMPLES if len(shape) == 3 else 1)[turn]
        return tuple(shape)

    def known_shape(self, tensor: str) -> tuple[Size, ...] | None:
        a, b = (each[tensor].shape for each in self._shapes)
        return None if a is None or b is None or len(a) != len(b) else tuple(zip(a, b, strict=True))

    def shape(self, tensor: str) -> tuple[Size, ...]:
        require((shape := self.known_shape(tensor)) is not None, "its shape is not known")
        return shape or ()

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
