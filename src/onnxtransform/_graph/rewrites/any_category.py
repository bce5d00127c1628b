"""Let a model be tried on made-up values, which are none of its categories."""

import onnx

from onnxtransform._graph.graph import Graph
from onnxtransform._model import protos


def refuses_categories(graph: Graph) -> bool:
    return any(n.op == "OneHotEncoder" and not n.attribute("zeros", 1) for n in graph.all_nodes())


def accepting_any_category(graph: Graph) -> Graph:
    """Make one-hot encoders give zeros where they would fail. All shapes stay the same."""

    def accept(node: onnx.NodeProto) -> None:
        protos.keep_only(node.attribute, [each.name != "zeros" for each in node.attribute])

    return graph.with_edits("OneHotEncoder", accept)
