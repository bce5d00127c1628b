"""The shapes of a decoder's tensors, or its encoder's, for two batches whose lengths all differ."""

from collections.abc import Mapping, Sequence

import numpy as np

from onnxtransform._core.batch_shape import BatchShape, InputShape
from onnxtransform._core.byte_sizes import MIB
from onnxtransform._core.types import Array
from onnxtransform._execution.transformer.patterns.probes import Probes
from onnxtransform._graph.analysis import Analysis
from onnxtransform._graph.decoder_signature import Part
from onnxtransform._graph.tensors import Shapes

# No ratio of two lengths is that of another pair, with or without the rows.
NEW, PAST, SOURCE = (7, 11), (6, 8), (17, 23)
_ROWS = (2, 3)
_THRESHOLDS = {
    *("Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Max", "Min"),
    *("Ceil", "Div", "Floor", "Mod"),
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
        return None if value is None or self._passes_threshold(tensor) else value

    def _passes_threshold(self, tensor: str) -> bool:
        pending, seen = [tensor], {tensor}
        while pending:
            node = self.view.graph.producers.get(name := pending.pop())
            if not node or node.traits.reads_only_shape or name in self.view.analysis.constants:
                continue
            if node.op in _THRESHOLDS and any(map(self._varies, node.reads)):
                return True
            pending += set(node.reads) - seen
            seen.update(node.reads)
        return False

    def _varies(self, tensor: str) -> bool:
        a, b = (np.asarray(each[tensor].value) for each in self._shapes)
        return not np.array_equal(a, b)
