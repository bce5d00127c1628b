"""Let text models load on machines that have no English locale installed."""

import sys

import onnx

from onnxtransform._graph.graph import Graph
from onnxtransform._model import protos


def use_builtin_locale(graph: Graph) -> Graph:
    """StringNormalizer's default is en_US.UTF-8. Linux's C.UTF-8 changes case in the same way."""

    def replace_english(node: onnx.NodeProto) -> None:
        locale = protos.attribute(node, "locale", b"")
        if not locale or locale.startswith(b"en_US"):
            protos.keep_only(node.attribute, [each.name != "locale" for each in node.attribute])
            node.attribute.append(onnx.helper.make_attribute("locale", "C.UTF-8"))

    return (
        graph.with_edits("StringNormalizer", replace_english) if sys.platform == "linux" else graph
    )
