"""Let text models load on machines that have no English locale installed."""

import sys

import onnx

from onnxtransform._model import graph as g


def use_builtin_locale(graph: onnx.GraphProto) -> None:
    """StringNormalizer's default is en_US.UTF-8. Linux's C.UTF-8 changes case in the same way."""
    if sys.platform != "linux":
        return
    for node in g.all_nodes(graph.node):
        if g.standard_op(node) == "StringNormalizer":
            locale = g.attribute(node, "locale", b"")
            if not locale or locale.startswith(b"en_US"):
                g.keep_only(node.attribute, [each.name != "locale" for each in node.attribute])
                node.attribute.append(onnx.helper.make_attribute("locale", "C.UTF-8"))
