"""The size of the tables in which nodes look values up."""

import math

from onnxtransform._graph.node import Node

_KEYS = {
    "LabelEncoder": ("keys_", "classes_strings"),
    "OneHotEncoder": ("cats_",),
    "CategoryMapper": ("cats_",),  # each is a key, since it maps both ways
    "TfIdfVectorizer": ("pool_",),
}


def key_count(node: Node) -> int:
    """0 for a node that has no such table."""
    if node.op not in _KEYS:
        return 0
    keys = (each for each in node.proto.attribute if each.name.startswith(_KEYS[node.op]))
    return sum(
        math.prod(each.t.dims)
        if each.HasField("t")
        else len(each.strings or each.ints or each.floats)
        for each in keys
    )
