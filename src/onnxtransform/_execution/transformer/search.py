"""Look for a transformer's layers, if the graph could hold any."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, NamedTuple

from onnxtransform._core.batch_shape import BatchShape
from onnxtransform._execution.not_native import NotNative, Obstacle
from onnxtransform._execution.transformer.signs import may_hold_layers
from onnxtransform._graph.analysis import Analysis

if TYPE_CHECKING:
    from onnxtransform._execution.transformer.step import Layers


class Found(NamedTuple):
    steps: "Sequence[Layers]" = ()
    """No step depends on a later one."""
    obstacles: Sequence[Obstacle] = ()

    def left_out(self, from_ort: Collection[str]) -> NotNative | None:
        """Give the first obstacle that no native step covers, by what ONNX Runtime computes.

        If no layers are left at all, a covered one still says why.
        """
        for reason, tensors in self.obstacles:
            if not tensors or any(name in from_ort for name in tensors):
                return reason
        return self.obstacles[0].reason if self.obstacles and not self.steps else None


ROWS_TOO_LONG = Found(
    (), [Obstacle(NotNative("long rows", "a row is too long for all its layers to run at once"))]
)


def find_layers(analysis: Analysis, batch: BatchShape) -> Found:
    if not may_hold_layers(analysis.graph.nodes):
        return Found()
    # A plain model starts faster without the patterns.
    from onnxtransform._execution.transformer.patterns.layers import read_layers

    return Found(*read_layers(analysis, batch))
