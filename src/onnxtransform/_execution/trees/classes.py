"""The labels of a classifier's node, as its first output holds them."""

import numpy as np

from onnxtransform._core.types import Array
from onnxtransform._graph.classifiers import class_list
from onnxtransform._graph.node import Node


def classes_of(node: Node) -> Array | None:
    """The node's class labels, or None if it has none that ONNX Runtime could return."""
    labels = class_list(node)
    try:
        plain = [each.decode() if isinstance(each, bytes) else each for each in labels]
    except UnicodeError:
        return None
    return np.array(plain, object if isinstance(plain[0], str) else np.int64) if plain else None
