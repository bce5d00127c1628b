"""Let a model be tried on made-up values, which are none of its categories."""

import copy

import onnx

from onnxtransform._model import graph as g


def _encoders(proto: onnx.ModelProto) -> list[onnx.NodeProto]:
    return [n for n in g.all_nodes(proto.graph.node) if g.standard_op(n) == "OneHotEncoder"]


def refuses_categories(proto: onnx.ModelProto) -> bool:
    return any(not g.attribute(node, "zeros", 1) for node in _encoders(proto))


def accepting_any_category(proto: onnx.ModelProto) -> onnx.ModelProto:
    """A copy whose one-hot encoders give zeros where they would fail. Its shapes are the same."""
    lenient = copy.deepcopy(proto)
    for node in _encoders(lenient):
        g.keep_only(node.attribute, [each.name != "zeros" for each in node.attribute])
    return lenient
