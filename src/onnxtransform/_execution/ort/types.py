"""Ask ONNX Runtime for types: it knows its own operators and custom ones, which onnx does not."""

from dataclasses import replace

import onnx

from onnxtransform._core.errors import ModelError
from onnxtransform._execution.ort.session import OrtSettings, Session
from onnxtransform._graph.graph import Graph
from onnxtransform._graph.node import Node


def output_types(graph: Graph, settings: OrtSettings) -> list[onnx.TypeProto]:
    """Give the types of the outputs, or raise ModelError if ONNX Runtime cannot load the graph."""
    on_cpu = OrtSettings(options=settings.options)
    return Session(graph, on_cpu, {"intra_op_num_threads": 1}).output_types()


def node_output_types(
    settings: OrtSettings,
    graph: Graph,
    node: Node,
    types: dict[str, onnx.TypeProto],
    values: dict[str, onnx.TensorProto],
) -> dict[str, onnx.TypeProto]:
    """With ``settings`` bound, this is the ``AskRuntime`` of an analysis."""
    alone = replace(
        graph,
        nodes=(node,),
        inputs={name: kind for name, kind in types.items() if name not in values},
        outputs=node.writes,
        initializers=values,
        sparse_initializers={},
        declared={},
    )
    try:
        return dict(zip(node.writes, output_types(alone, settings), strict=True))
    except ModelError:
        return {}
