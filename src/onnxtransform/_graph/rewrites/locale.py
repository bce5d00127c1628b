"""Let text models load on machines that have no English locale installed."""

import onnx

from onnxtransform._graph.graph import Graph
from onnxtransform._model import protos
from onnxtransform._platform.locales import BUILTIN_ENGLISH


def use_builtin_locale(graph: Graph) -> Graph:
    """StringNormalizer's default is English, which a model names as its own system does."""

    def replace_english(node: onnx.NodeProto) -> None:
        locale = protos.attribute(node, "locale", b"")
        if not locale or locale.startswith((b"en_US", b"en-US", b"C.UTF-8")):
            protos.keep_only(node.attribute, [each.name != "locale" for each in node.attribute])
            node.attribute.append(onnx.helper.make_attribute("locale", BUILTIN_ENGLISH))

    return graph.with_edits("StringNormalizer", replace_english)
