"""Read a classifier's probabilities before ZipMap turns them into a dict per row."""

from typing import Any

from onnxtransform._graph.graph import Graph


def before_zipmap(graph: Graph, name: str) -> tuple[str, list[Any] | None]:
    """The tensor behind a ZipMap result and its keys in class order, else ``(name, None)``."""
    node = graph.producers.get(name)
    while node and node.op == "Identity":
        node = graph.producers.get(node.input(0))
    if not node or node.op != "ZipMap":
        return name, None
    texts = [label.decode() for label in node.attribute("classlabels_strings", [])]
    return node.input(0), texts or list(node.attribute("classlabels_int64s", []))
