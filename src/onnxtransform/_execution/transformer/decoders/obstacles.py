"""Say which node keeps a decoder or its encoder off the native layers."""

from collections.abc import Collection, Mapping

from onnxtransform._execution.not_native import NotNative
from onnxtransform._execution.transformer.formulas import Formulas
from onnxtransform._execution.transformer.patterns.obstacles import first_obstacle
from onnxtransform._execution.transformer.patterns.reader import LayerReader
from onnxtransform._execution.transformer.patterns.views import View
from onnxtransform._execution.transformer.reasons import Unsupported
from onnxtransform._graph.node import Node


class Declined(Exception):
    """The node at fault is known."""

    def __init__(self, reason: NotNative) -> None:
        self.reason = reason


def native_view(reader: LayerReader, reasons: Mapping[Node, Unsupported], tensor: str) -> View:
    """Give the view of one of the graph's results, or raise the reason why it has none."""
    if tensor in reader.views:
        return reader.views[tensor]
    wanted, left = {tensor}, []
    for node in reversed(reader.graph.nodes):
        if any(name in wanted and name not in reader.views for name in node.writes):
            left.append(node)
            wanted.update(node.reads)
    if obstacle := first_obstacle(reasons, left[::-1]):
        raise Declined(obstacle.reason)
    raise Unsupported(f"no layer that we know gives {tensor!r} from float32 vectors", "model")


def require_inputs(
    reader: LayerReader, formulas: Formulas, allowed: Collection[str], what: str
) -> None:
    """A tensor that NumPy cannot compute is an input of the formulas that read it."""
    for name in formulas.inputs:
        if name in allowed:
            continue
        if node := reader.graph.producers.get(name):
            raise Declined(Unsupported(f"we cannot compute {what} with it", "operator").at(node))
        raise Unsupported(f"{what} must not depend on {name!r}", "model")
