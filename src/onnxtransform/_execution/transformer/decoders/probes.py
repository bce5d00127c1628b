"""The shapes of a decoder's tensors, or its encoder's, for two batches whose lengths all differ."""

import functools
from collections.abc import Mapping, Sequence

import numpy as np
from onnx import TensorProto

from onnxtransform._core.batch_shape import BatchShape, InputShape
from onnxtransform._core.byte_sizes import MIB
from onnxtransform._core.types import Array
from onnxtransform._execution.transformer.patterns.probes import Probes
from onnxtransform._graph.analysis import Analysis
from onnxtransform._graph.decoder_signature import Part
from onnxtransform._graph.node import Node
from onnxtransform._graph.small_values import slices
from onnxtransform._graph.tensors import Shapes

# No ratio of two lengths is that of another pair, with or without the rows.
NEW, PAST, SOURCE = (7, 11), (6, 8), (17, 23)
_ROWS = (2, 3)
_TO_THE_END = 2**31 - 1
_SIZE_TYPES = (TensorProto.INT32, TensorProto.INT64)
_WITHOUT_THRESHOLD = {
    *("Add", "Concat", "ConstantOfShape", "Expand", "Flatten", "Gather", "Identity", "Mul", "Neg"),
    *("Range", "ReduceProd", "Reshape", "Slice", "Squeeze", "Sub", "Transpose", "Unsqueeze"),
    "Where",
}


def rows_of(part: Part) -> tuple[int, int]:
    fixed = part.sizes(part.inputs.get("ids") or part.inputs["features"])[0]
    return (fixed, fixed) if fixed else _ROWS


class GivenProbes(Probes):
    largest_constant_bytes = 32 * MIB  # a table of positions that the graph slices

    def __init__(self, analysis: Analysis, feeds: Sequence[Mapping[str, tuple[int, ...]]]) -> None:
        self._feeds = feeds
        inputs = (
            InputShape(name, shape[1:], 0) if len(shape) > 1 else InputShape(name, shape, None)
            for name, shape in feeds[0].items()
        )
        super().__init__(analysis, BatchShape(tuple(inputs)))

    def _best_shapes(self, read: list[InputShape]) -> list[Shapes]:
        return [self.view.analysis.shapes(each) for each in self._feeds]

    def fixed_value(self, tensor: str) -> Array | None:
        """Both probes are short, so they agree on a value that changes beyond some length."""
        value = super().fixed_value(tensor)
        return None if value is None or tensor in self._behind_thresholds else value

    @functools.cached_property
    def _behind_thresholds(self) -> set[str]:
        """A threshold in the values ends at a Shape. One in the shape itself does not."""
        values, shapes = set[str](), set[str]()
        for node in self.view.graph.nodes:
            if not shapes.isdisjoint(node.reads) or (node.op == "Slice" and self._clamps(node)):
                shapes.update(node.writes)
            elif not node.traits.reads_only_shape and (
                not values.isdisjoint(node.reads)
                or (any(map(self._varies, node.reads)) and self._has_threshold(node))
            ):
                values.update(node.writes)
        return values | shapes

    def _clamps(self, node: Node) -> bool:
        """Whether a Slice cuts an axis of tokens at a fixed place, which a short one may lack."""
        shape = self.known_shape(node.inputs[0]) or ()
        limits = [Probes.fixed_value(self, name) for name in node.inputs[1:]]
        if not shape or any(each is None for each in limits):
            return False
        parts = zip(shape, slices(node, len(shape), limits), strict=True)
        ends = (end for (a, b), part in parts if a != b for end in (part.start, part.stop) if end)
        return any(1 < abs(int(end)) < _TO_THE_END for end in ends)

    def _has_threshold(self, node: Node) -> bool:
        if node.op in ("Cast", "CastLike"):
            before, after = map(self.element_type, (node.inputs[0], node.outputs[0]))
            return before not in _SIZE_TYPES or after == TensorProto.BOOL
        if node.op == "Equal":
            # Exporters look for -1 in a shape, and compare a length with itself.
            values = (Probes.fixed_value(self, name) for name in node.inputs)
            is_negative = any(each is not None and (each < 0).all() for each in values)
            result = super().fixed_value(node.outputs[0])
            return not (is_negative or (result is not None and result.all()))
        return node.op not in _WITHOUT_THRESHOLD

    def _varies(self, tensor: str) -> bool:
        a, b = self._shapes[0][tensor].value, self._shapes[1][tensor].value
        return a is not b and (a is None or b is None or not np.array_equal(a, b))
