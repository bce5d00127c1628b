"""Find the inputs and outputs through which a decoder passes its keys and values on."""

import re
from collections.abc import Collection

from onnxtransform._graph.graph import Graph

PAST = re.compile(r"past_key_values\.\d+\.(decoder\.)?(key|value)|past_(key|value)_\d+")
_PRESENT = re.compile(r"present(_key_values)?\.\d+\.\w+(\.\w+)?|present_(key|value)_\d+")


def unwanted_outputs(graph: Graph, given: Collection[object]) -> set[str]:
    """Name the new cache, unless the user feeds the old one, or it is all that the model gives."""
    past = [name for name in graph.inputs if PAST.fullmatch(name)]
    present = set(filter(_PRESENT.fullmatch, graph.outputs))
    unfed = past and not any(name in given for name in past)
    return present if unfed and present < set(graph.outputs) else set()
