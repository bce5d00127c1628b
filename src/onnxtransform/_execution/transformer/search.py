"""Look for a transformer's layers, if the graph could hold any."""

from typing import TYPE_CHECKING, NamedTuple

from onnxtransform._core.batch_shape import BatchShape
from onnxtransform._execution.not_native import NotNative
from onnxtransform._graph.analysis import Analysis
from onnxtransform._graph.graph import Graph

if TYPE_CHECKING:
    from onnxtransform._execution.transformer.step import Layers

_PRODUCTS = ("MatMul", "FusedMatMul", "Einsum")
_QUANTIZED = ("MatMulInteger", "MatMulNBits", "DynamicQuantizeMatMul", "MatMulIntegerToFloat")


class Found(NamedTuple):
    step: "Layers | None" = None
    left_out: NotNative | None = None


ROWS_TOO_LONG = Found(
    None, NotNative("long rows", "a row is too long for all its layers to run at once")
)


def find_layers(analysis: Analysis, batch: BatchShape) -> Found:
    if not _may_hold_layers(analysis.graph):
        return Found()
    # A plain model starts faster without the patterns.
    from onnxtransform._execution.transformer.patterns.layers import read_layers

    return Found(*read_layers(analysis, batch))


def _may_hold_layers(graph: Graph) -> bool:
    """Look for attention or quantized weights. No multiplication follows a classifier's Softmax."""
    after_softmax: set[str] = set()
    for node in graph.nodes:
        operator = node.contrib or node.op
        follows = not after_softmax.isdisjoint(node.reads)
        attends = node.traits.scratch == "attention" or (follows and operator in _PRODUCTS)
        if operator == "Softmax":
            after_softmax.update(node.writes)
        elif attends or operator in _QUANTIZED:
            return True
        elif follows:
            after_softmax.update(node.writes)
    return False
