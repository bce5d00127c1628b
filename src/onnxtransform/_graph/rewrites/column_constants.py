"""Give a constant two axes where it meets a column, which gives the same bits ten times as fast.

ONNX Runtime broadcasts a scalar over a tensor of shape [N, 1] one row at a time, but a constant of
shape [1, 1] over all rows at once.
"""

from collections.abc import Callable
from dataclasses import replace

import onnx

from onnxtransform._graph.graph import Graph
from onnxtransform._graph.node import Node

_BROADCASTING = frozenset(
    """Add And BitwiseAnd Div Equal Greater GreaterOrEqual Less LessOrEqual Max Min Mod Mul Or Sub
    Where""".split()  # noqa: SIM905
)
_BROADCASTING_OPSET = 8


def with_column_constants(graph: Graph, type_of: Callable[[str], onnx.TypeProto | None]) -> Graph:
    def is_single(name: str) -> bool:
        tensor = graph.initializers.get(name)
        is_inline = tensor is not None and tensor.data_location != tensor.EXTERNAL
        return tensor is not None and is_inline and list(tensor.dims) in ([], [1])

    def is_column(name: str) -> bool:
        """A product is left to be fused with its bias, as it would be otherwise."""
        axes = (type_of(name) or onnx.TypeProto()).tensor_type.shape.dim
        is_product = name in graph.producers and graph.producers[name].op == "MatMul"
        return len(axes) == 2 and axes[1].dim_value <= 1 and not is_product

    nodes = [
        node
        for node in graph.nodes
        if node.op in _BROADCASTING
        and any(map(is_single, node.inputs))
        and any(map(is_column, node.inputs))
    ]
    if not nodes or graph.opset < _BROADCASTING_OPSET:
        return graph
    fresh, initializers, names = graph.namer(), dict(graph.initializers), dict[str, str]()
    for name in dict.fromkeys(name for node in nodes for name in node.inputs if is_single(name)):
        names[name] = new = fresh(f"{name}_for_column")
        initializers[new] = onnx.TensorProto()
        initializers[new].CopyFrom(initializers[name])
        initializers[new].name, initializers[new].dims[:] = new, [1, 1]

    def reading_new(node: Node) -> Node:
        proto = node.copy_proto()
        proto.input[:] = [names.get(name, name) for name in node.inputs]
        return Node(proto)

    graph = graph.with_nodes({node: [reading_new(node)] for node in nodes})
    unused = names.keys() - graph.consumers.keys() - set(graph.outputs)
    return replace(graph, initializers={n: t for n, t in initializers.items() if n not in unused})
