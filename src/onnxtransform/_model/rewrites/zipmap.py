"""Read a classifier's probabilities before ZipMap turns them into a dict per row."""

from typing import Any

import onnx

from onnxtransform._model import graph as g


def before_zipmap(made_by: dict[str, onnx.NodeProto], name: str) -> tuple[str, list[Any] | None]:
    """The tensor behind a ZipMap result and its keys in class order, else ``(name, None)``."""
    node = made_by.get(name)
    while node and g.standard_op(node) == "Identity":
        node = made_by.get(node.input[0])
    if not node or g.standard_op(node) != "ZipMap":
        return name, None
    texts = [label.decode() for label in g.attribute(node, "classlabels_strings", [])]
    return node.input[0], texts or list(g.attribute(node, "classlabels_int64s", []))
