"""Let a model be tried on made-up values, which are none of its categories."""

import copy

import onnx

from onnxtransform._model import graph as g


def accepting_any_category(proto: onnx.ModelProto) -> onnx.ModelProto:
    """A copy whose one-hot encoders give zeros where they would fail. Its shapes are the same."""
    lenient = copy.deepcopy(proto)
    for node in g.all_nodes(lenient.graph.node):
        if g.standard_op(node) == "OneHotEncoder":
            g.keep_only(node.attribute, [each.name != "zeros" for each in node.attribute])
    return lenient
