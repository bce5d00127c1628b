"""Feed an input of integers in the type to which the graph casts it anyway.

As doubles it can take a null or a fraction, as the imputer behind it would. As int64 it can at
least hold the marker for a null.
"""

import copy
from collections.abc import Iterable
from dataclasses import replace

from onnx import TensorProto

from onnxtransform._graph.graph import Graph

_NOT_INTEGERS = (TensorProto.STRING, TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.UINT64)


def widen_inputs(graph: Graph, names: Iterable[str]) -> Graph:
    inputs = dict(graph.inputs)
    for name in inputs.keys() & set(names) - set(graph.outputs):
        targets = _casts_of(graph, name)
        if targets and inputs[name].tensor_type.elem_type not in _NOT_INTEGERS:
            wide = TensorProto.DOUBLE if targets == {TensorProto.DOUBLE} else TensorProto.INT64
            inputs[name] = copy.deepcopy(inputs[name])
            inputs[name].tensor_type.elem_type = wide
    return replace(graph, inputs=inputs)


def _casts_of(graph: Graph, name: str) -> set[int] | None:
    """The types to which a tensor or its columns are cast, or None if it has any other use."""
    found: set[int] = set()
    for node in graph.consumers.get(name, ()):
        if node.op == "Cast":
            found.add(node.attribute("to"))
            continue
        selects = (
            node.op == "Gather" and node.input(1) != name and node.outputs[0] not in graph.outputs
        )
        if not selects or (later := _casts_of(graph, node.outputs[0])) is None:
            return None
        found |= later
    return found
